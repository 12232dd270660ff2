import math
from pathlib import Path

import numpy as np
import pytest
from ray import tune

import rayx
from rayx import InputError
from rayx.commands.sweep.ranges import described, draw, parse_space
from rayx.commands.sweep.spec import read_spec

EXAMPLE = Path(__file__).parents[2] / "examples" / "optimizers.yaml"
TEXT = EXAMPLE.read_text()


def bowl(config):
    """Best at lr = 0.1, which lies outside the range that 'narrow' starts with."""
    if config["opt"]["lr"] > 0.6 and config["contender"] == "wide":
        raise RuntimeError("too hot")
    noise = np.random.default_rng(config["seed"]).normal(0, 0.01)
    tune.report({"error": (math.log10(config["opt"]["lr"]) + 1) ** 2 + config["offset"] + noise})


@pytest.mark.slow
def test_a_users_trainable_with_a_coarse_stage(ray_session, tmp_path):
    spec = {
        "trainable": bowl,
        "metric": "error",
        "mode": "min",
        "k": 4,
        "r": 3,
        "coarse": {"trials": 8, "rounds": 3},
        "contenders": {
            "narrow": {"offset": 0, "opt": {"lr": tune.loguniform(1e-3, 1e-2)}},
            "wide": {"offset": 9, "opt": {"lr": {"loguniform": [1e-2, 1], "limits": [1e-2, 1]}}},
        },
    }
    summary = rayx.sweep(spec, tmp_path)
    assert summary.ranges["narrow"]["opt/lr"] == {"loguniform": [1e-3, 1]}
    (found,) = summary.defenses
    assert (found.verdict, found.split["k"], found.split["r"], found.paired) == (
        "better",
        4,
        3,
        True,
    )
    trials = rayx.read_trials(tmp_path)
    seeds = trials.groupby("contender")["config/seed"].apply(list)
    assert seeds["narrow"] == seeds["wide"]
    assert (len(trials), len(set(seeds["wide"]))) == (24, 12)
    hot = (trials["contender"] == "wide") & (trials["config/opt/lr"] > 0.6)
    assert (trials["status"] == "failed").tolist() == hot.tolist()
    everything = rayx.open_run(tmp_path).trials
    assert set(everything["failure"].dropna()) == {"RuntimeError: too hot"}
    assert rayx.defend(tmp_path, compare=("narrow", "wide")).share == found.share
    assert rayx.analyze(tmp_path).defenses[0].share == found.share


@pytest.mark.slow
def test_the_built_in_trainable_is_rayx_train_and_its_trials_form_an_ensemble(
    ray_session, tmp_path
):
    spec = {
        "model": "mlp",
        "data": "digits",
        "metric": "test_loss",
        "mode": "min",
        "k": 1,
        "r": 3,
        "config": {"epochs": 2},
        "contenders": {
            "adam": {"lr": {"loguniform": [0.01, 0.02]}},
            "wild": {"optimizer": "sgd", "lr": 1e9},
        },
    }
    summary = rayx.sweep(spec, tmp_path / "sweep")
    assert summary.defenses[0].failed == [0, 3]
    first = rayx.read_trials(tmp_path / "sweep").iloc[0]
    alone = rayx.train(
        "mlp",
        "digits",
        tmp_path / "alone",
        epochs=2,
        lr=first["config/lr"],
        seed=int(first["config/seed"]),
    )
    assert first["test_loss"] == pytest.approx(alone.test_loss, rel=1e-2)
    found = rayx.analyze(tmp_path / "sweep", report=tmp_path / "report.html")
    losses = rayx.read_trials(tmp_path / "sweep")["test_loss"]
    assert found.ensemble.test["mean_member"]["nll"] == pytest.approx(losses.mean(), rel=1e-5)


def test_a_broken_trainable_stops_the_sweep(ray_session, tmp_path):
    spec = {
        "trainable": lambda c: c["missing"],
        "metric": "x",
        "mode": "min",
        "k": 1,
        "r": 1,
        "contenders": {"a": {}, "b": {}},
    }
    with pytest.raises(InputError, match=r"trials all failed.*KeyError"):
        rayx.sweep(spec, tmp_path)


def test_draws_follow_their_distributions():
    space = parse_space(
        {
            "a": {"loguniform": [1e-4, 1]},
            "b": {"randint": [1, 4]},
            "c": {"choice": ["x", 2]},
            "d": [3, 3],
        },
        "s",
    )
    configs = draw(space, 2000, np.random.default_rng(0))
    assert np.quantile(np.log10([c["a"] for c in configs]), [0.25, 0.75]) == pytest.approx(
        [-3, -1], abs=0.1
    )
    assert {(c["b"], c["c"]) for c in configs} == {(b, c) for b in (1, 2, 3) for c in ("x", 2)}
    assert configs[0]["d"] == [3, 3]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("  ", "\t").encode(),
        TEXT.replace("metric:", "Metric :").encode(),
    ],
)
def test_a_spec_as_people_save_it(tmp_path, saved):
    (tmp_path / "s.yaml").write_bytes(saved)
    spec = read_spec(tmp_path / "s.yaml", None)
    assert spec == read_spec(EXAMPLE, None)
    assert described(spec.spaces()["Adam"])["lr"] == {"loguniform": [0.001, 0.1]}


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("k: 22", "k: 22\nk: 3", "Line 12 .* k is given twice"),
        ("k: 22", "k: -1", "The sweep's k -1"),
        ("mode: max", "", "The sweep's mode"),
        ("contenders:", "contender:", "Did you mean contenders"),
        ("test_accuracy", "test_acc", "Did you mean test_accuracy"),
        ("loguniform: [1e-3", "loguniforn: [1e-3", "Did you mean loguniform"),
        ("[1e-3, 1e-1]", "[0, 1e-1]", "above 0 for a log scale"),
        ("[1e-3, 1e-1]", "[0,001, 0,1]", "takes two numbers"),
        ("optimizer: adam", "optimizer: adamw", "In the contender Adam: optimizer 'adamw'"),
        ("epochs: 5", "epoch: 5", "Did you mean epochs"),
        ("r: 5", "compare: [SGD, Adan]", "Did you mean Adam"),
        ("r: 5", "r: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("r: 5", BOMB, "counting its aliases"),
    ],
)
def test_a_wrong_spec_is_refused_before_any_work(tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=message):
        rayx.sweep(tmp_path / "s.yaml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_coarse_stage_has_a_direction_of_its_own(tmp_path):
    assert read_spec(EXAMPLE, None).coarse_goal() == ("val_accuracy", "max")
    (tmp_path / "s.yaml").write_text(TEXT.replace("rounds: 3", "metric: val_loss"))
    assert read_spec(tmp_path / "s.yaml", None).coarse_goal() == ("val_loss", "min")


def test_the_example_is_valid(tmp_path):
    assert rayx.sweep(EXAMPLE, tmp_path, check=True).trials == 330


@pytest.mark.slow
def test_the_example_runs(ray_session, tmp_path):
    summary = rayx.sweep(EXAMPLE, tmp_path)
    assert [(found.a, found.b, found.trials) for found in summary.defenses] == [
        (*pair, [110, 110]) for pair in (("SGD", "HB"), ("SGD", "Adam"), ("HB", "Adam"))
    ]
    assert min(mean for found in summary.defenses for mean in found.means) > 0.4


def test_contenders_may_be_called_on_and_off(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "{model: mlp, data: digits, metric: val_loss, mode: min, coarse: yes,\n"
        " contenders: {on: {weight_decay: 1e-3}, off: {weight_decay: 0}}}"
    )
    spec = read_spec(tmp_path / "s.yaml", None)
    assert spec.pairs == [("on", "off")] and spec.coarse
