"""Running a run's models on data."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rayx.core.errors import InputError
from rayx.data import Inputs
from rayx.data.split import map_inputs
from rayx.deployment.run import Member, Run
from rayx.film.outputs import MemberOutputs
from rayx.film.shortcut import Shortcuts
from rayx.jobs.loading import load_head, load_projection, opened_once
from rayx.models.inference import default_device
from rayx.models.predictor import Predictor


class Models:
    """Some members of a run, loaded once. A Rashomon set needs only its reference in memory."""

    def __init__(self, run: Run, build: Any, members: Sequence[Member]) -> None:
        self.run, self.members, self._device = run, members, default_device()
        build = opened_once(run.record, build)
        self.encoder = build.encoder if run.record.about.model.is_estimator else None
        self._shortcuts: Shortcuts | None = None
        self.familiarity = True
        """Whether the outputs have the scores from features."""
        owners = [run.reference] if run.modulated else members
        self.head_trials = [None if run.shares_head else owner.trial for owner in owners]
        """For each of the `predictors`, whose HCM head it uses. None is the reference."""
        self.predictors = [
            Predictor(
                owner.load(build).to(self._device),
                run.preprocess,
                run.task,
                load_head(run.record, trial),
            )
            for owner, trial in zip(owners, self.head_trials, strict=True)
        ]

    def move_to(self, device: str) -> None:
        self._device, self._shortcuts = torch.device(device), None
        for predictor in self.predictors:
            predictor.model.to(device)

    def outputs(self, inputs: Mapping[str, Inputs]) -> Iterator[dict[str, np.ndarray]]:
        """For each member, arrays named as in a run folder: SPLIT_log_probs, SPLIT_hcm, …"""
        for split in () if self.encoder else inputs.values():
            self._check(split)
        if not self.run.modulated or all(member.trial is None for member in self.members):
            for member, predictor in zip(self.members, self.predictors, strict=True):
                judges = member.trial is None or not self.run.varies_reference
                yield predictor.logged(inputs, familiarity=judges and self.familiarity)
            return
        projection, latents = self._film
        predictor = self.predictors[0]
        if self._shortcuts is None:
            self._shortcuts = Shortcuts(predictor, next(iter(inputs.values())))
        if self._shortcuts.large and (shortcut := self._shortcuts.before(projection.sites)):
            predictor = shortcut.tail
            inputs = {name: shortcut.features(own) for name, own in inputs.items()}
        outputs = MemberOutputs(predictor, projection, inputs, device=self._device)
        for member, z in zip(self.members, latents, strict=True):
            own = (
                predictor.unfamiliarity(inputs) if member.trial is None and self.familiarity else {}
            )
            yield outputs(z, inputs) | own

    @cached_property
    def _film(self) -> tuple[Any, list[np.ndarray]]:
        projection = load_projection(self.run.record)
        every = self.run.record.stack("z")
        latents = dict(zip(every.ids, every[:], strict=True))
        return projection, [
            latents.get(member.trial, np.zeros(projection.dim)) for member in self.members
        ]

    def _check(self, inputs: Inputs) -> None:
        wanted = self.run.record.about.model.shapes
        try:
            first = self.run.preprocess(map_inputs(lambda part: part[:1], inputs))
        except RuntimeError:
            first = inputs
        shape = map_inputs(lambda part: tuple(part.shape[1:]), first)
        if shape != wanted and not self.run.preprocess.tokens:
            shape = map_inputs(lambda part: tuple(part.shape[1:]), inputs)
            raise InputError(
                f"A sample has shape {shape}, but the run's models take {wanted}. uint8 images may "
                "have their channels first or last; your own model gets float arrays as they are."
            )
