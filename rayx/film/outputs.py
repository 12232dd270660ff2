"""All that is logged of a member, from the fast evaluator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rayx.data import Inputs
from rayx.film.evaluator import Evaluator
from rayx.film.modulation import Projection
from rayx.models.predictor import Predictor


class MemberOutputs:
    """What `predictor.logged` would give for the model modulated by z."""

    def __init__(
        self,
        predictor: Predictor,
        projection: Projection,
        inputs: Mapping[str, Inputs],
        **options: Any,
    ) -> None:
        within = [replace(s, module=f"model.{s.module}".rstrip(".")) for s in projection.sites]
        self._unpack = predictor.unpack
        self.evaluator = Evaluator(
            predictor.scorer,
            projection.at(within),
            inputs,
            predictor.preprocess,
            task=predictor.task,
            **options,
        )

    def of_many(self, latents: Sequence[ArrayLike], split: str) -> list[dict[str, np.ndarray]]:
        return [self._named(own, split) for own in self.evaluator.logits_of_many(latents, split)]

    def _named(self, logits: Any, split: str) -> dict[str, np.ndarray]:
        return {f"{split}_{name}": values for name, values in self._unpack(logits.T).items()}

    def __call__(
        self, z: ArrayLike, splits: Iterable[str], off: str | None = None
    ) -> dict[str, np.ndarray]:
        each = (self._named(self.evaluator.logits(z, split, off), split) for split in splits)
        return {name: values for own in each for name, values in own.items()}
