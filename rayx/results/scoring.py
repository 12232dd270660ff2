"""Running a run's models on data."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rayx.data import Inputs
from rayx.data.split import map_inputs
from rayx.errors import InputError
from rayx.film.outputs import MemberOutputs
from rayx.models.heads import PostHocHead, Scorer
from rayx.models.inference import default_device
from rayx.results.loading import load_head, load_projection
from rayx.results.run import Member, Run


class Panel:
    """Some members of a run, loaded once. A Rashomon set needs only its reference in memory."""

    def __init__(self, run: Run, build: Any, members: Sequence[Member]) -> None:
        self.run, self.members, self._device = run, members, default_device()
        self._shared = run.modulated
        self.owners = [run.reference] if self._shared else list(members)
        """The members that have weights, and a head, of their own."""
        self.scorers = [
            Scorer(
                owner.load(build).to(self._device), load_head(run.record, self.head_owner(owner))
            )
            for owner in self.owners
        ]

    def head_owner(self, member: Member) -> int | None:
        return None if self.run.record.shares_head else member.trial

    def give_head(self, at: int, head: PostHocHead) -> None:
        self.scorers[at] = Scorer(self.scorers[at].model, head)

    def outputs(self, inputs: Mapping[str, Inputs]) -> Iterator[dict[str, np.ndarray]]:
        """For each member, arrays named as in a run folder: SPLIT_log_probs, SPLIT_hcm, …"""
        for split in inputs.values():
            self._check(split)
        if not self._shared:
            yield from (scorer.logged(dict(inputs), self.run.preprocess) for scorer in self.scorers)
            return
        projection, latents = self._film
        outputs = MemberOutputs(
            self.scorers[0], projection, inputs, self.run.preprocess, device=self._device
        )
        for z in latents:
            yield {
                f"{split}_{name}": values
                for split in inputs
                for name, values in outputs(z, split).items()
            }

    @cached_property
    def _film(self) -> tuple[Any, list[np.ndarray]]:
        projection = load_projection(self.run.record)
        every = self.run.record.stack("z")
        latents = dict(zip(every.ids, every[:], strict=True))
        return projection, [
            latents.get(member.trial, np.zeros(projection.dim)) for member in self.members
        ]

    def _check(self, inputs: Inputs) -> None:
        def plain(shape: Any) -> Any:
            if isinstance(shape, dict):
                return {key: plain(part) for key, part in shape.items()}
            return tuple(map(plain, shape)) if isinstance(shape, tuple | list) else shape

        wanted = plain(self.run.manifest["model"]["input_shape"])
        try:
            first = self.run.preprocess(map_inputs(lambda part: part[:1], inputs))
        except RuntimeError:
            first = inputs
        shape = plain(map_inputs(lambda part: tuple(part.shape[1:]), first))
        if shape != wanted:
            shape = plain(map_inputs(lambda part: tuple(part.shape[1:]), inputs))
            raise InputError(
                f"A sample has shape {shape}, but the run's models take {wanted}. uint8 images may "
                "have their channels first or last; your own model gets float arrays as they are."
            )
