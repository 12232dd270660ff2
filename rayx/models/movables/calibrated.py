"""scikit-learn's CalibratedClassifierCV. The models in it move, and their calibrators stay."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from torch import nn

from rayx.data.sparse import SparseRows
from rayx.models.movables.calibrators import Fold, MeanOfFolds, calibrator_of
from rayx.models.movables.chain import Chain
from rayx.models.movables.movable import Form, Movable, unsupported
from rayx.models.movables.wrappers import flattened


class Calibrated(Movable):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._folds = [Chain(each.estimator) for each in model.calibrated_classifiers_]
        first = self._folds[0]
        self.names, self.width, self.continuous = first.names, first.width, first.continuous
        self.name = f"calibrated {first.name}"
        # An isotonic curve has steps, which a score may be on either side of by rounding.
        self.stray_share = 0.02 * (model.method == "isotonic")
        self._share_inputs = first.continuous and not first.steps

    def used_columns(self) -> list[int] | None:
        return self._folds[0].used_columns()

    @property
    def takes_text(self) -> bool:
        return self._folds[0].takes_text

    def categories(self) -> Mapping[int, Sequence[Any]]:
        """A rare category may be known to only some of the folds."""
        each = [fold.categories() for fold in self._folds]
        return {at: list(dict.fromkeys(v for own in each for v in own[at])) for at in each[0]}

    def typed(self, x: Any) -> Any:
        return self._folds[0].typed(x)

    @property
    def has_constraints(self) -> bool:
        return self._folds[0].has_constraints

    def is_sparse(self, x: Any) -> bool:
        return self._folds[0].is_sparse(x)

    def inputs(self, x: Any, form: Form) -> Any:
        """The inputs of each fold's network, side by side, unless they are the same."""
        each = [fold.inputs(x, form) for fold in self._folds[: 1 if self._share_inputs else None]]
        if form.sparse:
            return SparseRows(sparse.hstack([own.matrix for own in each], "csr"))
        return np.hstack(each)

    def network(self, form: Form) -> nn.Module:
        networks = [fold.network(replace(form, inner=True)) for fold in self._folds]
        widths = [fold.input_width() for fold in self._folds]
        spans = list(pairwise(accumulate(widths, initial=0)))
        folds = []
        for at, fitted in enumerate(self.model.calibrated_classifiers_):
            if len(fitted.estimator.classes_) != len(self.model.classes_):
                raise unsupported("a CalibratedClassifierCV with a fold that lacks a class")
            scores = hasattr(flattened(fitted.estimator)[-1], "decision_function")
            span = spans[0 if self._share_inputs else at]
            folds.append(Fold(networks[at], span, form.sparse, scores, calibrator_of(fitted)))
        return MeanOfFolds(folds)

    def rewritten(self, network: MeanOfFolds) -> Any:
        model = copy.copy(self.model)
        model.calibrated_classifiers_ = list(map(copy.copy, model.calibrated_classifiers_))
        each = zip(model.calibrated_classifiers_, self._folds, network.folds, strict=True)
        for fitted, fold, own in each:
            fitted.estimator = fold.rewritten(own.network)
        return model
