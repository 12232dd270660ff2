"""What a sweep is to do: its YAML file or dict, validated."""

import math
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from rayx.commands.sweep.ranges import Ranges, parse_space
from rayx.core.errors import InputError, nearest
from rayx.core.user_code import names_a_function
from rayx.settings import Count, Seed, Settings, option
from rayx.tables.names import implied_mode
from rayx.tables.yaml_file import read_yaml

_MOST_TRIALS = 10**6
_FEWEST_TO_JUDGE = 10


class _Keys(Settings):
    @classmethod
    def spelling(cls, name: str) -> str:
        return f"The sweep's {name}"


class Coarse(_Keys):
    trials: int = option(12, "Trials of each contender in a round.", ge=6, le=_MOST_TRIALS)
    rounds: Count = option(3, "The most times that the ranges are tried and widened.")
    metric: str | None = option(None, "Default: the sweep's, on val where that is on test.")
    mode: Literal["min", "max"] | None = option(None, "Of that metric, if its name does not tell.")


class Spec(_Keys):
    contenders: dict[str, Any]
    metric: str
    mode: Literal["min", "max"]
    model: Any = None
    data: Any = None
    train: dict[str, Any] = option(
        {}, "Further settings of `rayx train`, for the built-in trainable."
    )
    trainable: Any = None
    config: dict[str, Any] = option({}, "Hyperparameters that all contenders share.")
    k: Count = 22
    r: Count = 5
    compare: list[tuple[str, str]] = option([], "Default: every pair.")
    rule: Any = "mean"
    kappa: Count = 11
    delta: float = option(0.2, "The vote needs a share of 1 − δ.", gt=0, lt=0.5)
    seed: Seed = 0
    error_rate: float = option(0.05, "Of the conclusion.", ge=0.005, le=0.5)
    until_settled: bool = False
    keep_weights: bool = False
    coarse: Coarse | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.trainable is None) == (self.model is None) or (self.model is None) != (
            self.data is None
        ):
            raise ValueError("A sweep needs either `model` and `data`, or your own `trainable`.")
        if len(self.contenders) < 2:
            raise ValueError("A sweep needs two contenders or more.")
        for name in (name for pair in self.compare for name in pair if name not in self.contenders):
            raise ValueError(
                f"compare names {name!r}, which is no contender. {nearest(name, self.contenders)}"
            )
        if any(a == b for a, b in self.compare):
            raise ValueError("compare sets a contender against itself.")
        if not self.kappa <= self.k * self.r <= _MOST_TRIALS:
            raise ValueError(
                f"k·r is {self.k * self.r}, but must be from kappa = {self.kappa} to "
                f"{_MOST_TRIALS:,}."
            )
        return self

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return self.compare or list(combinations(self.contenders, 2))

    def looks(self, trials: int) -> list[int]:
        """After how many trials of each contender the comparisons are judged."""
        early = [math.ceil(trials / part) for part in (8, 4, 2) if self.until_settled]
        return [*(size for size in early if size >= max(_FEWEST_TO_JUDGE, self.kappa)), trials]

    def coarse_goal(self) -> tuple[str, str]:
        """What the coarse stage optimises. The built-in trainable's test data plays no part."""
        coarse = self.coarse or Coarse()
        if coarse.metric in (None, self.metric):
            on_val = self.metric if self.trainable else self.metric.replace("test_", "val_")
            return coarse.metric or on_val, coarse.mode or self.mode
        mode = coarse.mode or implied_mode(str(coarse.metric))
        if mode is None:
            raise InputError(f"Is lower or higher {coarse.metric} better? Give coarse a mode too.")
        return str(coarse.metric), mode

    def spaces(self) -> dict[str, Ranges]:
        shared, spaces = parse_space(self.config, "config"), {}
        for name, own in self.contenders.items():
            if not isinstance(own, Mapping | None):
                raise InputError(
                    f"The contender {name} must hold hyperparameters, such as `lr: 0.1`."
                )
            spaces[name] = shared | parse_space(own or {}, name)
            for key in spaces[name].keys() & {"seed", "contender"}:
                raise InputError(
                    f"{name} sets {key!r}, which the sweep itself gives to each trial."
                )
        return spaces


def read_spec(source: str | Path | Mapping[str, Any], seed: int | None) -> Spec:
    given = source if isinstance(source, Mapping) else read_yaml(Path(source).expanduser())
    keys = {str(key).strip().lower(): value for key, value in given.items() if value is not None}
    if not isinstance(source, Mapping):
        beside = Path(source).expanduser().parent
        keys |= {
            k: _beside(keys[k], beside) for k in ("model", "data", "trainable", "rule") if k in keys
        }
    if isinstance(keys.get("contenders"), Mapping):
        keys["contenders"] = {str(name): space for name, space in keys["contenders"].items()}
    if isinstance(compare := keys.get("compare"), list | tuple) and compare:
        pairs = compare if isinstance(compare[0], list | tuple) else [compare]
        keys["compare"] = [list(map(str, p)) if isinstance(p, list | tuple) else p for p in pairs]
    if isinstance(keys.get("mode"), str):
        keys["mode"] = keys["mode"].lower()
    coarse = keys.pop("coarse", False)
    if not isinstance(coarse, bool | Mapping):
        raise InputError(
            f"The sweep's coarse must be true, false, or hold trials and rounds; not {coarse!r}."
        )
    if coarse is not False:
        keys["coarse"] = Coarse.parse(
            **({} if coarse is True else {str(k).lower(): v for k, v in coarse.items()})
        )
    spec = Spec.parse(**{"kappa": 1, **keys, **({} if seed is None else {"seed": seed})})
    spec.coarse_goal()
    return spec if "kappa" in keys else spec.model_copy(update={"kappa": min(11, spec.k * spec.r)})


def _beside(value: Any, folder: Path) -> Any:
    """A path in a file is taken from that file's folder, if it is there."""
    if not isinstance(value, str):
        return value
    file = value.rpartition(":")[0] if names_a_function(value) else value
    return (
        str(folder / value) if ("." in file or "/" in file) and (folder / file).exists() else value
    )
