"""Fitted models of other libraries, as networks whose weights rayx can move."""

from importlib import import_module
from typing import Any

from rayx.models.movables.movable import Movable

MOVABLES = {
    "catboost": "cat.CatBoost",
    "lightgbm": "lgbm.LightGBM",
    "sklearn.calibration": "calibrated.Calibrated",
    "sklearn.discriminant_analysis": "linear.Linear",
    "sklearn.ensemble._gb": "boosting.Boosting",
    "sklearn.ensemble._hist_gradient_boosting": "histogram.HistogramBoosting",
    "sklearn.linear_model": "linear.Linear",
    "sklearn.neural_network": "perceptron.Perceptron",
    "sklearn.svm": "linear.Linear",
    "torch.nn": "module.TorchModule",
    "xgboost": "xgb.XGBoost",
}
"""By the package of a model's class, or of a base class. Each is imported when it is needed."""


def movable_of(model: Any) -> Movable:
    """The `Movable` for a model without steps before it or a wrapper around it."""
    for kind in type(model).mro():
        for package, place in MOVABLES.items():
            if f"{kind.__module__}.".startswith(f"{package}."):
                file, name = place.split(".")
                return getattr(import_module(f"{__name__}.{file}"), name)(model)
    return Movable(model)
