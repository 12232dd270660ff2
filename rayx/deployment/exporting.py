"""A run's models as files that need no rayx."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.core.summary import Summary
from rayx.data import Preprocess, Split
from rayx.deployment.deployment import Deployment
from rayx.deployment.inputs import shape_by
from rayx.deployment.own_kind import export_own_kind, plain_network
from rayx.deployment.programs import Deployed, Flagging, program_of
from rayx.deployment.rules import Rules, promises
from rayx.deployment.run import Member, Run
from rayx.deployment.single import held_splits, single_model
from rayx.deployment.verifying import verified
from rayx.jobs.loading import opened_once
from rayx.models.architecture import private_copy
from rayx.models.checkpoints import plain_state
from rayx.models.ensemble import Ensemble
from rayx.models.heads import EndToEnd
from rayx.models.trial_models import TrialModel
from rayx.runs.targets import check_target
from rayx.settings import ExportSettings
from rayx.tables.exports import save

_MOST_UNASKED = 32
_PROGRAMS = (".pt2", ".onnx")


def write_models(
    run: Run,
    out: str | Path,
    settings: ExportSettings,
    model: Any,
    data: Any,
    calibration: Any,
    val: Any,
) -> Summary:
    """The work of `rayx.export`, on a run that is open."""
    other = calibration if data is None else data
    splits = held_splits(run, data, val) if settings.single else {}
    validation = verified(
        run, model, settings.member, splits.get("val", val), other, exporting=True
    )
    model = opened_once(run.record, model)
    encoder = model.encoder if run.record.about.model.is_estimator else None
    suffixes = encoder.suffixes if encoder else ()
    allowed = ("",) if suffixes == ("/",) else suffixes or (".safetensors", *_PROGRAMS)
    check_target(out, allowed, overwrite=settings.overwrite)
    if encoder and suffixes:
        encoder.check_form()
        if (target := Location.of(out)).filesystem:
            raise InputError(f"{out} is a URI. Write to a local file, and copy it afterwards.")
        export_own_kind(run.some(settings.member or run.chosen), encoder, Path(target.path))
        return Summary(members=1, r=None, validation=validation)
    if encoder:
        notice("The file holds the network alone. It takes what your preprocessor returns.")
    if is_program(out):
        _find_shape(run, model, next((s for s in (data, val, calibration) if s is not None), None))
    if settings.flags:
        content, about = _flagging(run, model, settings, calibration, out)
    else:
        content, about = _models(run, model, settings, out, splits)
    save(out, content)
    return Summary(about, validation=validation)


def is_program(out: str | Path) -> bool:
    return str(out).lower().endswith(_PROGRAMS)


def _find_shape(run: Run, build: Any, data: Any) -> None:
    """Of the inputs of a user's own trials: from `data`, or else from a first dense layer."""
    if data is not None:
        shape_by(run, data)
    if run.record.about.model.input_shape is None:
        layers = run.some(None)[0].load(build).modules()
        first = next(layer for layer in layers if list(layer.parameters(recurse=False)))
        if not isinstance(first, nn.Linear) or run.preprocess.mean or run.preprocess.std:
            raise InputError("Give some samples with --data, to show the shape of the inputs.")
        notice(f"The program takes rows of {first.in_features} numbers. --data sets another shape.")
        run.record.with_model(input_shape=(first.in_features,))


def _check_count(members: list[Member], settings: ExportSettings) -> None:
    if settings.member is None and len(members) > _MOST_UNASKED:
        raise InputError(
            f"The run has {len(members)} members. Name one or several: --member 0,1,2."
        )


def _models(
    run: Run, build: Any, settings: ExportSettings, out: str | Path, splits: dict[str, Split]
) -> tuple[bytes, dict[str, Any]]:
    _check_count(members := run.some(settings.member or run.chosen), settings)
    r, temperature = run.r if settings.order is None else settings.order, settings.temperature
    if temperature == "auto":
        temperature = Deployment(run, build, settings, stored_only=False).temperature
    about: dict[str, Any] = {}
    if settings.single:
        merged, like, about["single"] = single_model(run, build, splits, r, settings)
        members, models = [like], [merged]
    else:
        load = Member.load if is_program(out) else plain_network
        models = [load(member, build) for member in members]
    trials = [member.metrics.get("tune_trial", member.trial) for member in members]
    if is_program(out):
        content = _program(run, models, r, temperature, out)
    else:
        content = _weights(run, members, models, r)
    return content, {
        "members": len(models),
        "r": r if len(models) > 1 else None,
        "trials": trials,
        **about,
    }


def _flagging(
    run: Run, build: Any, settings: ExportSettings, calibration: Any, out: str | Path
) -> tuple[bytes, dict[str, Any]]:
    stored_only = promises(settings) and calibration is None
    deployment = Deployment(run, build, settings, stored_only=stored_only)
    _check_count(deployment.members, settings)
    rules = Rules.of(deployment, settings, calibration)
    if run.record.about.model.is_estimator and rules.names_columns:
        notice("The program never sees the table's cells, so only `rayx predict` has `unfamiliar`.")
        del rules.flags["unfamiliar"]
    about = {"members": len(deployment.members), "r": deployment.r, **rules.described(settings)}
    about |= {"temperature": deployment.temperature, "task": deployment.task.saved()}
    return program_of(
        run, Flagging(deployment, rules, build), about, Path(out).suffix.lower()
    ), about


def _weights(run: Run, members: list[Member], models: list[nn.Module], r: float) -> bytes:
    models = [_plain(run, model) for model in models]
    if run.has_own_networks:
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


def _plain(run: Run, model: nn.Module) -> nn.Module:
    """With an HCM head in the place of the last layer that it was trained in place of."""
    model = model.model if isinstance(model, TrialModel) else model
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


def _program(
    run: Run, models: list[nn.Module], r: float, temperature: float, out: str | Path
) -> bytes:
    alone = len(models) == 1 and temperature == 1
    model = models[0] if alone else Ensemble(models, r, run.task, temperature=temperature)
    deployed = Deployed(model, run.preprocess, run)
    return program_of(run, deployed, {"task": run.task.saved()}, Path(out).suffix.lower())
