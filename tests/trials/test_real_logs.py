"""Logs mean what their writers meant."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import rayx
from rayx import InputError
from rayx.core.location import Location
from rayx.trials.logged_predictions import write_logged


def lightning(*accuracies):
    lines = ["epoch,step,train_loss,val_acc"]
    for epoch, accuracy in enumerate(accuracies):
        lines += [f"{epoch},{10 * epoch + n},{1 / (1 + epoch)}," for n in (4, 9)]
        lines += [f"{epoch},{10 * epoch + 9},,{accuracy}"]
    return "\n".join(lines) + "\n"


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def test_a_log_of_steps_is_one_trial(tmp_path):
    a, b = (
        write(tmp_path / "a.csv", lightning(0.5, 0.95, 0.9)),
        write(tmp_path / "b.csv", lightning(0.8)),
    )
    last, best = (rayx.analyze(a, metric="val_acc", scope=scope) for scope in ("last", "best"))
    assert (last.trials, last.best["value"], best.best["value"]) == (1, 0.9, 0.95)
    assert not any("failed" in finding for finding in last.findings)
    with pytest.raises(InputError, match=r"a\.csv has 1 and b\.csv has 1"):
        rayx.defend(a, b, metric="val_acc")
    diverged = write(tmp_path / "c.csv", lightning(0.5, "nan"))
    assert rayx.analyze(diverged, metric="val_acc").best is None


def test_lightnings_version_folders_are_trials(tmp_path):
    for number, (lr, accuracy) in enumerate([(0.1, 0.7), (0.01, 0.9), (0.001, 0.8)]):
        folder = tmp_path / "lightning_logs" / f"version_{number}"
        write(folder / "metrics.csv", lightning(0.95, accuracy))
        write(folder / "hparams.yaml", f"lr: {lr}\nnet:\n  depth: 2\n")
    write(folder / "hparams.yaml", "lr: !!python/object/apply:os.getpid []\n")
    found = rayx.analyze(tmp_path, metric="val_acc")
    assert (found.trials, found.best["trial"], found.best["value"]) == (3, "version_1", 0.9)
    assert (found.best["config"], found.skipped) == (
        {"lr": 0.01},
        {"unreadable files": 1},
    )


CURVES = pd.DataFrame(
    [{"lr": lr, "epoch": n, "acc": lr + n / 100} for lr, n in product((0.1, 0.3, 0.2), range(1, 6))]
)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (CURVES, [0.15, 0.35, 0.25]),
        (CURVES.sort_values("epoch", kind="stable"), [0.15, 0.35, 0.25]),
        (CURVES.assign(run=CURVES["lr"].astype(str) + "x"), [0.15, 0.35, 0.25]),
        (
            CURVES.rename(columns={"epoch": "iteration"}).assign(trial=CURVES.index // 5),
            [0.15, 0.35, 0.25],
        ),
        (pd.DataFrame({"Wall time": [9.1, 9.7], "Step": [100, 200], "acc": [0.3, 0.2]}), [0.2]),
        (pd.DataFrame({"epoch": range(4), "lr": [0.1, 0.1, 0.01, 0.01], "acc": range(4)}), [3]),
    ],
)
def test_other_logs_of_steps(table, expected):
    assert rayx.read_trials(table)["acc"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "columns",
    [
        {"iteration": range(12)},
        {"step": range(12)},
        {"epoch": [10, 20, 30] * 4},
        {"epoch": [7, 3, 9, 1, 4, 8, 8, 2, 6, 5, 9, 3]},
        {"epochs": range(12)},
        {"trial": range(12), "epoch": range(12)},
    ],
)
def test_trials_that_count_or_note_an_epoch_stay_trials(columns):
    table = pd.DataFrame(np.random.default_rng(0).random((12, 2)), columns=["lr", "acc"])
    assert len(rayx.read_trials(table.assign(**columns))) == 12


def write_run(folder, day, stem, losses):
    ids = [f"{stem}_{n:05d}" for n in range(len(losses))]
    for key, loss in zip(ids, losses, strict=True):
        report = {"loss": loss, "training_iteration": 1, "trial_id": key, "done": True}
        write(folder / f"t_{key}" / "result.json", json.dumps(report) + "\n")
    states = [[json.dumps({"trial_id": key, "status": "TERMINATED"}), "{}"] for key in ids[:2]]
    return write(
        folder / f"experiment_state-2030-01-{day}.json", json.dumps({"trial_data": states})
    )


def test_of_two_runs_under_one_name_the_later_is_read(tmp_path):
    first = write_run(tmp_path, "01", "aaaaa", [0.2, 0.3, 0.1])
    write_run(tmp_path, "02", "bbbbb", [0.6])
    write_run(tmp_path, "03", "bbbbb", [0.6, 0.7, 0.5])  # It was restored.
    found = rayx.analyze(tmp_path, metric="loss")
    assert (found.trials, found.best["value"], found.skipped) == (
        3,
        0.5,
        {"trials of other runs": 3},
    )
    assert "holds 2 runs under one name" in found.notices[0] and first.name in found.notices[0]
    assert rayx.analyze(first, metric="loss").best["value"] == 0.1


def test_tensors_are_numbers_and_a_lost_header_is_unreadable(tmp_path):
    write_run(tmp_path, "01", "aaaaa", ["tensor(0.5000)", "tensor(0.3000, device='cuda:0')"])
    write(
        tmp_path / "t_c" / "progress.csv",
        'loss,training_iteration\n"tensor([4.0e-01], grad_fn=<A>)",1\n',
    )
    write(tmp_path / "t_d" / "progress.csv", "0.2,1,aaaaa_00003\n0.1,2,aaaaa_00003\n")
    table = rayx.read_trials(tmp_path)
    assert (table["loss"].tolist(), table.attrs["skipped"]) == (
        [0.5, 0.3, 0.4],
        {"unreadable files": 1},
    )


def test_results_are_not_hyperparameters():
    table = pd.DataFrame(product((0.1, 0.01), range(3)), columns=["lr", "seed"])
    table = table.assign(accuracy=[0.7, 0.7, 1, 0.9, 0.9, 0.9], precision=np.linspace(0.1, 0.6, 6))
    best = rayx.analyze(
        table.assign(latency_ms=range(6)), metric="accuracy", average_over="seed"
    ).best
    assert (best["config"], best["value"]) == ({"lr": 0.01}, pytest.approx(0.9))
    table["gini"] = table["precision"]
    with pytest.raises(InputError, match=r"agree on lr, gini.*--params"):
        rayx.analyze(table, metric="accuracy", average_over="seed")
    assert rayx.analyze(table, metric="accuracy", average_over="seed", params="lr").best == best


def test_a_grid_is_no_adaptive_search():
    grid = pd.DataFrame(
        product("pq", np.logspace(-2, 2, 10), range(6)), columns=["kind", "C", "depth"]
    )
    grid["acc"] = np.log10(grid["C"]) + grid["depth"] / 9 + 2 * (grid["kind"] == "q")
    found = rayx.defend(grid, group="kind", compare=["p", "q"], metric="acc")
    assert found.conclusion["winner"] == "q"


def test_the_best_trial_is_one_that_finished_and_is_shown_whole(tmp_path):
    table = pd.DataFrame(np.arange(32).reshape(4, 8)).add_prefix("params_")
    table = table.assign(loss=[1, 3, 4, 0], state=["PRUNED", "COMPLETE", "COMPLETE", "FAIL"])
    found = rayx.analyze(table.assign(g="a"), metric="loss", group="g", report=tmp_path / "r.html")
    assert (found.best["trial"], found.groups[0]["best"]) == (1, 3)
    assert "of a finished trial is 3" in found.findings[1] and "7 = 15)" in found.findings[1]
    assert "2 more hyperparameters vary" in (tmp_path / "r.html").read_text()
    none_finished = rayx.analyze(table.iloc[[0, 3]], metric="loss")
    assert (none_finished.best["value"], none_finished.best["status"]) == (1, "pruned")


def test_contenders_that_are_one_number_but_two_names(tmp_path):
    rows = [
        f"{name},{score + n / 100}" for name, score in (("3.1", 0), ("3.10", 1)) for n in range(12)
    ]
    file = write(tmp_path / "t.csv", "\n".join(["python,acc", *rows]))
    found = rayx.defend(file, group="python", compare=("3.10", "3.1"), metric="acc")
    assert (found.trials, found.share) == ([12, 12], 1)


def test_a_short_row_is_named(tmp_path):
    file = write(
        tmp_path / "t.csv", "lr,depth,loss,seconds\n0.1,2,7.5,30\n0.001,8.5,2\n0.2,3,6.5,9\n"
    )
    with pytest.raises(InputError, match=r"Line 3 of t\.csv has 3 cells, but the header has 4"):
        rayx.analyze(file, metric="loss")


@pytest.mark.parametrize("first_release", [True, False])
def test_the_samples_of_regression_trials_are_exported(first_release, tmp_path):
    write_run(tmp_path / "exp", "01", "aaaaa", [0.2, 0.3])
    targets = np.arange(30.0)[:, None]
    for shift, trial in zip((1, 3), sorted((tmp_path / "exp").glob("t_*")), strict=True):
        mean, sigma = targets + shift, np.ones_like(targets)
        arrays = {"val_gaussians": np.stack([mean, sigma], -1), "val_labels": targets}
        if first_release:
            arrays = {"val_prediction": mean, "val_sigma": sigma, "val_targets": targets}
        write_logged(Location.of(trial), arrays)
    rayx.analyze(tmp_path / "exp", order=1, weights=[1, 1], export_samples=tmp_path / "s.csv")
    assert list(pd.read_csv(tmp_path / "s.csv")["prediction"]) == pytest.approx(targets[:, 0] + 2)
