"""A model together with the fitted steps before it, and whatever is wrapped around them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.models.movables import movable_of
from rayx.models.movables.movable import Form, Movable
from rayx.models.movables.steps import categories_of, names_of, takes_text, used_columns
from rayx.models.movables.wrappers import flattened, with_last


class Chain(Movable):
    def __init__(self, model: Any) -> None:
        *self.steps, last = flattened(model)
        _check_fitted(last)
        self.model, self.last = model, movable_of(last)
        for name in ("name", "classes", "task", "threshold", "continuous", "stray_share"):
            setattr(self, name, getattr(self.last, name))
        self.suffixes, first = self.last.suffixes, self.steps[0] if self.steps else None
        self.names = self.last.names if first is None else names_of(first)
        self.width = self.last.width if first is None else getattr(first, "n_features_in_", None)

        named = (getattr(each, "feature_names_in_", ()) for each in (*self.steps, last))
        self.later_names = next((list(map(str, own)) for own in named if len(own)), [])
        """The first names that any step knows, even if the steps before it know none."""

    def used_columns(self) -> list[int] | None:
        return used_columns(self.steps[0]) if self.steps else self.last.used_columns()

    @property
    def takes_text(self) -> bool:
        own = takes_text(self.steps) if self.steps else self.last.takes_text
        return own and self.names is None

    def categories(self) -> Mapping[int, Sequence[Any]]:
        return categories_of(self.steps) if self.steps else self.last.categories()

    def typed(self, x: Any) -> Any:
        return x if self.steps else self.last.typed(x)

    def _called(self, whole: Any, x: Any) -> tuple[Any, Any]:
        """A tuple has no predict(), so its first parts are applied here."""
        while isinstance(whole, tuple):
            whole, x = whole[-1], _transformed(flattened(whole[:-1]), x)
        return whole, x

    def outputs(self, whole: Any, x: Any) -> np.ndarray:
        return self.last.outputs(*self._called(whole, x))

    def decisions(self, whole: Any, x: Any) -> np.ndarray | None:
        return self.last.decisions(*self._called(whole, x))

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        return self.last.class_weights(rows, weights)

    @property
    def has_constraints(self) -> bool:
        return self.last.has_constraints

    def is_sparse(self, x: Any) -> bool:
        return self.last.is_sparse(_transformed(self.steps, x))

    def inputs(self, x: Any, form: Form) -> Any:
        return self.last.inputs(_transformed(self.steps, x), form)

    def input_width(self) -> int:
        return self.last.input_width()

    def network(self, form: Form) -> nn.Module:
        return self.last.network(form)

    def rewritten(self, network: Any) -> Any:
        return with_last(self.model, self.last.rewritten(network))


def _transformed(steps: Sequence[Any], x: Any) -> Any:
    """A step may write into the table that it is given."""
    x = x.copy() if steps else x
    for step in steps:
        x = step.transform(x)
    return x


def _check_fitted(model: Any) -> None:
    problem, cure = f"The {type(model).__name__} is not fitted", "Fit it before you return it."
    if hasattr(model, "is_fitted"):
        if not model.is_fitted():
            raise InputError(f"{problem}. {cure}")
    elif any(kind.__module__.startswith("sklearn.") for kind in type(model).mro()):
        with blaming(problem, cure):
            check_is_fitted(model)
