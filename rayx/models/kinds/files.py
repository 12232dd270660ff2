"""Models in their library's own files. No pickle is opened."""

import json
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rayx.core.errors import InputError, blaming
from rayx.core.model_files import PICKLES, names_a_model_file, text_model_in
from rayx.models.kinds.estimator import Estimator
from rayx.models.model import TableModel
from rayx.tables.text import decode

_MODULES = {
    "catboost": "movables.cat",
    "lightgbm": "movables.lgbm",
    "transformers": "kinds.text",
    "xgboost": "movables.xgb",
}


def module_for(library: str, name: object) -> Any:
    if not find_spec(library):
        raise InputError(f"{name} needs {library}: pip install {library}")
    return import_module(f"rayx.models.{_MODULES[library]}")


def text_model(given: Any, columns: Sequence[str] | None) -> TableModel | None:
    """The text model that `given` names as hf:NAME or as a folder of save_pretrained(), if any."""
    if not (place := text_model_in(given)):
        return None
    model = module_for("transformers", given).from_pretrained(place, columns)
    model.name = place if str(given).startswith("hf:") else Path(place).name
    model.file = model.to_bytes()
    return model


def model_in(path: Any) -> TableModel | None:
    if not names_a_model_file(path):
        return None
    if str(path).lower().endswith(PICKLES):
        raise InputError(
            f"{path} is a pickle, which can run any code, so rayx does not open it. If you trust "
            "it, load it in a function of your own, and give --model file.py:function."
        )
    with blaming(f"{path} cannot be read"):
        return from_bytes(Path(path).expanduser().read_bytes(), Path(path).name)


def from_bytes(content: bytes, name: str) -> TableModel:
    """The model in a library's file, or in what a run keeps of a text model."""
    if content.startswith(b'{"transformers"'):
        with blaming(f"{name} cannot be read"):
            saved = json.loads(content)["transformers"]
            model = module_for("transformers", name).from_saved(saved)
    else:
        library, plain = _library_of(content, name)
        with blaming(f"{library} cannot read {name}", "Save the model again."):
            model = Estimator(module_for(library, name).from_bytes(plain))
    model.name, model.file = name, content
    return model


def _library_of(content: bytes, name: str) -> tuple[str, bytes]:
    """The library that wrote a file, and the content as that library reads it."""
    if content.startswith((b"CBM1", b"{L")):
        return "catboost" if content.startswith(b"CBM1") else "xgboost", content
    text = decode(content, name).strip()
    if not (text.startswith("tree") or (text.startswith("{") and '"learner"' in text)):
        raise InputError(
            f"{name} is no model of XGBoost, LightGBM or CatBoost. Write it with their "
            "save_model(): as .json or .ubj for XGBoost, .txt for LightGBM and .cbm for CatBoost."
        )
    return "lightgbm" if text.startswith("tree") else "xgboost", text.encode()
