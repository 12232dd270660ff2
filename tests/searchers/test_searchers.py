import json
import math
from collections import Counter
from itertools import count

import numpy as np
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from rayx import InputError
from rayx.core.feedback import collect_notices
from rayx.searchers import CMAESSearcher, LatentSearcher, PlainCMAESSearcher, Rounds
from rayx.searchers.space import Axis

IDS = map(str, count())
SPACE = {
    "x": tune.uniform(-5, 5),
    "optimizer": {"lr": tune.loguniform(1e-6, 1), "kind": tune.choice(["a", "b"]), "fixed": 7},
    "layers": tune.randint(1, 9),
    "rate": tune.quniform(0, 1, 0.05),
}


def loss(config):
    lr = math.log10(config["optimizer"]["lr"])
    return (
        (config["x"] - 1) ** 2
        + (lr + 3) ** 2
        + (config["layers"] - 6) ** 2
        + (config["rate"] - 0.3) ** 2
    )


def generation(searcher):
    suggested = {}
    while isinstance(config := searcher.suggest(trial := next(IDS)), dict):
        suggested[trial] = config
    return suggested


def drive(searcher, score, generations, order=list):
    seen = []
    for _ in range(generations):
        suggested = generation(searcher)
        seen += suggested.values()
        for trial in order(suggested):
            searcher.on_trial_complete(trial, {searcher.metric: score(suggested[trial])})
    return seen


def closeness(config):
    return -float(np.sum((np.array(config["z"]) - 0.5) ** 2))


@pytest.mark.parametrize(
    ("settings", "population", "evaluations"),
    [
        ({"dim": 2}, 6, 162),
        ({"dim": 8}, 10, 640),
        ({"dim": 64}, 16, 5120),
        ({"dim": 8, "islands": 3}, 30, 1920),
    ],
)
def test_the_papers_population_and_budget(settings, population, evaluations):
    searcher = LatentSearcher(sigma=0.2, **settings)
    assert (len(generation(searcher)), searcher.evaluations) == (population, evaluations)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_latent_search_climbs_and_then_finishes(covariance):
    searcher = LatentSearcher(dim=8, sigma=0.2, covariance=covariance)
    seen = drive(searcher, closeness, 70)
    assert len(seen) == 640
    assert closeness(seen[-1]) > -1e-3
    assert searcher.suggest("more") == Searcher.FINISHED


@pytest.mark.parametrize(
    ("start", "mean", "spread"), [("zeros", 0, 0), ("ones", 1, 0), ("gaussian", 0, 1)]
)
def test_starts(start, mean, spread):
    z = LatentSearcher(dim=300, sigma=1e-3, start=start).suggest("a")["z"]
    assert (np.mean(z), np.std(z)) == pytest.approx((mean, spread), abs=0.15)


def test_results_depend_on_the_seed_alone():
    def run(order=list, **settings):
        np.random.seed(int(next(IDS)))
        before = np.random.get_state()[1].copy()
        seen = drive(LatentSearcher(dim=4, sigma=0.2, **settings), closeness, 4, order)
        assert np.array_equal(before, np.random.get_state()[1])
        return [config["z"] for config in seen if config["island"] == 0]

    assert run() == run(order=reversed) == run(islands=3) != run(seed=1)


def test_failed_and_nan_candidates_rank_last():
    def second_generation(report_bad):
        searcher = LatentSearcher(dim=4, sigma=0.2)
        for index, (trial, config) in enumerate(generation(searcher).items()):
            if index < 3:
                report_bad(searcher, trial, index)
            else:
                searcher.on_trial_complete(trial, {"log_fitness": closeness(config)})
        return list(generation(searcher).values())

    worst = second_generation(lambda s, t, i: s.on_trial_complete(t, {"log_fitness": -1e9 - i}))
    assert len(worst) == 8
    assert worst == second_generation(
        lambda s, t, _: s.on_trial_complete(t, {"log_fitness": math.nan})
    )
    assert worst == second_generation(lambda s, t, _: s.on_trial_complete(t, None, error=True))
    assert worst == second_generation(lambda s, t, _: s.on_trial_complete(t, {"other": 1}))


@pytest.mark.parametrize(
    ("make", "score"),
    [
        (lambda seed: LatentSearcher(dim=4, sigma=0.2, islands=2, seed=seed), closeness),
        (lambda seed: PlainCMAESSearcher(SPACE, "loss", "min", [{"x": 2}], seed=seed), loss),
    ],
)
def test_a_restored_searcher_goes_on_exactly(tmp_path, make, score):
    original, restored = make(0), make(1)
    drive(original, score, 3)
    live = generation(original)
    first = next(iter(live))
    original.on_trial_complete(first, {original.metric: score(live[first])})
    original.save(tmp_path / "state")
    json.loads((tmp_path / "state").read_text())
    restored.restore(tmp_path / "state")
    for searcher in (original, restored):
        searcher.on_trial_complete("never issued", {searcher.metric: 0})
        for trial, config in live.items():
            searcher.on_trial_complete(trial, {searcher.metric: score(config)})
    assert drive(original, score, 3) == drive(restored, score, 3)


def test_trials_lost_in_a_restore_do_not_hang_the_generation():
    original, restored = LatentSearcher(dim=4, sigma=0.2), LatentSearcher(dim=4, sigma=0.2)
    generation(original)
    restored.set_state(original.get_state())
    assert drive(restored, closeness, 9)[-1]["generation"] == 1


def test_a_mixed_nested_space_is_optimised():
    with collect_notices() as notices:
        searcher = PlainCMAESSearcher(SPACE, "loss", "min", seed=0)
    assert "optimizer/kind will be sampled independently" in notices[0]
    seen = drive(searcher, loss, 50)
    best = min(seen, key=loss)
    assert loss(best) < 0.01
    assert {type(config["layers"]) for config in seen} == {int}
    assert {config["rate"] for config in seen} <= {step / 20 for step in range(21)}
    assert {config["optimizer"]["kind"] for config in seen} == {"a", "b"}
    assert best["optimizer"]["fixed"] == 7


@pytest.mark.parametrize(
    "domain",
    [
        tune.randint(2, 6),
        tune.qrandint(0, 10, 5),
        tune.lograndint(1, 9),
        tune.qlograndint(2, 8, 2),
        tune.qloguniform(0.1, 0.5, 0.1),
    ],
)
def test_an_axis_reaches_exactly_the_values_that_tune_samples(domain):
    axis = Axis.of(("x",), domain)
    reached = Counter(round(axis.decode(unit), 9) for unit in np.linspace(0, 1, 500))
    assert set(reached) == {round(float(v), 9) for v in domain.sample(size=2000, random_state=0)}


def test_given_points_run_first_and_one_dimension_is_enough():
    searcher = PlainCMAESSearcher(
        {"x": tune.uniform(0, 100)}, "score", "max", [{"x": 10}, {"x": 90}], sigma=0.01, seed=0
    )
    seen = drive(searcher, lambda config: config["x"], 2)
    assert [config["x"] for config in seen[:2]] == [10, 90]
    assert all(85 < config["x"] < 95 for config in seen[2:])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"x": tune.grid_search([1, 2])}, "grid_search"),
        ({"x": tune.sample_from(lambda _: 1)}, "sample_from"),
        ({**SPACE, "head": tune.choice([{"w": tune.grid_search([1])}])}, "head/w is a grid_search"),
        ({**SPACE, "head": tune.choice([[tune.sample_from(len)]])}, "head/0 is a sample_from"),
        ({"x": 1}, "no range and no choice"),
    ],
)
def test_spaces_that_cma_es_cannot_search(space, message):
    with pytest.raises(InputError, match=message):
        CMAESSearcher(space)


BRANCHES = {
    "x": tune.uniform(-5, 5),
    "depth": tune.randint(1, 9),
    "epochs": 10,
    "act": tune.choice(["relu", "tanh"]),
    "opt": tune.choice([{"name": "sgd", "mom": tune.uniform(0, 1)}, {"name": "adam"}]),
}


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"X": 1}, "Did you mean x"),
        ({"z": 1}, r"Choose from x, depth, epochs, act, opt\.$"),
        ({"x": 99}, "outside -5 to 5"),
        ({"x": "1e-3"}, "no number"),
        ({"depth": None}, "no number"),
        ({"depth": 2.5}, "no whole number"),
        ({"epochs": 50}, "the space has 10"),
        ({"act": "rleu"}, "none of the choices"),
        ({"opt": {"name": "sgd", "mom": 2}}, "none of the choices"),
    ],
)
def test_a_wrong_point_is_refused(point, message):
    with pytest.raises(InputError, match=message):
        CMAESSearcher(BRANCHES, points_to_evaluate=[point])


@pytest.mark.parametrize("branch", [{"opt": {"name": "sgd"}}, {"opt/name": "sgd"}])
def test_a_point_is_kept_and_its_branch_filled_in(branch):
    point = {"x": 0.5, "depth": 3, "epochs": 10, "act": "tanh"}
    config = CMAESSearcher(BRANCHES, "loss", "min", [point | branch], seed=0).suggest("t")
    assert {key: config[key] for key in point} == point
    assert config["opt"]["name"] == "sgd" and 0 <= config["opt"]["mom"] <= 1


def test_rounds_hold_a_generation_and_restore():
    def make():
        return Rounds(LatentSearcher(dim=2, sigma=0.2), budget=15)

    rounds, sizes = make(), []
    while isinstance(config := rounds.suggest("trial"), dict):
        assert rounds.suggest("another") is None
        state, rounds = json.loads(json.dumps(rounds.get_state())), make()
        rounds.set_state(state)
        rounds.on_trial_complete(
            "trial", {"scores": [{"log_fitness": closeness(c)} for c in config["candidates"]]}
        )
        sizes.append(len(config["candidates"]))
    assert sizes == [6, 6, 3]


def test_anyones_trainable_under_asha_with_failures(ray_session, tmp_path):
    def trainable(config):
        for step in range(1, 5):
            tune.report(
                {"loss": math.nan if config["x"] < -3 else (config["x"] - 1) ** 2 + 1 / step}
            )
        if config["x"] > 4:
            raise RuntimeError("diverged")

    results = tune.Tuner(
        trainable,
        param_space={"x": tune.uniform(-5, 5), "unused": tune.loguniform(1, 10)},
        tune_config=tune.TuneConfig(
            search_alg=CMAESSearcher(seed=0, points_to_evaluate=[{"x": 4.5}, {"x": -4}, {"x": -2}]),
            scheduler=ASHAScheduler(max_t=9, grace_period=1),
            metric="loss",
            mode="min",
            num_samples=24,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert (len(results), results.num_errors >= 1) == (24, True)
    assert min(result.metrics["training_iteration"] for result in results) == 1
    assert results.get_best_result().config["x"] == pytest.approx(1, abs=0.3)
