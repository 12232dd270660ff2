"""Several labels from a file to predictions, against scikit-learn and plain computations."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from torch import nn

import rayx

NAMES = ["calm", "=sad", "loud"]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(900, 4)).astype(np.float32)
Y = (X[:, :3] + X[:, 3:] + RANDOM.normal(0, 0.7, (900, 3)) > [0, 1, -0.5]).astype(int)
SONGS = pd.DataFrame(X).add_prefix("x").assign(**dict(zip(NAMES, Y.T, strict=True)))
ONE = {"evaluators": 1}


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return rayx.train("mlp", SONGS, tmp_path_factory.mktemp("tagged"), label=",".join(NAMES))


def rows_of(run, split="test"):
    return rayx.open_run(run).record.samples(split)["row"].to_numpy()


def test_the_measures_and_the_columns(tagged, tmp_path):
    rows = rows_of(tagged.out)
    summary = rayx.predict(tagged.out, SONGS.iloc[rows], tmp_path / "p.csv")
    table, y = pd.read_csv(tmp_path / "p.csv"), Y[rows]
    probs = table[[f"p_{name}" for name in NAMES]].to_numpy()
    assert (
        tagged.test_auc == pytest.approx(roc_auc_score(y, probs), abs=1e-4)
        and tagged.test_auc > 0.9
    )
    assert tagged.test_f1 == pytest.approx(f1_score(y, probs > 0.5, average="micro"))
    assert tagged.test_loss == pytest.approx(log_loss(y.ravel(), probs.ravel()), rel=1e-4)
    assert summary.accuracy == pytest.approx(np.mean(y == (probs > 0.5)))
    for column, wanted in (("prediction", probs > 0.5), ("label", y == 1)):
        assert table[column].map(json.loads).tolist() == [
            list(np.array(NAMES)[row]) for row in wanted
        ]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "coverage", "budget": 20, "threshold": 0.3, "within": "accuracy=0.02"},
        pytest.param(
            {"method": "diverse", "budget": 10, "class_weight": "balanced"}, marks=pytest.mark.slow
        ),
        pytest.param({"method": "awp", "budget": 3}, marks=pytest.mark.slow),
    ],
    ids=lambda options: options["method"],
)
def test_a_rashomon_search(options, tagged, ray_session, tmp_path):
    found = rayx.rashomon("mlp", SONGS, tmp_path / "run", weights=tagged.out, **ONE, **options)
    run, cut = rayx.open_run(found.out), options.get("threshold", 0.5)
    models = (run.reference, *run.members)
    probs = np.exp([model.log_probs()[..., 1] for model in models])
    differs = (probs > cut) != (probs[0] > cut)
    changed = differs.any(2)
    assert (found.ambiguity, found.discrepancy) == (changed.any(0).mean(), changed.mean(1).max())
    assert found.ambiguity > 0.02 and found.vpr == pytest.approx(
        np.ptp(probs, axis=0).mean(), rel=1e-4
    )
    if "within" in options:
        y = Y[rows_of(found.out, "val")]
        right = [np.mean((np.exp(m.log_probs("val")[..., 1]) > cut) == y) for m in models]
        assert right[0] - 0.02 <= min(right) < right[0] and found.val_loss_limit is None
    summary = rayx.predict(found.out, SONGS.iloc[rows_of(found.out)], tmp_path / "p.csv")
    assert summary.contested == changed.any(0).sum()
    sections = rayx.analyze(found.out, report=tmp_path / "r.html").sections
    by_label = next(section for section in sections if section.title == "By label").parts[-1]
    assert {row[0]: row[2] for row in by_label.rows} == {
        name: f"{differs[..., at].any(0).mean():.1%}" for at, name in enumerate(NAMES)
    }
    rayx.export(found.out, tmp_path / "m.pt2", member="0,1")
    logits = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(X[rows_of(found.out)]))
    assert np.allclose(logits.sigmoid(), probs[1:3].mean(0), atol=1e-4)


def test_a_matrix_of_labels_on_images_with_hcm(tmp_path):
    images = np.tile(X[:, None, :, None], (1, 1, 1, 4))
    trained = rayx.train("cnn", (images, Y), tmp_path / "run", head="hcm", mixup=0.2, epochs=10)
    assert trained.task == "multilabel" and trained.test_auc > 0.9
    assert rayx.analyze(trained.out).uncertainty["scores"]["hcm"]["test_auroc"] > 0.6
    summary = rayx.predict(
        trained.out, (images[rows_of(trained.out)], Y[rows_of(trained.out)]), tmp_path / "p.csv"
    )
    assert summary.accuracy == pytest.approx(trained.test_accuracy)


@pytest.mark.slow
def test_nes_takes_several_labels(ray_session, tmp_path):
    sizes = {"budget": 5, "ensemble_size": 2, "proxy_epochs": 3, "final_epochs": 10}
    found = rayx.nes(SONGS, tmp_path / "run", label=NAMES, **sizes, **ONE)
    summary = rayx.predict(found.out, SONGS.iloc[rows_of(found.out)], tmp_path / "p.csv")
    assert summary.nll == pytest.approx(found.test_nll, rel=1e-4) and summary.accuracy > 0.8
    rayx.analyze(found.out, report=tmp_path / "r.html")


def test_a_model_that_ends_in_sigmoids_is_read_by_its_logits(tagged, tmp_path):
    model, data = rayx.open_run(tagged.out).reference.load(), {"test": (X, Y)}
    plain = rayx.rashomon(model, data, tmp_path / "a", check=True)
    squashed = rayx.rashomon(nn.Sequential(model, nn.Sigmoid()), data, tmp_path / "b", check=True)
    assert squashed.reference == pytest.approx(plain.reference)
    assert any("returns probabilities" in message for message in squashed.notices)
