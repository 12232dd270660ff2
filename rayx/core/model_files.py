"""Which values of `--model` name a file."""

from pathlib import Path

PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
_SUFFIXES = (".json", ".ubj", ".txt", ".model", ".bst", ".lgb", ".xgb", ".cbm")
_TEXT_CONFIGS = ("config.json", "adapter_config.json")


def text_model_in(model: object) -> str | None:
    """The name in hf:NAME, or a folder that save_pretrained() wrote for a model or an adapter."""
    if isinstance(model, str) and model.startswith("hf:"):
        return model.removeprefix("hf:")
    if not isinstance(model, str | Path):
        return None
    folder = Path(model).expanduser()
    return str(folder) if any((folder / name).is_file() for name in _TEXT_CONFIGS) else None


def names_a_model_file(model: object) -> bool:
    """Whether `model` names a library's model file, or the folder of a text model."""
    suffix = isinstance(model, str | Path) and str(model).lower().endswith((*_SUFFIXES, *PICKLES))
    return not str(model).startswith("hf:") and bool(suffix or text_model_in(model))
