"""What rayx needs to know of one library's models, to move their weights and write them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from torch import nn

from rayx.core.errors import InputError, plural
from rayx.core.memory import check_fits
from rayx.data.sparse import SparseRows

_MOST_DENSE = 512
"""Sparse rows of up to this many columns are made dense, for which a contest is exact."""


@dataclass(frozen=True)
class Form:
    """How a model is laid out as a network. A run keeps this, so that its members load alike."""

    sparse: bool = False
    constrained: bool = True
    """Whether members keep the constraints that the model declares."""
    opaque: bool = False
    """Whether nothing moves: the network is given the model's own outputs, and returns them."""
    inner: bool = False
    """Whether something is done to the network's outputs afterwards."""


class Movable:
    """`x` is always what the model itself takes: the columns, or what its steps make of them.

    This base class stands for a model that gives its own outputs, and that rayx cannot move.
    """

    suffixes: tuple[str, ...] = ()
    """The endings of its library's own files."""
    continuous = True
    """Whether the network's inputs are amounts, and not the numbers of leaves."""
    trains_as_network = False
    stray_share = 0.0
    """The share of rows on which rounding alone may take the network far from the model."""

    def __init__(self, model: Any) -> None:
        self.model, self.name = model, type(model).__name__
        self.classes: Sequence[Any] | None = getattr(model, "classes_", None)
        self.names: Sequence[str] | None = getattr(model, "feature_names_in_", None)
        self.width: int | None = getattr(model, "n_features_in_", None)
        classifies = self.classes is not None or hasattr(model, "predict_proba")
        self.task: str | None = "classification" if classifies else "regression"
        if isinstance(self.classes, list) and all(np.size(own) == 2 for own in self.classes):
            self.task, self.classes = "multilabel", None
        self.threshold: float | None = None
        """The threshold that the library stores with the model, if any."""

    # The model as its owner has it.

    def used_columns(self) -> list[int] | None:
        """The positions of the columns that it uses, if it passes some over."""
        return None

    @property
    def takes_text(self) -> bool:
        """Whether it takes one column of documents."""
        return False

    def categories(self) -> Mapping[int, Sequence[Any]]:
        """The values that it knows, for the columns that it takes as categories, by position."""
        return {}

    def typed(self, x: Any) -> Any:
        """The rows, with pandas' category type where the library asks for it."""
        return x

    def outputs(self, whole: Any, x: Any) -> np.ndarray:
        """Logits or amounts, (samples, width), from the model or from what is wrapped around it."""
        if self.task == "regression":
            return np.asarray(whole.predict(x), float).reshape(count_of(x), -1)
        if not (hasattr(whole, "predict_proba") or hasattr(whole, "decision_function")):
            return np.where(np.ravel(whole.predict(x))[:, None] == self.classes, 0, -np.inf)
        if not hasattr(whole, "predict_proba"):
            return np.asarray(whole.decision_function(x), float).reshape(count_of(x), -1)
        found = np.asarray(whole.predict_proba(x), float)
        found = (
            found[..., 1].T if found.ndim == 3 else found
        )  # A forest gives a pair for each label.
        found = np.stack([1 - found, found], 1) if found.ndim == 1 else found
        with np.errstate(divide="ignore"):
            return np.log(found) - (np.log1p(-found) if self.task == "multilabel" else 0)

    def decisions(self, whole: Any, x: Any) -> np.ndarray | None:
        """The positions of the classes that it predicts; None if it only gives probabilities."""
        if (
            not (hasattr(whole, "classes_") and hasattr(whole, "predict"))
            or self.task != "classification"
        ):
            return None
        said, classes = np.ravel(whole.predict(x)), np.asarray(whole.classes_)
        return (said.astype(classes.dtype)[:, None] == classes).argmax(1)

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """The class weights that it was fitted with, as `Model.class_weights`."""
        given = getattr(self.model, "class_weight", None)
        if isinstance(given, Mapping):
            own = list(self.model.classes_)
            keys = own if set(given) <= set(own) else range(len(own))
            return np.array([given.get(key, 1) for key in keys], float)
        return rows.mean() / np.where(rows, rows, rows.mean()) if given else None

    @property
    def has_constraints(self) -> bool:
        """Whether it declares any, such as monotone trees or weights of one sign."""
        return False

    def refit_settings(self) -> dict[str, Any]:
        """The parameters that a clone needs, to be fitted alike from the training rows alone."""
        return {}

    def unfitted(self) -> Any:
        """A clone with the `refit_settings`."""
        from sklearn.base import clone  # Networks do without scikit-learn's second of imports.

        return clone(self.model).set_params(**self.refit_settings())

    # The model as a network.

    def is_sparse(self, x: Any) -> bool:
        """Whether rows like these should stay sparse."""
        return self.continuous and sparse.issparse(x) and x.shape[1] > _MOST_DENSE

    def inputs(self, x: Any, form: Form) -> Any:
        """What `network` takes."""
        if form.sparse:
            return SparseRows(sparse.csr_array(x, dtype=np.float32))
        check_fits(4 * x.shape[0] * x.shape[1], "The preprocessor's output")
        values = np.array(x.astype(np.float32).toarray() if sparse.issparse(x) else x, "float32")
        if (gaps := ~np.isfinite(values).all(1)).any():
            raise ValueError(
                f"{plural(gaps.sum(), 'row has', 'rows have')} an empty cell that no step fills in"
            )
        return values

    def input_width(self) -> int:
        """How many columns `inputs` has."""
        assert self.width
        return self.width

    def network(self, form: Form) -> nn.Module:
        """It gives logits, or amounts."""
        raise unsupported(f"a {self.name}")

    def rewritten(self, network: Any) -> Any:
        """A model of the user's kind with that network's weights."""
        raise unsupported(f"a {self.name}")

    def to_bytes(self, suffix: str, threshold: float | None) -> bytes:
        """The model as a file with one of the `suffixes`, and the threshold if that holds one."""
        raise NotImplementedError

    @staticmethod
    def from_bytes(content: bytes) -> Any:
        """The model in such a file."""
        raise NotImplementedError


def count_of(x: Any) -> int:
    return x.shape[0] if hasattr(x, "shape") else len(x)


def unsupported(what: str) -> InputError:
    return InputError(
        f"rayx cannot move {what}. It moves torch modules; scikit-learn's linear models, MLPs and "
        "gradient boosting; the boosted trees of XGBoost, LightGBM and CatBoost; and a "
        "CalibratedClassifierCV around any of those estimators. `rayx stability` takes any "
        "estimator that it can refit."
    )
