"""What `analyze` says of hyperparameters and of fronts, on functions whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import rayx
from rayx.cli import app


def shares(table, **options):
    found = rayx.analyze(table, metric="loss", mode="min", **options)
    return {own["parameter"]: own for own in found.importance}, found


def test_shares_are_those_of_the_variance_for_a_sum():
    """Of a log-uniform number, a uniform one, a choice, and two that play no part."""
    random, count = np.random.default_rng(0), 300
    lr, decay, idle = random.random((3, count))
    optimizer = random.choice(["adam", "sgd", "lion"], count)
    parts = {"lr": 12 * (lr - 0.5) ** 2, "decay": 1.5 * decay, "optimizer": optimizer == "sgd"}
    table = pd.DataFrame({"lr": 10 ** (-6 * lr), "decay": decay, "optimizer": optimizer})
    table = table.assign(idle=idle, norm=random.choice(["a", "b"], count), loss=sum(parts.values()))
    found, summary = shares(table)
    variances = {"lr": 144 / 180, "decay": 2.25 / 12, "optimizer": 2 / 9, "idle": 0, "norm": 0}
    for name, variance in variances.items():
        share, (low, high) = variance / sum(variances.values()), found[name]["interval"]
        assert found[name]["share"] == pytest.approx(share, abs=0.05)
        assert low - 0.02 <= share <= high + 0.02 and found[name]["matters"] == bool(share)
    assert (found["lr"]["edge"], found["decay"]["edge"]) == (None, "low")
    (answer,) = (own for own in summary.answers if "mattered" in own["question"])
    assert "lr (" in answer["finding"] and len(answer["cautions"]) == 1
    assert "decay" in answer["cautions"][0] and "lower" in answer["cautions"][0]


def test_ishigamis_third_input_matters_only_through_the_first():
    x = np.random.default_rng(1).uniform(-np.pi, np.pi, (3, 1000))
    loss = np.sin(x[0]) + 7 * np.sin(x[1]) ** 2 + 0.1 * x[2] ** 4 * np.sin(x[0])
    found, _ = shares(pd.DataFrame({"a": x[0], "b": x[1], "c": x[2], "loss": loss}))
    total = np.array([0.5576, 0.4424, 0.2437])  # Sobol's total indices.
    assert [found[name]["share"] for name in "abc"] == pytest.approx(total / total.sum(), abs=0.06)


def test_noise_has_no_reasons_and_a_few_diverged_trials_do_not_hide_one():
    random, claimed = np.random.default_rng(2), 0
    for _ in range(10):
        table = pd.DataFrame(random.random((40, 4)), columns=["a", "b", "c", "loss"])
        claimed += any(own["matters"] for own in shares(table)[0].values())
    assert claimed <= 1
    table = pd.DataFrame(random.random((100, 3)), columns=list("abc")).eval("loss = a")
    table.loc[:1, "loss"] = [1e9, np.nan]
    assert [name for name, own in shares(table)[0].items() if own["matters"]] == ["a"]
    assert not shares(table[:8])[0] and not shares(table, importance=False)[0]


def test_only_the_ends_of_a_few_levels_are_edges():
    grid = pd.MultiIndex.from_product([[0, 0.01, 0.1, 1], [1, 2, 3, 4]], names=["decay", "layers"])
    table = grid.to_frame(index=False)
    found, _ = shares(table.assign(loss=5 * (table["decay"] != 0.01) - table["layers"]))
    assert (found["decay"]["edge"], found["layers"]["edge"]) == (None, "high")


TRIALS = pd.DataFrame(
    [
        ("a", "finished", 1, 0.90, 10, 5),
        ("b", "finished", 2, 0.95, 30, 9),
        ("c", "finished", 3, 0.94, 40, 9),
        ("d", "finished", 4, 0.99, 90, 50),
        ("e", "pruned", 5, 0.93, 5, 1),
        ("f", "failed", 6, 1.00, 1, 1),
        ("g", "finished", 7, 0.80, 2, None),
    ],
    columns=["trial", "status", "width", "accuracy", "size", "latency"],
)


def test_the_front_has_the_finished_trials_that_keep_the_constraints(tmp_path):
    both = {"metric": ["accuracy", "size"], "mode": ["max", "min"]}
    assert [own["trial"] for own in rayx.analyze(TRIALS, **both).front] == list("dbag")
    found = rayx.analyze(TRIALS, **both, constraints=["Latency <= 9"], report=tmp_path / "r.html")
    assert [own["trial"] for own in found.front] == list("ba") and found.feasible == 4
    assert found.best["values"] == {"accuracy": 0.95, "size": 30, "latency": 9}
    assert found.best["config"] == {"width": 2}
    assert "accuracy against size" in (tmp_path / "r.html").read_text()
    assert rayx.analyze(TRIALS, metric="accuracy", constraints="latency<9").best["trial"] == "a"


def test_no_feasible_trial_is_said_with_the_nearest(tmp_path):
    TRIALS.to_csv(file := tmp_path / "t.csv", index=False)
    words = ["analyze", str(file), "--metric", "accuracy,latency", "--constraints", "size<=1"]
    said = CliRunner().invoke(app, [*words, "--report", str(tmp_path / "r.html")]).stdout
    assert "No trial meets size <= 1" in said and "Trial g comes nearest" in said
    assert CliRunner().invoke(app, [*words, "--require", "feasible>0"]).exit_code == 3
    with pytest.raises(rayx.InputError, match="the one --metric"):
        rayx.defend(file, metric="accuracy,latency", group="width", compare=(1, 2))
