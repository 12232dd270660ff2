"""A model rebuilt from a trial is held to the scores that the trial logged."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from typer.testing import CliRunner

import rayx
import stored
from rayx import InputError
from rayx.analysis.outputs import arrays_to_log
from rayx.cli import app
from rayx.core.location import Location
from rayx.trials.logged_predictions import write_logged

SEARCH = Path(__file__).parents[1] / "runs" / "format-1" / "search"


def build(config):
    return nn.Linear(2, 2)


def draw(count, seed, noise=0.3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2)).astype("f4")
    return x, (x[:, 0] + noise * random.normal(size=count) > 0) * 1


MODEL = build({}).requires_grad_(False)
MODEL.load_state_dict({"weight": torch.tensor([[-3.0, 0], [3, 0]]), "bias": torch.zeros(2)})
X, Y = VAL = draw(400, 0)
RAW = 3 * X + 5, Y


def scores(x, y):
    logits, y = MODEL(torch.tensor(x)), torch.tensor(y)
    return (logits.argmax(1) == y).double().mean().item(), cross_entropy(logits, y).item()


ACCURACY, LOSS = scores(*VAL)


def tune_folder(root, *reports):
    """One trial, with a checkpoint at its first report."""
    (saved := root / "results/train_abcde_00000_0/checkpoint_000000").mkdir(parents=True)
    torch.save(MODEL.state_dict(), saved / "model.pt")
    rows = [
        {"trial_id": "abcde_00000", "training_iteration": at + 1, "config": {"lr": 1}, **report}
        | {"checkpoint_dir_name": None if at else saved.name}
        for at, report in enumerate(reports)
    ]
    (saved.parent / "result.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return root / "results"


def export(folder, val, out, model=build, **options):
    return rayx.export(
        folder, out / "m.safetensors", model=model, val=val, overwrite=True, **options
    )


@pytest.mark.parametrize(
    ("metric", "of"),
    [
        ("val_accuracy", lambda accuracy, _: accuracy),
        ("eval/Acc@1", lambda accuracy, _: 100 * accuracy),
        ("top1_error", lambda accuracy, _: 1 - accuracy),
        ("valid_err_pct", lambda accuracy, _: 100 - 100 * accuracy),
        ("val_log_loss", lambda _, loss: loss),
        ("loss", lambda _, loss: loss),
    ],
)
def test_inputs_on_another_scale_are_refused_with_both_figures(metric, of, tmp_path):
    logged = of(ACCURACY, LOSS)
    folder = tune_folder(tmp_path, {metric: logged, "train_acc": 0.1, "eval_seconds": 3})
    with pytest.raises(InputError, match=rf"{logged:.4g}, .* {of(*scores(*RAW)):.4g} .*scaled"):
        export(folder, RAW, tmp_path)
    assert not (tmp_path / "m.safetensors").exists()
    (row,) = export(folder, VAL, tmp_path).validation
    assert (row["metric"], row["logged"]) == (metric, logged)
    assert row["recomputed"] == pytest.approx(logged, rel=1e-5)


@pytest.mark.parametrize(
    "report",
    [
        {"val_acc": ACCURACY, "val_nll": LOSS},
        {"val_loss": LOSS / 20},
        {"val_loss": LOSS * 400},
        {"val_acc": ACCURACY, "accuracy": 0.3, "val_loss": 1e-4},
    ],
    ids=["the same", "a focal loss", "a sum", "beside train's"],
)
def test_other_samples_and_other_losses_pass(report, tmp_path):
    folder = tune_folder(tmp_path, report)
    for seed, count in enumerate([12, 20, 30, 50, 100, 3000], 1):
        assert export(folder, draw(count, seed, noise=0.45), tmp_path).validation


def test_a_metric_that_cannot_be_recomputed_is_said_to_be_unchecked(tmp_path):
    folder = tune_folder(tmp_path, {"val_f1": 0.1, "val_top5_acc": 1, "loss": 0.001})
    found = export(folder, RAW, tmp_path)
    assert found.validation is None and "could not be checked" in " ".join(found.notices)


def test_an_earlier_checkpoint_is_held_to_its_own_report(tmp_path):
    folder = tune_folder(tmp_path, {"val_acc": ACCURACY}, {"val_acc": 0.5})
    assert export(folder, VAL, tmp_path).validation[0]["logged"] == ACCURACY


def test_predict_refuses_on_validation_data_and_warns_on_new_data(tmp_path):
    folder, out = tune_folder(tmp_path, {"val_acc": ACCURACY}), tmp_path / "p.csv"
    with pytest.raises(InputError, match="logged val_acc"):
        rayx.predict(folder, X, out, model=build, val=RAW)
    found = rayx.predict(folder, RAW, out, model=build, metric="val_acc")
    assert found.validation[0]["recomputed"] == pytest.approx(scores(*RAW)[0])
    assert "logged val_acc" in " ".join(found.notices)


def test_both_figures_are_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tune_folder(tmp_path, {"val_acc": 0.8765})
    np.savez("val.npz", X=X, y=Y)
    Path("net.py").write_text("import torch\ndef build(config):\n    return torch.nn.Linear(2, 2)")
    flags = "--out m.safetensors --model net.py:build --val val.npz"
    printed = CliRunner().invoke(app, f"export results {flags}").output
    assert "0.8765" in printed and f"{ACCURACY:.4g}" in printed


def test_a_search_is_held_to_its_logged_predictions(tmp_path):
    x, y = stored.arrays("classification")["val"]
    rows = export(SEARCH, (x, y), tmp_path, stored.network).validation
    member = rayx.open_run(SEARCH).members[0]
    assert rows[1]["recomputed"] == pytest.approx(member.val_loss, rel=1e-4)
    for given in ({"val": (-x, y)}, {"val": None, "data": (-x, y)}):
        with pytest.raises(InputError, match="logged accuracy"):
            export(SEARCH, out=tmp_path, model=stored.network, **given)


def test_a_regression_is_held_to_its_logged_predictions(tmp_path):
    folder = tune_folder(tmp_path, {"val_r2": 0.9})
    predicted = MODEL(torch.tensor(X)).numpy()
    y = predicted + np.random.default_rng(0).normal(size=predicted.shape).astype("f4")
    arrays = arrays_to_log(predicted, y, None, None, 1.0)
    write_logged(Location.of(next(folder.iterdir())), {f"val_{k}": v for k, v in arrays.items()})
    (row,) = export(folder, (X, y), tmp_path).validation
    assert row["recomputed"] == pytest.approx(np.mean((predicted - y) ** 2), rel=1e-4)
    with pytest.raises(InputError, match="logged mean squared error"):
        export(folder, (RAW[0], y), tmp_path)
