"""Sets, reviews, scores and drift, from `predict` and from an exported program."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors
from torch import nn

import rayx
from rayx import InputError
from rayx.analysis.tasks import Classification
from rayx.deployment.flags import Flag
from rayx.models.familiarity import Familiarity


def table(task, count, seed):
    """The group b is noisier."""
    random = np.random.default_rng(seed)
    x, noisy = random.normal(size=(count, 3)), random.random(count) < 0.3
    signal = 3 * x + random.normal(size=(count, 3)) * np.where(noisy, 3, 0.5)[:, None]
    labels = {
        "classification": {"y": np.array(["ant", "bee", "cat"])[signal.argmax(1)]},
        "regression": {"y": signal[:, 0]},
        "multilabel": {"y": 1 * (signal[:, 0] > 0), "z": 1 * (signal[:, 1] > 0)},
    }[task]
    return pd.DataFrame(x, columns=list("pqr")).assign(kind=np.where(noisy, "b", "a"), **labels)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}

    def run(task):
        if task not in made:
            made[task] = folder = tmp_path_factory.mktemp(task)
            for seed, name in enumerate(("data", "new", "calibration")):
                table(task, 4000, seed).to_csv(folder / f"{name}.csv", index=False)
            label = "y,z" if task == "multilabel" else "y"
            options = {"task": task, "label": label, "drop": "kind", "epochs": 4}
            rayx.train("mlp", folder / "data.csv", folder / "run", **options)
        return made[task]

    return run


def predicted(folder, data="new.csv", **options):
    summary = rayx.predict(folder / "run", folder / data, folder / "out.parquet", **options)
    return summary, pd.read_parquet(folder / "out.parquet")


def held(rows, task):
    if task == "regression":
        return rows["label"].between(rows["lower"], rows["upper"])
    truth = rows["label"].map(json.loads if task == "multilabel" else lambda name: [name])
    return pd.Series(
        [set(t) <= set(json.loads(s)) for t, s in zip(truth, rows["set"], strict=True)]
    )


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_coverage_overall_and_by_group_and_the_same_from_a_program(runs, task):
    folder, new = runs(task), table(task, 4000, 1)
    summary, rows = predicted(folder, coverage=0.9)
    assert summary.coverage["observed"] == held(rows, task).mean() == pytest.approx(0.9, abs=0.04)
    assert held(rows, task)[new["kind"] == "b"].mean() < 0.85
    assert not summary.drift["drifted"] and not summary.notices
    options = {"coverage": 0.9, "by": "kind", "max_error": 0.2, "temperature": "auto"}
    options["calibration"] = folder / "calibration.csv"
    rows = predicted(folder, **options)[1]
    assert held(rows, task).groupby(new["kind"]).mean().tolist() == pytest.approx(
        [0.9] * 2, abs=0.03
    )

    rayx.export(folder / "run", folder / "m.pt2", **options)
    program = torch.export.load(folder / "m.pt2", extra_files=(about := {"rayx.json": ""})).module()
    groups = new["kind"].map(json.loads(about["rayx.json"])["coverage"]["groups"].index)
    said = program(torch.tensor(new[list("pqr")].to_numpy("f4")), torch.tensor(groups.to_numpy()))
    for name in ("flag", "unfamiliar", "review"):
        assert said[name].tolist() == rows[name].tolist()
    if task == "regression":
        assert np.allclose(said["upper"][:, 0], rows["upper"], atol=1e-3)
    else:
        names = np.array(rayx.open_run(folder / "run").task.names)
        assert [names[row].tolist() for row in said["set"].numpy()] == list(
            map(json.loads, rows["set"])
        )


def test_sets_are_those_of_a_plain_implementation_and_can_hold_for_each_class(runs):
    folder = runs("classification")
    own, columns = predicted(folder, "calibration.csv")[1], ["p_ant", "p_bee", "p_cat"]
    scores = sorted(1 - row[f"p_{row['label']}"] for row in own.to_dict("records"))
    limit = scores[math.ceil(4001 * 0.95) - 1]
    rows = predicted(folder, coverage=0.95, calibration=folder / "calibration.csv")[1]
    expected = [[c[2:] for c in columns if 1 - row[c] <= limit] for row in rows.to_dict("records")]
    assert list(map(json.loads, rows["set"])) == expected
    rows = predicted(folder, coverage=0.8, by="class", calibration=folder / "calibration.csv")[1]
    by_class = held(rows, "classification").groupby(rows["label"]).mean()
    assert by_class.tolist() == pytest.approx([0.8] * 3, abs=0.04)


def test_the_answered_samples_keep_their_error_rate(runs):
    folder = runs("classification")
    summary, rows = predicted(folder, max_error=0.1, calibration=folder / "calibration.csv")
    answered = rows[~rows["review"]]
    assert (rows["label"] != rows["prediction"]).mean() > 0.15 and len(answered) > 1500
    assert summary.review["observed"] == (answered["label"] != answered["prediction"]).mean() < 0.1
    summary, rows = predicted(folder, max_error=0.01)
    assert rows["review"].all() and "every sample is marked for review" in summary.notices[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 0.9999}, "needs at least 9,999 calibration samples"),
        ({"max_error": 0.001}, "needs at least 2,995 calibration samples"),
        ({"coverage": 90}, "--coverage"),
        ({"by": "kind"}, "are for --coverage"),
        ({"coverage": 0.9, "by": "knd"}, "kind"),
        ({"coverage": 0.9, "scale": "u"}, "intervals of regression"),
        ({"coverage": 0.9, "by": ["a", "b"] * 2000}, "Give those of --data with --groups"),
        ({"coverage": 0.9, "groups": "kind"}, "--groups needs --by"),
        ({"coverage": 0.9, "by": "kind", "groups": ["a"] * 4001}, "only 4,000 samples"),
        ({"score": "sigma"}, "a score is one of"),
    ],
)
def test_mistakes(runs, options, message):
    with pytest.raises(InputError, match=message):
        predicted(runs("classification"), **options)


def test_samples_that_chose_the_model_do_not_calibrate(runs):
    folder = runs("classification")
    rows = {s: rayx.open_run(folder / "run").record.samples(s)["row"] for s in ("val", "test")}
    for split, own in rows.items():
        pd.read_csv(folder / "data.csv").iloc[own].to_csv(folder / f"{split}.csv", index=False)
    shutil.copy(folder / "data.csv", folder / "copy.csv")
    for file in ("val.csv", "data.csv", "copy.csv"):
        with pytest.raises(InputError, match="validation samples"):
            predicted(folder, coverage=0.9, calibration=folder / file)
    assert (
        "calibration samples themselves"
        in predicted(folder, "test.csv", coverage=0.9)[0].notices[0]
    )


def test_a_shifted_batch_is_unfamiliar_and_has_drifted(runs):
    folder = runs("classification")
    table("classification", 200, 5).eval("p = p + 8").to_csv(folder / "far.csv", index=False)
    summary, rows = predicted(folder, "far.csv", coverage=0.9)
    assert rows["unfamiliar"].mean() > 0.95 and rows["flag"].mean() < 0.05
    assert summary.drift["drifted"] and "guarantee does not hold" in summary.notices[0]
    table("classification", 500, 6).eval("p = p + 8").to_csv(folder / "there.csv", index=False)
    summary, _ = predicted(folder, "far.csv", coverage=0.9, calibration=folder / "there.csv")
    assert not summary.drift["drifted"]


def test_under_a_threshold_the_score_is_the_chance_that_the_decision_is_wrong(tmp_path):
    rows = table("multilabel", 1500, 0).drop(columns=["z", "kind"])
    rayx.train("mlp", rows, tmp_path / "run", label="y", threshold=0.1, epochs=3, post_hoc=False)
    rows.to_csv(tmp_path / "new.csv", index=False)
    options = {"score": "max-softmax", "temperature": 2}
    summary, own = predicted(tmp_path, **options)
    assert own["confidence"].min() < 0.2 and summary.contested == 0
    assert np.allclose(own["error_score"], 1 - own["confidence"], atol=1e-6)
    rayx.export(tmp_path / "run", tmp_path / "m.pt2", **options)
    said = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(rows.to_numpy("f4")[:, :3]))
    assert np.allclose(said["error_score"], own["error_score"], atol=1e-4)


def test_a_constant_sigma_that_is_computed_again_raises_no_flag():
    for sigma in np.random.default_rng(0).lognormal(0, 5, 50).astype("f4"):
        assert not Flag("sigma", float(sigma)).of({"sigma": torch.tensor(sigma).log().exp()})


def test_a_sets_limits_are_set_on_the_models_that_predict(searched, tmp_path):
    ids = rayx.open_run(searched.out).record.samples("val")["row"]
    val = (load_digits().images[ids, None] / 16).astype("f4")
    found = rayx.predict(searched.out, val, tmp_path / "p.csv", score="disagreement")
    scores = pd.read_csv(tmp_path / "p.csv")["error_score"]
    assert found.threshold == pytest.approx(scores.quantile(0.95), rel=1e-3)


def test_every_score_that_analyze_names_works_for_a_set_and_its_program(searched, tmp_path):
    found, images = rayx.analyze(searched.out).uncertainty, load_digits().images[:300, None] / 16
    assert {"entropy", "energy", "disagreement", "knn", "fdbd", "flip-cost"} < found[
        "scores"
    ].keys()
    x, out = images.astype("f4"), tmp_path / "out.csv"
    default = rayx.predict(searched.out, x, out)
    assert default.score.replace("u", "hcm") == found["recommended"].replace("u", "hcm")
    assert default.unfamiliar_score == found["recommended_for_unfamiliar"] == "fdbd"
    for name in found["scores"]:
        assert 0 < rayx.predict(searched.out, x, out, score=name, member="0,1").flagged < 60
    for pair in (("disagreement", "knn"), ("u", "energy")):
        options = {"member": "0,1", "score": pair[0], "unfamiliar_score": pair[1], "coverage": 0.9}
        rayx.predict(searched.out, x, out, **options)
        rayx.export(searched.out, tmp_path / "m.pt2", overwrite=True, **options)
        said = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(x))
        for name in ("error_score", "unfamiliar_score"):
            assert np.allclose(said[name], pd.read_csv(out)[name], atol=1e-3)


def test_the_scores_from_features_equal_their_formulas():
    torch.manual_seed(0)
    layer, (train, new) = nn.Linear(5, 3).requires_grad_(False), 2 * torch.randn(2, 400, 5) + 1
    labels = layer(train).argmax(1)
    scorer = Familiarity.fitted(train, labels, layer, Classification())
    found = dict(zip(scorer.names, scorer(new, layer(new)).T, strict=True))
    unit = nn.functional.normalize
    nearest = NearestNeighbors(n_neighbors=1).fit(unit(train)).kneighbors(unit(new))[0][:, 0]
    assert np.allclose(found["knn"], nearest, atol=1e-3)
    centres = torch.stack([train[labels == c].mean(0) for c in range(3)])
    precision, gaps = (
        (train - centres[labels]).T.cov(correction=0).inverse(),
        new[:, None] - centres,
    )
    squares = torch.einsum("nci,ij,ncj->nc", gaps, precision, gaps)
    assert np.allclose(found["mahalanobis"], squares.amin(1).sqrt(), atol=1e-2)
    for x, own in zip(new[:20], found["fdbd"], strict=False):
        z, w = layer(x), layer.weight
        top = int(z.argmax())
        mean = np.mean([(z[top] - z[c]) / (w[top] - w[c]).norm() for c in range(3) if c != top])
        assert -float(own) == pytest.approx(mean / float((x - train.mean(0)).norm()), rel=1e-3)
