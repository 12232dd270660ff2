"""Which values of `--model` name a file."""

from pathlib import Path

PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
_SUFFIXES = (".json", ".ubj", ".txt", ".model", ".bst", ".lgb", ".xgb")


def text_model_in(model: object) -> str | None:
    """The name in hf:NAME, or a folder that save_pretrained() wrote."""
    if isinstance(model, str) and model.startswith("hf:"):
        return model.removeprefix("hf:")
    saved = isinstance(model, str | Path) and (Path(model).expanduser() / "config.json").is_file()
    return str(Path(str(model)).expanduser()) if saved else None


def names_a_model_file(model: object) -> bool:
    """Or a folder."""
    suffix = isinstance(model, str | Path) and str(model).lower().endswith((*_SUFFIXES, *PICKLES))
    return not str(model).startswith("hf:") and bool(suffix or text_model_in(model))
