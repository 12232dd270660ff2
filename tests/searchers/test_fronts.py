"""Several objectives and constraints, on functions whose answers are known."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune

import rayx
from rayx.core.objectives import undominated
from rayx.searchers import CMAESSearcher

SPACE = {name: tune.uniform(0, 1) for name in "xyz"}


def zdt1(config):
    """Its front is f2 = 1 − √f1, at y = z = 0. Up to (1, 1) that dominates an area of 2/3."""
    g = 1 + 4.5 * (config["y"] + config["z"])
    return {"f1": config["x"], "f2": g * (1 - math.sqrt(config["x"] / g))}


def run(searcher, function, trials, first=0):
    results = []
    for name in map(str, range(first, first + trials)):
        config = searcher.suggest(name)
        results.append(config | function(config))
        searcher.on_trial_complete(name, results[-1])
    return pd.DataFrame(results)


def area(table):
    x, y = table.sort_values("f1")[["f1", "f2"]].clip(upper=1).to_numpy().T
    return np.diff(x, append=1) @ (1 - np.minimum.accumulate(y))


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=25))
def test_the_front_is_what_nothing_dominates(rows):
    wanted = {a for a in rows if not any(b != a and np.less_equal(b, a).all() for b in rows)}
    found = undominated(np.array(rows, float), range(len(rows)))
    assert [rows[at] for at in found] == sorted(wanted)


@pytest.mark.parametrize("trials", [50, 200])
def test_it_finds_a_known_front(trials):
    table = run(CMAESSearcher(SPACE, ["f1", "f2"], ["min", "min"], seed=0), zdt1, trials)
    assert area(table) > 2 / 3 - (0.04 if trials == 50 else 0.015)


def test_modes_may_differ():
    def flipped(config):
        return {"f1": config["x"], "gain": -zdt1(config)["f2"]}

    table = run(CMAESSearcher(SPACE, ["f1", "gain"], ["min", "max"], seed=1), flipped, 50)
    assert area(table.assign(f2=-table["gain"])) > 2 / 3 - 0.05


@pytest.mark.parametrize("constraint", ["sum >= 2.7", "rest<=0.3"])
def test_it_finds_the_optimum_on_a_constraint_that_few_configs_meet(constraint):
    """Half a percent of the cube is feasible. The least x² + y² + z² there is 3 · 0.9²."""

    def bowl(config):
        own = np.array(list(config.values()))
        return {"loss": own @ own, "sum": own.sum(), "rest": 3 - own.sum()}

    table = run(CMAESSearcher(SPACE, "loss", "min", constraints=[constraint], seed=0), bowl, 60)
    assert table.query("sum >= 2.7")["loss"].min() == pytest.approx(2.43, abs=0.06)


def test_failures_branches_and_a_restore_change_nothing(tmp_path):
    space = SPACE | {"kind": tune.choice([{"a": tune.randint(0, 3)}, "plain"])}

    def rough(config):
        return zdt1(config) | ({"f2": math.nan} if config["y"] > 0.6 else {})

    def searcher():
        return CMAESSearcher(space, ["f1", "f2"], ["min"] * 2, constraints="f1>0.2", seed=3)

    whole = searcher()
    run(whole, rough, 14)
    whole.save(tmp_path / "state.json")
    (restored := CMAESSearcher(space)).restore(tmp_path / "state.json")
    assert json.loads((tmp_path / "state.json").read_text())["constraints"] == ["f1 > 0.2"]
    assert run(restored, rough, 12, 14).equals(run(whole, rough, 12, 14))


def test_a_warm_start_runs_the_earlier_front_first():
    earlier = pd.DataFrame({"x": [0.1, 0.9, 0.5], "y": [0, 0, 0.9], "z": [0, 0, 0.9]})
    earlier = earlier.join(pd.DataFrame(map(zdt1, earlier.to_dict("records"))))
    searcher = CMAESSearcher(SPACE, ["f1", "f2"], ["min"] * 2, warm_start=earlier, seed=0)
    assert run(searcher, zdt1, 2)["x"].tolist() == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": ["f1", "f2"], "mode": "min"}, "a mode for each metric"),
        ({"metric": ["f1", "f1"], "mode": ["min", "max"]}, "named twice"),
        ({"metric": "f1", "mode": "min", "constraints": ["f2 < 20ms"]}, "without a unit"),
        ({"metric": ["f1", "f3"], "mode": ["min", "min"]}, "reports no 'f3'"),
        ({"metric": "f1", "mode": "min", "constraints": ["F2 <= 1"]}, "no 'F2'. Did you mean f2"),
        ({"metric": "loss", "mode": "min"}, "reports no 'loss'"),
    ],
)
def test_a_mistake_is_named_by_the_first_result(options, cause):
    with pytest.raises(rayx.InputError, match=cause):
        run(CMAESSearcher(SPACE, **options), zdt1, 1)


def test_in_a_tuner_whose_scheduler_goes_by_one_metric(ray_session, tmp_path):
    def train(config):
        for epoch in range(3):  # The second objective comes only at the end.
            last = {"x2": (config["x"] - 1) ** 2} if epoch == 2 else {}
            tune.report({"loss": config["x"] + 1 / (1 + epoch), "size": 1 - config["x"], **last})

    searcher = CMAESSearcher(None, ["loss", "size"], ["min"] * 2, constraints="x2<=0.5", seed=0)
    results = tune.Tuner(
        train,
        param_space=SPACE,
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            search_alg=searcher,
            scheduler=tune.schedulers.ASHAScheduler(max_t=3, reduction_factor=2),
            num_samples=10,
            max_concurrent_trials=2,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig("exp", str(tmp_path), verbose=0),
    ).fit()
    table = results.get_dataframe().query("x2 <= 0.5")
    found = rayx.analyze(
        tmp_path / "exp", metric="loss,size", mode="min,min", constraints="x2<=0.5"
    )
    assert [own["trial"] for own in found.front] == table.sort_values("loss")["trial_id"].tolist()
