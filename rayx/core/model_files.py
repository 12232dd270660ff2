"""Which values of `--model` name a file."""

from pathlib import Path

PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
_SUFFIXES = (".json", ".ubj", ".txt", ".model", ".bst", ".lgb", ".xgb")


def names_a_model_file(model: object) -> bool:
    return isinstance(model, str | Path) and str(model).lower().endswith((*_SUFFIXES, *PICKLES))
