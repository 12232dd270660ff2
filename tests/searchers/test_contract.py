"""What every searcher must do. A new one needs a line in `SEARCHERS`, or the first test fails."""

import json
import pkgutil
import zlib
from importlib import import_module
from itertools import count

import numpy as np
import pytest
from ray import tune
from ray.tune.search import Searcher

import rayx.searchers
from rayx.nas.training import Training
from rayx.searchers import (
    CMAESSearcher,
    EnsembleSearcher,
    LatentSearcher,
    PlainCMAESSearcher,
    Rounds,
)
from rayx.searchers.coverage import CoverageSearcher
from rayx.searchers.generational import GenerationalSearcher
from rayx.searchers.grid import GridSearcher
from rayx.searchers.listed import ListSearcher
from rayx.searchers.state import JsonSearcher
from simulation import LABELS, SPACE, outputs

SPACE_OF_CMA = {"x": tune.uniform(-3, 3), "n": tune.randint(0, 9), "c": tune.choice("ab")}
VARIANT = {"sigma": 0.2, "islands": 1, "budget": 24, "epsilon": 0.05, "lambda_": 0.5}


class World:
    """Evaluates configs. What it tells of a candidate, it tells once."""

    def __init__(self):
        self.flips, self.outputs = {}, {}

    def evaluate(self, config):
        if "candidates" in config:
            return {"scores": list(map(self.evaluate, config["candidates"]))}
        random = np.random.default_rng(zlib.crc32(json.dumps(config, sort_keys=True).encode()))
        if "place" in config:
            flips = np.packbits(random.random(200) < 0.02)
            self.flips[6 * config["generation"] + config["place"]] = flips, random.uniform(0.3, 3)
        if "cell" in config:
            self.outputs[config["number"]] = outputs(Training.of(config))
        return dict.fromkeys(
            ("loss", "val_loss", "log_fitness", "train_disagreement"), random.random()
        )


SEARCHERS = {
    CMAESSearcher: lambda _: CMAESSearcher(SPACE_OF_CMA, "loss", "min", seed=3),
    PlainCMAESSearcher: lambda _: PlainCMAESSearcher(SPACE_OF_CMA, "loss", "min", seed=3),
    LatentSearcher: lambda _: LatentSearcher(dim=3, sigma=0.2, budget=28, islands=2),
    GridSearcher: lambda _: GridSearcher([VARIANT | {"dim": 2}, VARIANT | {"dim": 3}]),
    CoverageSearcher: lambda world: CoverageSearcher(
        200, lambda n: world.flips.pop(n, None), dim=2, budget=60
    ),
    ListSearcher: lambda _: ListSearcher([{"x": n} for n in range(30)], "loss", "min"),
    Rounds: lambda _: Rounds(LatentSearcher(dim=2, sigma=0.2, budget=180)),
    EnsembleSearcher: lambda world: EnsembleSearcher(
        SPACE, LABELS, world.outputs.__getitem__, method="nes-re", budget=24
    ),
}
every_searcher = pytest.mark.parametrize("kind", SEARCHERS, ids=lambda kind: kind.__name__)
IDS = map(str, count())


def drive(searcher, world, most=60, at_once=1):
    """The configs in the order suggested. The latest trial always ends first."""
    configs, running = [], []
    while True:
        trial = next(IDS)
        config = searcher.suggest(trial) if len(configs) < most and len(running) < at_once else None
        if isinstance(config, dict):
            configs.append(config)
            running.append((trial, config))
        elif running:
            trial, config = running.pop()
            searcher.on_trial_complete(trial, world.evaluate(config))
        else:
            assert config == Searcher.FINISHED or len(configs) == most, "it waits for nothing"
            return configs


def test_every_searcher_is_among_these():
    for module in pkgutil.iter_modules(rayx.searchers.__path__):
        import_module(f"rayx.searchers.{module.name}")
    kinds = JsonSearcher.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    own = {k for k in kinds if k.__module__.startswith("rayx.searchers")} - {GenerationalSearcher}
    assert own == SEARCHERS.keys()


@every_searcher
@pytest.mark.parametrize("stop", [0, 5, 12, 19])
def test_a_restored_searcher_suggests_what_the_first_would_have(kind, stop, tmp_path):
    whole = drive(SEARCHERS[kind](world := World()), world)
    first = SEARCHERS[kind](world := World())
    begun = drive(first, world, stop)
    first.save(tmp_path / "state.json")
    second = SEARCHERS[kind](world)
    second.restore(tmp_path / "state.json")
    assert json.dumps(second.get_state()) == json.dumps(first.get_state())
    assert begun + drive(second, world, 60 - stop) == whole and len(whole) >= 24


@every_searcher
def test_a_saved_state_does_not_change_as_the_search_goes_on(kind):
    searcher = SEARCHERS[kind](world := World())
    drive(searcher, world, 8)
    state = searcher.get_state()
    text = json.dumps(state)
    drive(searcher, world, 8)
    assert json.dumps(state) == text != json.dumps(searcher.get_state())


@pytest.mark.parametrize("kind", [kind for kind in SEARCHERS if kind is not CMAESSearcher])
def test_the_order_in_which_trials_end_plays_no_part(kind):
    """But for the one that never waits, and so learns from whatever has ended."""
    alone, together = (drive(SEARCHERS[kind](world := World()), world, at_once=n) for n in (1, 4))
    assert sorted(map(str, alone)) == sorted(map(str, together))


@every_searcher
def test_failed_repeated_and_unknown_trials_do_not_stop_it(kind):
    searcher = SEARCHERS[kind](world := World())
    searcher.on_trial_complete("never suggested", {"loss": 1})
    assert isinstance(searcher.suggest("fails"), dict)
    for _ in range(2):
        searcher.on_trial_complete("fails", None, error=True)
    assert len(drive(searcher, world, 20)) == 20
