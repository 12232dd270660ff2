"""All that is logged of a member, from the fast evaluator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rayx.data import Inputs, Preprocess
from rayx.film.evaluator import Evaluator
from rayx.film.modulation import Projection
from rayx.models.heads import Scorer


class MemberOutputs:
    """`outputs(z, split)` is what `scorer.outputs` would give for the model modulated by z."""

    def __init__(
        self,
        scorer: Scorer,
        projection: Projection,
        inputs: Mapping[str, Inputs],
        preprocess: Preprocess,
        **options: Any,
    ) -> None:
        within = tuple(replace(s, module=f"model.{s.module}".rstrip(".")) for s in projection.sites)
        self._unpack = scorer.unpack
        self.evaluator = Evaluator(scorer, projection.at(within), inputs, preprocess, **options)

    def __call__(self, z: ArrayLike, split: str, off: str | None = None) -> dict[str, np.ndarray]:
        return self._unpack(self.evaluator.logits(z, split, off))
