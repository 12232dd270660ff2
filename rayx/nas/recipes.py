"""How proxies and members are trained: the presets, fitted to the data."""

import math
from dataclasses import dataclass
from typing import Any

from rayx.models.training import small_data_decay
from rayx.settings import RecipeSettings


@dataclass(frozen=True)
class Recipe:
    width: int
    depth: int
    stride: int
    epochs: int
    samples: int
    augment: str
    optimizer: str
    lr: float
    batch_size: int
    weight_decay: float
    early_stop: str = "never"


@dataclass(frozen=True)
class _Stage:
    width: int
    depth: int
    most_epochs: int
    images: float = math.inf
    """How many it sees in all, which is what sets its time."""


# A DARTS cell costs about eight times a NAS-Bench-201 cell of its width on a CPU.
_STAGES = {
    ("quick", "nb201"): (_Stage(8, 1, 10, 24_000), _Stage(16, 1, 30, 432_000)),
    ("quick", "darts"): (_Stage(8, 1, 3, 4_000), _Stage(8, 1, 20, 110_000)),
    ("quick", "mlp"): (_Stage(32, 1, 60, 100_000), _Stage(32, 1, 400, 600_000)),
    ("paper", "mlp"): (_Stage(64, 1, 100), _Stage(64, 1, 400)),
    ("paper", "nb201"): (_Stage(16, 5, 12), _Stage(16, 5, 200)),
    ("paper", "darts"): (_Stage(16, 2, 50), _Stage(36, 6, 600)),
}
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "quick": {"optimizer": "adam", "lr": 1e-2, "batch_size": 64, "weight_decay": 1e-5},
    "paper": {"optimizer": "heavy-ball", "lr": 0.025, "batch_size": 96, "weight_decay": 3e-4},
}
_LARGEST_SIDE = {"quick": 16, "paper": 32}
VAL_SAMPLES = {"quick": 3000, "paper": 10_000}


def recipes(
    settings: RecipeSettings, space: str, shape: Any, samples: int
) -> tuple[Recipe, Recipe]:
    """The recipes for proxies and for members, on `samples` samples of `shape`."""
    preset = settings.preset
    side = max(shape[1:]) if isinstance(shape, tuple) and len(shape) == 3 else 1
    given = settings.model_dump(include={"lr", "batch_size"}, exclude_none=True)
    shared = _OPTIMIZERS[preset] | given
    if space == "mlp":
        shared |= {"optimizer": "adam", "lr": settings.lr or 3e-3, "early_stop": "always"}
        shared["weight_decay"] = small_data_decay(samples)
    shared["stride"] = settings.stride or math.ceil(side / _LARGEST_SIDE[preset])

    def recipe(name: str, stage: _Stage, used: int, augment: str) -> Recipe:
        epochs = max(1, round(min(stage.most_epochs, stage.images / used)))
        own: dict[str, Any] = {"width": stage.width, "depth": stage.depth, "epochs": epochs}
        own = {key: getattr(settings, f"{name}_{key}") or value for key, value in own.items()}
        return Recipe(**own, samples=used, augment=augment, **shared)

    proxy, final = _STAGES.get((preset, space), _STAGES[preset, "nb201"])
    used = int(min(samples, settings.proxy_samples or proxy.images))
    augment = settings.augment or ("full" if preset == "paper" and space != "mlp" else "none")
    return recipe("proxy", proxy, used, "none"), recipe("final", final, samples, augment)
