import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rayx
from rayx.data import read_data
from rayx.models.builtin import MLP

TEST = read_data("digits").splits["test"]
NOISE = np.random.default_rng(0).random((200, 1, 8, 8), np.float32)


def test_predict_gives_the_logged_set(searched, tmp_path):
    summary = rayx.predict(searched.out, "digits", tmp_path / "p.csv", order=0)
    table, run = pd.read_csv(tmp_path / "p.csv"), rayx.open_run(searched.out)
    log_probs = np.stack([m.log_probs() for m in (run.reference, *run.members)])
    mean = np.exp(log_probs.mean(0))
    assert np.allclose(table.filter(like="p_"), mean / mean.sum(1, keepdims=True), atol=1e-4)
    assert list(table["sample"]) == TEST.ids and list(table["label"]) == list(TEST.labels)
    assert list(table["disagreeing"]) == list((log_probs.argmax(2) != mean.argmax(1)).sum(0))
    assert np.allclose(
        table["viable_range"],
        np.ptp(np.exp(log_probs[:, np.arange(len(mean)), mean.argmax(1)]), axis=0),
        atol=1e-4,
    )
    assert summary.contested == round(searched.ambiguity * len(TEST))
    hcm = run.record.stack("test_hcm")[:]
    assert np.allclose(table["u"], np.mean(hcm[..., 0] * abs(hcm[..., 1] - 1), 0), atol=0.01)
    assert list(table["flag"]) == list(table["error_score"] > summary.threshold)
    assert 0.01 < table["flag"].mean() < 0.12


def saved(name, **arrays):
    def save(folder):
        np.save(folder / name, *arrays.values()) if name.endswith("npy") else np.savez_compressed(
            folder / name, **arrays
        )
        return folder / name

    return save


@pytest.mark.parametrize(
    ("source", "labelled"),
    [
        (saved("a.npy", x=TEST.inputs), False),
        (saved("a.npy", x=np.asfortranarray(TEST.inputs.astype(">f8"))), False),
        (saved("a.npz", whatever=TEST.inputs), False),
        (saved("a.npz", X_train=NOISE, X_test=TEST.inputs, y_test=TEST.labels[:, None]), True),
        (lambda _: torch.tensor(TEST.inputs), False),
        (lambda _: {"train": (NOISE, np.zeros(200)), "test": (TEST.inputs, TEST.labels)}, True),
        (lambda _: TensorDataset(torch.tensor(TEST.inputs)), False),
        (
            lambda _: DataLoader(
                TensorDataset(*map(torch.tensor, (TEST.inputs, TEST.labels))), 7, shuffle=True
            ),
            True,
        ),
    ],
)
def test_new_data_in_any_form(source, labelled, trained, tmp_path):
    summary = rayx.predict(trained, source(tmp_path), tmp_path / "p.parquet", tolerance=0.1)
    table = pd.read_parquet(tmp_path / "p.parquet")
    assert list(table["prediction"]) == list(rayx.open_run(trained).reference.log_probs().argmax(1))
    assert ("label" in table) == labelled == (summary.accuracy is not None)
    assert list(table["flag"]) == list(table["u"] > 0.1)


def test_memory_does_not_grow_with_the_data(trained, tmp_path):
    peaks = []
    for count in (9_000, 9_000, 90_000):
        np.savez_compressed(tmp_path / "a.npz", images=np.zeros((count, 8, 8), np.uint8))
        tracemalloc.start()
        assert rayx.predict(trained, tmp_path / "a.npz", tmp_path / "p.parquet").samples == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_failed_prediction_leaves_the_old_file(trained, tmp_path):
    (tmp_path / "p.csv").write_text("precious")
    with pytest.raises(
        rayx.InputError, match=r"shape \(1, 9, 9\), but the run's models take \(1, 8, 8\)"
    ):
        rayx.predict(trained, np.zeros((3, 9, 9), np.uint8), tmp_path / "p.csv")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("p.csv", "precious")]


def test_without_a_head_there_is_no_u_until_one_is_added(tmp_path):
    run = rayx.train("mlp", "digits", tmp_path / "run", epochs=6, post_hoc=False).out
    before = {file: file.read_bytes() for file in Path(run).rglob("*.*")}
    analysis = rayx.analyze(run)
    assert list(analysis.uncertainty["scores"]) == ["margin", "max-softmax", "entropy", "energy"]
    assert any("no HCM outputs" in finding for finding in analysis.findings)
    assert rayx.predict(run, "digits", tmp_path / "p.csv").score == "margin"
    assert "u" not in pd.read_csv(tmp_path / "p.csv")
    with pytest.raises(rayx.InputError, match="val samples are not in this data"):
        rayx.uncertainty(run, (NOISE, np.arange(200) % 10))
    rayx.uncertainty(run, "digits", ood=np.zeros((5, 20, 20, 3), np.uint8))
    assert rayx.uncertainty(run, "digits", ood=NOISE).heads == 0
    assert all(file.read_bytes() == content for file, content in before.items())
    scores = rayx.analyze(
        run, report=tmp_path / "r.html", export_samples=tmp_path / "s.csv"
    ).uncertainty["scores"]
    model, samples = rayx.open_run(run).reference.load(), pd.read_csv(tmp_path / "s.csv")
    assert scores["hcm"]["test_auroc"] == pytest.approx(
        roc_auc_score(samples["label"] != samples["prediction"], samples["u"])
    )
    assert scores["hcm"]["test_auroc"] > 0.8
    energy = -model(torch.tensor(np.concatenate([TEST.inputs, NOISE]))).logsumexp(1).detach()
    assert scores["energy"]["ood_auroc"] == pytest.approx(
        roc_auc_score(np.arange(len(energy)) >= len(TEST), energy), abs=1e-4
    )


def test_foreign_samples_are_added_to_a_rashomon_set(searched, tmp_path):
    shutil.copytree(searched.out, tmp_path / "run")
    rayx.uncertainty(tmp_path / "run", "digits", ood=NOISE)
    found = rayx.analyze(tmp_path / "run", ensemble=False)
    assert found.trials == searched.evaluations
    assert "shared by all members" in found.uncertainty["hcm"]
    assert all(row["ood_auroc"] > 0.6 for row in found.uncertainty["scores"].values())
    assert found.uncertainty["recommended"] == "margin"


@pytest.mark.slow
def test_an_hcm_model_is_trained_searched_and_exported(ray_session, tmp_path):
    trained = rayx.train("cnn", "digits", tmp_path / "t", head="hcm", mixup=0.4, epochs=8)
    assert trained.test_accuracy > 0.93
    assert "energy" not in rayx.analyze(trained.out).uncertainty["scores"]
    found = rayx.rashomon(
        "cnn", "digits", tmp_path / "r", weights=trained.out, budget=10, ood=NOISE, evaluators=1
    )
    assert found.reference["test_loss"] == pytest.approx(trained.test_loss, rel=1e-3)
    assert rayx.analyze(found.out).uncertainty["hcm"] == "trained with the model"
    rayx.export(found.out, tmp_path / "m.pt2", member=0)
    logits = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(TEST.inputs))
    assert np.allclose(
        logits.softmax(1), np.exp(rayx.open_run(found.out).members[0].log_probs()), atol=1e-4
    )
    assert "d̂" in rayx.export(found.out, tmp_path / "m.safetensors", member=0).notices[0]


WITHOUT_RAYX = """
import sys, numpy as np, torch, safetensors.torch
from torch import nn
class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.head = nn.Linear(64, 128), nn.Linear(128, 10)
        self.fc2, self.fc3 = nn.Linear(128, 128), nn.Linear(128, 128)
    def forward(self, x):
        return self.head(self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu()).relu())
x, mine = torch.tensor(np.load("x.npy")), Mine()
mine.load_state_dict(safetensors.torch.load_file("m.safetensors"))
models = [mine, torch.export.load("m.pt2").module(), torch.export.load("three.pt2").module()]
np.save("out.npy", torch.stack([model(x).softmax(1) for model in models]).detach())
assert models[1](x[:1]).shape == (1, 10) and "rayx" not in sys.modules
"""


def test_exports_reproduce_the_logs_in_a_process_without_rayx(searched, tmp_path):
    for name in ("m.safetensors", "m.pt2"):
        rayx.export(searched.out, tmp_path / name, member=5)
    rayx.export(searched.out, tmp_path / "three.pt2", member="0,5,9", order=0.5)
    np.save(tmp_path / "x.npy", TEST.inputs)
    subprocess.run([sys.executable, "-c", WITHOUT_RAYX], cwd=tmp_path, check=True)
    logged = np.stack([rayx.open_run(searched.out).members[at].log_probs() for at in (0, 5, 9)])
    assert np.allclose(
        np.load(tmp_path / "out.npy"),
        np.exp([logged[1], logged[1], rayx.generalized_mean(logged, 0.5)]),
        atol=1e-4,
    )
    rayx.export(searched.out, tmp_path / "two.safetensors", member=[0, 5])
    both = nn.ModuleList(MLP((64,), 10) for _ in range(2))
    both.load_state_dict(safetensors.torch.load_file(tmp_path / "two.safetensors"))
    assert np.allclose(
        both[1](torch.tensor(TEST.inputs)).softmax(1).detach(), np.exp(logged[1]), atol=1e-4
    )


@pytest.mark.slow
def test_a_site_that_cannot_be_folded_is_named_and_the_program_prepares_its_inputs(
    ray_session, tmp_path
):
    options = {"skips": True, "resize": 6, "mean": 0.3, "epochs": 3, "budget": 10, "evaluators": 1}
    found = rayx.rashomon("resnet20", "digits", tmp_path / "r", fitness_samples=200, **options)
    with pytest.raises(rayx.InputError, match=r"layer1.0.skip \(a skip has no weights\).*\.pt2"):
        rayx.export(found.out, tmp_path / "m.safetensors", member=0)
    rayx.export(found.out, tmp_path / "m.pt2", member=0)
    program, images = torch.export.load(tmp_path / "m.pt2").module(), torch.tensor(TEST.inputs)
    logged = np.exp(rayx.open_run(found.out).members[0].log_probs())
    for batch in (images, nn.functional.interpolate(images, 6, mode="bilinear", antialias=True)):
        assert np.allclose(program(batch).softmax(1), logged, atol=1e-3)


def regress(config):
    from ray import tune

    from rayx.hcm import Arc, HCMOutput

    arc = Arc(torch.tensor([-6.0, 6]))
    for seed, split in enumerate(("val", "test")):
        noise = torch.linspace(0.05, 1, 2000)
        y = noise * torch.randn(2000, generator=torch.Generator().manual_seed(seed))
        believed = (noise if config["informed"] else noise.flip(0)) / arc.unit
        direction = arc.encode(torch.zeros(2000)) * torch.exp(-(believed**2) / 2)[:, None]
        rayx.log_predictions(HCMOutput(torch.ones(2000), direction, arc), y, split)
    tune.report({"loss": 0})


def test_regression_trials_are_ranked_by_their_uncertainty(ray_session, tmp_path):
    spec = {"trainable": regress, "metric": "loss", "mode": "min", "k": 1, "r": 1}
    rayx.sweep(
        spec | {"contenders": {"a": {"informed": False}, "b": {"informed": True}}},
        tmp_path / "s",
        evaluators=1,
    )
    best, worst = rayx.analyze(tmp_path / "s", report=tmp_path / "r.html").uncertainty["trials"]
    assert (best["trial"], worst["trial"]) == (1, 0) and best["spearman"] > 0.5 > -0.5 > worst[
        "spearman"
    ]
    assert (best["within_1_sigma"], best["within_2_sigma"]) == pytest.approx(
        (0.683, 0.954), abs=0.025
    )


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_a_trained_model_is_exported_as_a_program(model, tmp_path):
    run = rayx.train(model, "digits", tmp_path / "run", epochs=1, post_hoc=False).out
    rayx.export(run, tmp_path / "m.pt2")
    logits = torch.export.load(tmp_path / "m.pt2").module()(torch.tensor(TEST.inputs))
    assert np.allclose(logits.log_softmax(1), rayx.open_run(run).reference.log_probs(), atol=1e-4)


def test_flags_go_by_the_score_that_is_asked_for_or_that_is_best(trained, tmp_path):
    def flagged(run, **options):
        score = rayx.predict(run, "digits", tmp_path / "p.csv", **options).score
        table = pd.read_csv(tmp_path / "p.csv")
        second, first = np.sort(table.filter(regex="^p_"))[:, -2:].T
        values = table["u"] if score == "u" else second / first
        assert values[table["flag"]].min() >= values[~table["flag"]].max()
        return score

    assert flagged(trained, score="u") == "u"
    assert flagged(trained) == rayx.analyze(trained).uncertainty["recommended"] == "margin"
    perfect = shutil.copytree(trained, tmp_path / "run") / "reference"
    predicted = np.load(perfect / "val_log_probs.npy").argmax(2)
    wrong = predicted != rayx.open_run(trained).record.labels("val")
    np.save(perfect / "val_log_probs.npy", np.log(0.01 + 0.9 * np.eye(10, dtype="f4")[predicted]))
    np.save(perfect / "val_hcm.npy", np.stack([wrong, np.full(wrong.shape, 1.1)], 2).astype("f4"))
    assert flagged(tmp_path / "run") == "u"


def test_a_sample_that_the_model_cannot_take_is_named(tmp_path):
    def build():
        return nn.Sequential(nn.Embedding(4, 8), nn.Flatten(), nn.Linear(8, 2))

    codes = np.arange(200)[:, None] % 4
    rayx.train(build, (codes, codes % 2), tmp_path / "run", epochs=2)
    codes[37] = 9
    with pytest.raises(rayx.InputError, match="On 37 the model raised IndexError"):
        rayx.predict(tmp_path / "run", codes, tmp_path / "p.csv", model=build)
