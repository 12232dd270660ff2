"""A run's models as one torch.export program, with their preprocessing and perhaps their rules."""

import io
import json
from typing import Any

import torch
from torch import Tensor, nn

from rayx.analysis.uncertainty import hcm_u, hcm_variance
from rayx.core.errors import blaming
from rayx.core.feedback import notice
from rayx.core.summary import strict_json
from rayx.data import Inputs, Preprocess
from rayx.deployment.deployment import Deployment
from rayx.deployment.onnx_files import as_onnx
from rayx.deployment.rules import Rules
from rayx.deployment.run import Member, Run
from rayx.jobs.loading import load_head
from rayx.models.heads import Scorer
from rayx.models.inference import Wrapper, call_like, call_model
from rayx.trials.scores import COLUMNS, HCM


def example_of(run: Run) -> tuple[Tensor, ...]:
    """Inputs of the model's shapes and types. Integers may be tokens, so they are all 1."""
    random = torch.Generator().manual_seed(0)
    return tuple(
        torch.rand(3, *shape, generator=random)
        if kind == "float32"
        else torch.ones(3, *shape, dtype=getattr(torch, kind))
        for shape, kind in run.record.about.model.parts
    )


class Deployed(Wrapper):
    def __init__(self, model: nn.Module, preprocess: Preprocess, run: Run) -> None:
        super().__init__(model)
        self._preprocess, shapes = preprocess, run.record.about.model.shapes
        self.names = list(shapes) if isinstance(shapes, dict) else None

    def prepared(self, parts: tuple[Tensor, ...]) -> Inputs:
        inputs: Inputs = parts if len(parts) > 1 else parts[0]
        return self._preprocess(dict(zip(self.names, parts, strict=True)) if self.names else inputs)

    def forward(self, *parts: Tensor) -> Any:
        return call_model(self.model, self.prepared(parts))


class Flagging(Deployed):
    """Returns a dict of what `rayx predict` says. With groups, their numbers are the last input."""

    limits: Tensor

    def __init__(self, deployment: Deployment, rules: Rules, build: Any) -> None:
        run, self._rules, self._task = deployment.run, rules, deployment.task
        self._r, self._temperature = deployment.r, deployment.temperature
        self._count, members = len(deployment.members), deployment.members
        if run.varies_reference and all(member.trial is not None for member in members):
            members = [*members, run.reference]  # It alone says what is unfamiliar.
        scorers = [_scorer(member, build) for member in members]
        super().__init__(scorers[0], run.preprocess, run)
        self.scorers = nn.ModuleList(scorers)
        self._has_hcm = all(predictor.has_hcm for predictor in deployment.models.predictors)
        self._profile = None if run.record.about.model.is_estimator else deployment.profile
        self.takes_groups = bool(rules.coverage and rules.coverage.groups)
        self.register_buffer(
            "limits", torch.tensor(rules.coverage.limits if rules.coverage else [[0]])
        )

    def forward(self, *parts: Tensor) -> dict[str, Tensor]:
        limits = self.limits[parts[-1]] if self.takes_groups else self.limits[:1]
        inputs, task = self.prepared(parts[:-1] if self.takes_groups else parts), self._task
        each = [call_like(scorer, scorer, inputs) for scorer in self.scorers]
        width = each[0].shape[1] - _extra_columns(self.scorers[0], self._has_hcm)
        raws = torch.stack([own[:, :width] for own in each[: self._count]])
        outputs = torch.stack([task.tensor_outputs(raw) for raw in raws])
        mean = task.tempered(
            task.tensor_outputs(task.combine_raw(raws, self._r)), self._temperature
        )
        scores, variance = task.tensor_uncertainties(outputs, mean), None
        scores["energy"] = -raws.logsumexp(-1).mean(0)
        if self._has_hcm:
            hcm = torch.stack([own[:, width : width + 2] for own in each[: self._count]]).unbind(-1)
            scores[HCM] = hcm_u(*hcm).mean(0)
            variance = hcm_variance(hcm[0], hcm[1], outputs[0, 0].numel()).mean(0)
        pairs: list[Any] = [
            (s.familiarity, own) for s, own in zip(self.scorers, each, strict=True) if s.familiarity
        ]
        if pairs:
            unfamiliar = torch.stack([own[:, width + 2 :] for _, own in pairs]).mean(0)
            scores |= zip(pairs[0][0].names, unfamiliar.unbind(1), strict=True)
        if self._profile:
            scores[COLUMNS] = self._profile(parts[0])
        said = self._rules.said(scores, mean, variance, limits)
        return {"prediction": task.decide(mean), task.array: mean, **said}


def _extra_columns(scorer: Any, has_hcm: bool) -> int:
    return 2 * has_hcm + (len(scorer.familiarity.names) if scorer.familiarity else 0)


def _scorer(member: Member, build: Any) -> Scorer:
    run = member.run
    head = load_head(run.record, None if run.shares_head else member.trial)
    own = head.familiarity if head and (member.trial is None or not run.varies_reference) else None
    model = member.load(build)
    if head and member.z is not None:  # FiLM wraps the model.
        head.layer = f"model.{head.layer}"
    return Scorer(model, member.run.task, head, own)


def program_of(run: Run, deployed: Deployed, about: dict[str, Any], suffix: str) -> bytes:
    """A .pt2 or an .onnx file. `about` goes into it, as rayx.json or as the metadata rayx."""
    parts = example_of(run)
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
    if run.preprocess.colour and run.record.about.model.grey:
        parts = tuple(part[:, :1] if part.ndim == 4 else part for part in parts)
    if run.preprocess.resize:  # Traced on another size, so that the resizing is recorded.
        parts = tuple(
            nn.functional.pad(part, (0, 3, 0, 5)) if part.ndim == 4 else part for part in parts
        )
    if groups := about.get("coverage", {}).get("groups"):
        parts = (*parts, torch.zeros(3, dtype=torch.long))
        notice(f"The program's last input is each sample's position in {groups}, or −1.")
    free = {0: torch.export.Dim.DYNAMIC}
    sides = dict.fromkeys((2, 3), torch.export.Dim.AUTO) if run.preprocess.resize else {}
    shapes = tuple(free | (sides if part.ndim == 4 else {}) for part in parts)
    with blaming("torch.export cannot trace this model", "Export .safetensors instead."):
        deployed.eval().requires_grad_(False)(*parts)
        program = torch.export.export(deployed, parts, dynamic_shapes=(shapes,))
    # It is checked on a batch of another size, with other numbers, than it was traced on.
    others = [
        torch.cat([part, 1 - part[:2] if part.is_floating_point() else part[:2]]) for part in parts
    ]
    text, expected = json.dumps(strict_json(about)), deployed(*others)
    if suffix == ".onnx":
        return as_onnx(program, deployed.names, text, others, expected)
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={"rayx.json": text})
    with blaming(
        "Loaded back, the program does not give the member's outputs", "Export .safetensors."
    ):
        loaded = torch.export.load(io.BytesIO(buffer.getvalue())).module()(*others)
        torch.testing.assert_close(loaded, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
    return buffer.getvalue()
