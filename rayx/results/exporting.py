"""`rayx export`: a run's models as files that need no rayx."""

import io
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import joblib
import safetensors.torch
import torch
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.core.feedback import collect_notices, notice
from rayx.core.summary import Summary
from rayx.core.user_code import PRIVATE_PREFIX
from rayx.data import Inputs, Preprocess
from rayx.film.baking import CURE, bake
from rayx.models.architecture import private_copy
from rayx.models.checkpoints import plain_state
from rayx.models.ensemble import Ensemble
from rayx.models.heads import EndToEnd
from rayx.models.inference import Wrapper, call_model
from rayx.results.loading import architecture_of, load_projection, opened_once
from rayx.results.run import Member, Run, open_run
from rayx.settings import MemberSettings, takes
from rayx.tables.exports import check_target, save

_MOST_UNASKED = 32


@takes(MemberSettings)
def export(run: str | Path, out: str | Path, *, model: Any = None, **options: Any) -> Summary:
    """Write a member or an ensemble as .safetensors for your own class, or as a .pt2 program.

    A member of a scikit-learn, XGBoost or LightGBM model is written as a model of that library.

    >>> rayx.export("runs/a", "member.pt2", member=3)
    >>> torch.export.load("member.pt2").module()(images)

    Args:
        run: The folder of `train`, `rashomon`, `contest`, `alternatives` or `nes`.
        out: A .safetensors or .pt2 file. For an estimator .joblib, or its library's own format:
            .json or .ubj for XGBoost, and .txt for LightGBM. For a text model, a new folder.
        model: Your own model, or search space, if the run used one.
    """
    settings = MemberSettings.parse(**options)
    opened = open_run(run)
    model, suffixes = opened_once(opened.record, model), (".safetensors", ".pt2")
    estimator = model.estimator if opened.record.about.model.is_estimator else None
    native = (*estimator.core.suffixes, ".joblib") if estimator and estimator.task else ()
    if estimator and estimator.tokens:
        return _text_folder(opened, settings.member or opened.chosen, model, Path(out).expanduser())
    check_target(out, native or suffixes, [])
    if (
        Path(opened.record.root.path).resolve() in Path(out).expanduser().resolve().parents
        and Path(out).exists()
    ):
        raise InputError(f"{out} is one of the run's own files. Write to another.")
    members = opened.some(wanted := settings.member or opened.chosen)
    if wanted is None and len(members) > _MOST_UNASKED:
        raise InputError(
            f"The run has {len(members)} members. Name one or several: --member 0,1,2."
        )
    r = opened.r if settings.order is None else settings.order
    with collect_notices() as notices:
        write = _program if str(out).lower().endswith(".pt2") else _weights
        if estimator and not native:
            notice("The file holds the network alone. It takes what your preprocessor returns.")
        content = _native(members, model, out) if native else write(opened, members, model, r)
        save(out, content)
    return Summary(
        out=str(out), members=len(members), r=r if len(members) > 1 else None, notices=notices
    )


def as_estimator(member: Member, build: Any) -> Any:
    architecture = architecture_of(member.run.record, build)
    if not architecture.estimator:
        raise InputError("This run's model is a torch module. load() gives its members.")
    return architecture.estimator.rewritten(_plain(member.run, member, architecture))


def _text_folder(run: Run, wanted: Any, architecture: Any, out: Path) -> Summary:
    if len(members := run.some(wanted)) > 1:
        raise InputError("A folder holds one text model. Name one of the members: --member 0.")
    if out.suffix in (".pt2", ".safetensors") or (
        out.exists() and (out.is_file() or any(out.iterdir()))
    ):
        raise InputError(f"A text model is exported as a new folder, and {out} is none.")
    architecture.estimator.save(_plain(run, members[0], architecture), out)
    return Summary(out=str(out), members=1, r=None, notices=[])


def _native(members: list[Member], architecture: Any, out: str | Path) -> bytes:
    estimator, suffix = architecture.estimator, Path(out).suffix.lower()
    if len(members) > 1:
        raise InputError(f"A file holds one {estimator.name}. Name one of the members: --member 0.")
    if suffix != ".joblib":
        if estimator.has_steps:
            notice("The file holds the trees alone. A .joblib file holds the preprocessing too.")
        network = _plain(members[0].run, members[0], architecture)
        return estimator.core.to_bytes(estimator.core.rewritten(network), suffix)
    buffer, cure = io.BytesIO(), "Define its functions and classes in a module that you import."
    with blaming("The model cannot be saved", cure):
        joblib.dump(as_estimator(members[0], architecture), buffer)
    if PRIVATE_PREFIX.encode() in buffer.getvalue():
        raise InputError(f"The model uses code from the file that --model names. {cure}")
    return buffer.getvalue()


def _example(run: Run) -> tuple[torch.Tensor, ...]:
    """Inputs of the model's shapes and types. Integers may be tokens, so they are all 1."""
    random = torch.Generator().manual_seed(0)
    return tuple(
        torch.rand(3, *shape, generator=random)
        if kind == "float32"
        else torch.ones(3, *shape, dtype=getattr(torch, kind))
        for shape, kind in run.record.about.model.parts
    )


def _weights(run: Run, members: list[Member], build: Any, r: float) -> bytes:
    models = [_plain(run, member, build) for member in members]
    if run.record.kind == "nes":
        notice("These weights belong to rayx's own networks. A .pt2 program runs without them.")
    if replace(run.preprocess, reorder=False) != Preprocess():
        notice(
            "The inputs must be prepared as the file's metadata says. A .pt2 program does "
            "that itself."
        )
    about = {
        "preprocess": asdict(run.preprocess),
        "schema": run.record.about.model.schema_,
        "task": run.task.saved(),
        "trials": [member.trial for member in members],
        "r": str(r),
    }
    whole = models[0] if len(models) == 1 else nn.ModuleList(models)
    return safetensors.torch.save(plain_state(whole), {"rayx": json.dumps(about)})


def _plain(run: Run, member: Member, build: Any) -> nn.Module:
    """The member as an instance of the original class."""
    model = member.load(build)
    if member.z is not None:
        projection, modulated = load_projection(run.record), model
        model = bake(run.reference.load(build), projection.sites, projection.film(member.z))
        with torch.no_grad():
            ours, theirs = (
                run.task.raw(_Deployed(each, Preprocess(), run)(*_example(run)))
                for each in (model, modulated)
            )
        if not run.task.gap(ours, theirs) <= 1e-3:
            raise InputError(
                f"Folding FiLM changes this model's outputs, as tied weights would. {CURE}"
            )
    if not isinstance(model, EndToEnd):
        return model
    inner = private_copy(model.model)
    last, head = inner.get_submodule(model.layer), model.head.linear
    own = dict(last.named_parameters())
    fits = own.keys() == {"weight", "bias"} and len(own["bias"]) == len(head.bias) - 1
    if not (fits and run.task.has_classes):
        raise InputError(
            "The HCM head does not fit the model's own last layer. Export a .pt2 program."
        )
    last.load_state_dict({"weight": head.weight[1:], "bias": head.bias[1:]})
    notice(
        "The model was trained with an HCM head, so its last layer gives d̂ and not "
        "logits: clip it at 0 and renormalise."
    )
    return inner


class _Deployed(Wrapper):
    def __init__(self, model: nn.Module, preprocess: Preprocess, run: Run) -> None:
        super().__init__(model)
        self._preprocess, shapes = preprocess, run.record.about.model.shapes
        self.names = list(shapes) if isinstance(shapes, dict) else None

    def forward(self, *parts: torch.Tensor) -> torch.Tensor:
        inputs: Inputs = parts if len(parts) > 1 else parts[0]
        return call_model(
            self.model,
            self._preprocess(dict(zip(self.names, parts, strict=True)) if self.names else inputs),
        )


def _program(run: Run, members: list[Member], build: Any, r: float) -> bytes:
    models, parts = [member.load(build) for member in members], _example(run)
    deployed = _Deployed(
        models[0] if len(models) == 1 else Ensemble(models, r, run.task), run.preprocess, run
    )
    if deployed.names:
        notice(f"The program takes its inputs by position: {', '.join(deployed.names)}.")
    if run.preprocess.table:
        parts = (torch.zeros(3, len(run.preprocess.table["levels"])),)
        schema = run.record.about.model.schema_ or {}
        notice(
            f"The program takes the columns {schema['columns']}, with NaN for a gap."
            + f" Subtract {schema['offsets']} first." * bool(schema["offsets"])
            + f" A category is its position in {schema['categories']}." * bool(schema["categories"])
        )
    free = {0: torch.export.Dim.DYNAMIC}
    if run.preprocess.colour and run.record.about.model.grey:
        parts = tuple(part[:, :1] if part.ndim == 4 else part for part in parts)
    if run.preprocess.resize:  # Traced on another size, so that the resizing is recorded.
        parts = tuple(
            nn.functional.pad(part, (0, 3, 0, 5)) if part.ndim == 4 else part for part in parts
        )
    sides = dict.fromkeys((2, 3), torch.export.Dim.AUTO) if run.preprocess.resize else {}
    shapes = tuple(free | (sides if part.ndim == 4 else {}) for part in parts)
    with blaming("torch.export cannot trace this model", "Export .safetensors instead."):
        program = torch.export.export(
            deployed.eval().requires_grad_(False), parts, dynamic_shapes=(shapes,)
        )
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()
