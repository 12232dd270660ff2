import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import cloudpickle, tune
from scipy.optimize import check_grad
from scipy.stats import rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from rayx import InputError
from rayx.core.objectives import Objectives
from rayx.searchers import CMAESSearcher, PlainCMAESSearcher
from rayx.searchers.curves import Curve, defeats
from rayx.searchers.gaussian_process import GaussianProcess
from rayx.searchers.seeded import SeededSearcher
from rayx.settings.pool import TuningSettings

CUBE = {name: tune.uniform(-5, 5) for name in "abcd"}


def bowl(config):
    return sum((value - 2) ** 2 for value in config.values())


def search(searcher, loss, trials, first=0):
    configs = []
    for name in map(str, range(first, first + trials)):
        configs.append(searcher.suggest(name))
        searcher.on_trial_complete(name, {"loss": loss(configs[-1])})
    return configs


def test_the_surrogate_is_scikit_learns_gaussian_process():
    random = np.random.default_rng(0)
    x, y, at = random.normal(size=(20, 3)), random.normal(size=20), random.normal(size=(5, 3))
    own = GaussianProcess(np.array([0, 1, 1]), np.log([1, 2, 1.5, 0.1]))
    kernel = 1.5 * Matern([1, 2, 2], nu=2.5)
    theirs = GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None).fit(x, y)
    assert np.allclose(own.predict(x, y, at), theirs.predict(at, return_std=True))
    value, slope = (lambda p, part=part: own._surprise(p, x, y)[part] for part in (0, 1))
    assert check_grad(value, slope, own.parameters) < 1e-4


@given(st.lists(st.integers(0, 5), min_size=1, max_size=9))
def test_trials_that_ran_to_their_end_are_plainly_ranked(costs):
    shares = defeats([Curve([1], [cost]) for cost in costs])
    assert shares == pytest.approx((rankdata(costs) - 0.5) / len(costs))


def test_a_stopped_trial_is_compared_where_it_was_stopped():
    long, stopped, failed = Curve([1, 9], [0.9, 0.1]), Curve([1], [0.5], stopped=True), Curve()
    assert np.argsort(defeats([long, stopped, failed])).tolist() == [1, 0, 2]


def test_screening_is_ahead_of_plain_cma_es():
    def typical(kind):
        runs = (search(kind(CUBE, "loss", "min", seed=seed), bowl, 40) for seed in range(5))
        return np.median([min(map(bowl, configs)) for configs in runs])

    assert typical(CMAESSearcher) < typical(PlainCMAESSearcher) / 2


def test_choices_branches_and_integers_are_adapted():
    space = {
        "layers": tune.randint(1, 9),
        "act": tune.choice("abcd"),
        "opt": tune.choice([{"name": "adam"}, {"name": "sgd", "lr": tune.loguniform(1e-4, 1)}]),
    }

    def loss(config):
        step = abs(math.log10(config["opt"].get("lr", 1e-4)) + 1)
        return abs(config["layers"] - 6) + 2 * (config["act"] != "c") + step

    configs = search(CMAESSearcher(space, "loss", "min", seed=0), loss, 80)
    assert min(map(loss, configs)) < 0.05
    assert sum(config["act"] == "c" for config in configs[-20:]) > 12
    assert all(("lr" in c["opt"]) == (c["opt"]["name"] == "sgd") for c in configs)


def test_no_config_is_repeated_while_new_ones_are_left():
    space = {"a": tune.choice(range(4)), "b": tune.randint(0, 4)}
    configs = search(CMAESSearcher(space, "loss", "min", seed=0), bowl, 20)
    assert len({tuple(config.values()) for config in configs[:16]}) == 16


def test_it_never_waits_and_spreads_what_runs_at_once():
    searcher = CMAESSearcher(CUBE, "loss", "min", seed=0)
    search(searcher, bowl, 12)
    assert len({searcher.suggest(f"open {n}")["a"] for n in range(40)}) > 30


def test_it_restarts_when_it_stalls():
    searcher = CMAESSearcher({"a": tune.uniform(-5, 5)}, "loss", "min", seed=0)
    search(searcher, lambda config: round(bowl(config)), 190)
    assert searcher.at_once == 12


def test_a_warm_start_begins_at_the_best_trial_of_a_log(tmp_path):
    log = pd.DataFrame(np.random.default_rng(0).uniform(-5, 5, (200, 4)), columns=list("abcd"))
    log["loss"] = [bowl(row) for row in log.to_dict("records")]
    log.to_csv(file := tmp_path / "log.csv", index=False)
    warm = search(CMAESSearcher(CUBE, "loss", "min", seed=0, warm_start=file), bowl, 10)
    cold = search(CMAESSearcher(CUBE, "loss", "min", seed=0), bowl, 10)
    assert bowl(warm[0]) == pytest.approx(log["loss"].min())
    assert np.median(list(map(bowl, warm))) < np.median(list(map(bowl, cold))) / 2
    with pytest.raises(InputError, match="none of the hyperparameters"):
        CMAESSearcher({"x": tune.uniform(0, 1)}, "loss", "min", warm_start=file).suggest("t")


@pytest.mark.parametrize("seed", range(4))
def test_a_warm_start_keeps_none_and_the_end_of_a_quantised_range(seed):
    space = {"norm": tune.choice([None, "batch", "layer"]), "x": tune.quniform(0.3, 0.9, 0.1)}
    log = pd.DataFrame({"norm": [None, "batch", "layer"], "x": [0.3, 0.5, 0.9], "loss": [1, 2, 3]})
    best = {"norm": None, "x": 0.3}
    assert CMAESSearcher(space, "loss", "min", seed=seed, warm_start=log).suggest("t") == best
    assert CMAESSearcher(space, "loss", "min", [best]).suggest("t") == best


def test_a_state_is_not_restored_with_other_options():
    first, second = (
        CMAESSearcher({"a": tune.choice(list(o))}, "loss", "min") for o in ("ab", "bz")
    )
    first.suggest("t")
    second.set_state(first.get_state())
    with pytest.raises(InputError, match="another search space"):
        second.suggest("u")


def test_a_search_that_goes_on_gives_the_other_seeds_the_very_same_config():
    def space():  # Its functions are new objects each time, as in another process.
        steps = tune.choice([lambda: 1, lambda: 2])
        return {"f": steps, "w": [tune.randint(1, 9)] * 2, "betas": (0.9, 0.99), "clip": None}

    given = Objectives.of("loss", "min"), TuningSettings.parse(seeds=2)
    first = SeededSearcher(space(), *given, [0, 1], {})
    config = first.suggest("t")
    later = SeededSearcher(space(), *given, [1, 2], {0: first.extra_columns("t") | {"loss": 1.0}})
    again = later.suggest("u")
    assert again.pop("f")() == config.pop("f")() and again == config | {"seed": 1}
    assert later.suggest("v")["seed"] == 0


def test_what_plain_cma_es_saved_goes_on_as_plain_cma_es(tmp_path):
    old = PlainCMAESSearcher(CUBE, "loss", "min", seed=4)
    search(old, bowl, 19)
    old.save(tmp_path / "state")
    restored, unpickled = CMAESSearcher(CUBE), CMAESSearcher.__new__(CMAESSearcher)
    restored.restore(tmp_path / "state")
    unpickled.__setstate__(cloudpickle.loads(cloudpickle.dumps(vars(old))))
    expected = search(old, bowl, 20, 19)
    assert search(restored, bowl, 20, 19) == search(unpickled, bowl, 20, 19) == expected


def test_a_state_is_not_restored_into_another_space():
    first = CMAESSearcher(CUBE, "loss", "min", seed=0)
    search(first, bowl, 3)
    other = CMAESSearcher(CUBE | {"a": tune.uniform(0, 1)})
    other.set_state(json.loads(json.dumps(first.get_state())))
    with pytest.raises(InputError, match="another search space"):
        other.suggest("t")
