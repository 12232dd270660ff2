"""Which of a trial's logged metrics are a validation accuracy, error or loss, by their names."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from rayx.tables.cells import parse_number
from rayx.tables.names import implied_mode, short_name

_KINDS = {
    **dict.fromkeys(("acc", "accuracy", "top1"), "accuracy"),
    **dict.fromkeys(("err", "error"), "error"),
    **dict.fromkeys(("nll", "ce", "xent", "crossentropy", "logloss"), "cross-entropy"),
    "loss": "loss",
}
_VALIDATION = {"val", "valid", "validation", "eval", "dev"}
_NEUTRAL = {
    *("mean", "avg", "average", "epoch", "final", "last", "metric", "metrics", "ptl", "rate"),
    *("pct", "percent", "percentage", "classification", "binary", "categorical", "sparse"),
}


def logged_scores(report: Mapping[str, Any]) -> dict[str, float]:
    """A report's scores that are named for validation, or else those that name no split."""
    numbers = {
        name: parse_number(value) if isinstance(value, str) else value
        for name, value in report.items()
        if kind_of(name)
    }
    scores = {
        name: float(value)
        for name, value in numbers.items()
        if isinstance(value, Real) and math.isfinite(value) and float(value) >= 0
    }
    named = [
        name for name in report if _VALIDATION & set(_words(name)) and short_name(name) == name
    ]
    if not any(kind_of(name) or implied_mode(name) for name in named):
        return scores
    # Beside val_auc, a plain `loss` is that of training.
    return {name: value for name, value in scores.items() if name in named}


def kind_of(metric: str) -> str | None:
    """'accuracy', 'error', 'cross-entropy', or 'loss' for a loss that may be any. None if the name
    has a word that may make it something else, as in train_loss, top5_acc or balanced_accuracy.
    """
    words = [word for word in _words(metric) if word not in _VALIDATION | _NEUTRAL]
    if not words or not all(word in _KINDS for word in words):
        return None
    kinds = {_KINDS[word] for word in words}
    return next(kind for kind in ("cross-entropy", "error", "loss", "accuracy") if kind in kinds)


def _words(name: str) -> list[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
    text = re.sub(r"(?<=acc)(uracy)?[@_]?1\b", "", text)
    text = re.sub(r"(top|cross|log)[\W_](?=1|entropy|loss)", r"\1", text)
    return re.findall(r"[a-z0-9]+", text)
