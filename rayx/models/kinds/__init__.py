"""The kinds of model that `--model` may name."""

from collections.abc import Callable, Sequence
from typing import Any

from rayx.core.errors import InputError, nearest
from rayx.core.user_code import call, load_function, names_a_function
from rayx.models.architecture import Architecture, seeded
from rayx.models.builtin import BUILTIN
from rayx.models.kinds import files
from rayx.models.kinds.builtin import Builtin
from rayx.models.kinds.estimator import Estimator
from rayx.models.kinds.module import Builder, Module
from rayx.models.kinds.published import Published
from rayx.models.kinds.scores import Scores
from rayx.runs.manifest import ModelEntry

KINDS: list[Callable[[Any], Architecture | None]] = [
    files.model_in,
    Estimator.of,
    Module.of,
    Builder.of,
    Published.of,
    Builtin.of,
]
"""Each returns None for what is not of its kind."""


def model_of(given: Any, seed: int = 0, text: Sequence[str] | None = None) -> Architecture:
    """A function is called under `seed`. `text` names the columns that a text model takes."""
    model = given if isinstance(given, Architecture) else _opened(given, seed, text)
    if text and not (model.encoder and (model.encoder.tokens or model.encoder.takes_text)):
        raise InputError(
            "--text is for a transformers model, or a Pipeline that starts from a list of texts."
        )
    return model


def _opened(given: Any, seed: int, text: Sequence[str] | None) -> Architecture:
    if names_a_function(given):
        return _from_function(load_function(given), str(given).rpartition(":")[2], seed)
    if found := files.text_model(given, text) or _of_a_kind(given):
        return found
    if callable(given):
        return _from_function(given, getattr(given, "__name__", type(given).__name__), seed)
    raise InputError(
        f"There is no built-in model {str(given)!r}. {nearest(str(given), BUILTIN)} Other "
        "models are torchvision:NAME, timm:NAME, hf:NAME, file.py:function, or a file of "
        "XGBoost, LightGBM or CatBoost; weights go in --weights."
    )


def _of_a_kind(given: Any) -> Architecture | None:
    return next((found for kind in KINDS if (found := kind(given))), None)


def _from_function(function: Callable[..., Any], name: str, seed: int) -> Architecture:
    if builder := Builder.of(function):
        return builder
    with seeded(seed):
        made = call(function)
    return Estimator.of(made) or Module(made, name, function)


def model_in_manifest(entry: ModelEntry) -> Architecture:
    """A manifest may be a stranger's, so it can name a network, but no file or download."""
    family, name = entry.family, entry.name.removeprefix("timm/")
    if family == Scores.family:
        return Scores(entry.name)
    if family == "user":
        raise InputError(
            f"This run used your own model ({name}), and a run holds no code. Pass the "
            "function that builds it: load(build), or --model file.py:function."
        )
    plain = ":" not in name and "/" not in name
    found = Builtin.of(name) if family == "builtin" else plain and Published.of(f"{family}:{name}")
    if not found:
        raise InputError(f"Name this run's model yourself: load('{family}:{entry.name}').")
    return found
