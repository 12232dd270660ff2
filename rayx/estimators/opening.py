"""Recognising an estimator, and reading one from its library's own file."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.core.model_files import PICKLES
from rayx.tables.text import decode

if TYPE_CHECKING:
    from rayx.estimators.estimator import Estimator


def is_estimator(model: Any) -> bool:
    """A fitted model of another library, or a tuple of a preprocessor and a model."""
    if isinstance(model, tuple):
        return len(model) > 1 and hasattr(model[0], "transform")
    return (hasattr(model, "predict") and not isinstance(model, nn.Module | type)) or hasattr(
        model, "named_steps"
    )


def estimator_of(model: Any) -> "Estimator":
    from rayx.estimators.estimator import Estimator  # scikit-learn takes a second to import.

    return Estimator(model)


def read_model_file(path: str | Path) -> bytes:
    if str(path).lower().endswith(PICKLES):
        raise InputError(
            f"{path} is a pickle, which can run any code, so rayx does not open it. If you trust "
            "it, load it in a function of your own, and give --model file.py:function."
        )
    with blaming(f"{path} cannot be read"):
        return Path(path).expanduser().read_bytes()


def text_models() -> Any:
    if not find_spec("transformers"):
        raise InputError("Text models need transformers: pip install '.[text]' in rayx's folder")
    from rayx.estimators import text

    return text


def from_bytes(content: bytes, name: str) -> "Estimator":
    if content.startswith(b'{"transformers"'):
        with blaming(f"{name} cannot be read"):
            return text_models().from_saved(json.loads(content)["transformers"])
    binary = content.startswith(b"{L")  # XGBoost's UBJSON
    text = "" if binary else decode(content, name).strip()
    library = "lightgbm" if text.startswith("tree") else "xgboost"
    if library == "xgboost" and not (binary or (text.startswith("{") and '"learner"' in text)):
        raise InputError(
            f"{name} is no model of XGBoost or LightGBM. Write it with their save_model(), as "
            ".json or .ubj for XGBoost and as .txt for LightGBM."
        )
    if not find_spec(library):
        raise InputError(f"{name} needs {library}: pip install 'rayx[{library}]'")
    with blaming(f"{library} cannot read {name}", "Save the model again."):
        if library == "lightgbm":
            from rayx.estimators.lgbm import from_text

            return estimator_of(from_text(text))
        from rayx.estimators import xgb

        return estimator_of(xgb.from_bytes(content if binary else text.encode()))
