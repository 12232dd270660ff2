import ipaddress
import json
import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import torch.nn.functional as F
from ray import tune
from safetensors.torch import load_file

import networks
import rayx
from rayx import InputError
from rayx.analysis.capacity import rashomon_capacity
from rayx.data import read_data
from support import blob_splits

pytestmark = pytest.mark.usefixtures("ray_session")


def digits(run, split):
    """The samples of a split, found again from the ids in the run."""
    rows = [int(name.split("/")[1]) for name in run.record.samples(split)["id"]]
    source = read_data("digits").splits["test" if split == "test" else "train"]
    at = np.searchsorted(source.rows, rows)
    return torch.tensor(source.inputs[at]), torch.tensor(source.labels[at])


def test_members_are_exactly_the_candidates_within_the_bound(searched):
    run = rayx.open_run(searched.out)
    within = run.trials["val_loss"] <= run.reference.val_loss * 1.05
    assert run.trials["member"].tolist() == within.tolist()
    assert 0 < searched.members == within.sum() < searched.evaluations == 80
    assert searched.rashomon_ratio == within.mean()


def test_a_reloaded_member_has_its_recorded_validation_loss(searched):
    run = rayx.open_run(searched.out)
    x, y = digits(run, "val")
    for member in (run.reference, run.members[0], run.members[-1]):
        model = member.load()
        assert not model.training
        assert F.cross_entropy(model(x), y).item() == pytest.approx(member.val_loss, abs=1e-5)


@torch.no_grad()
def test_the_measures_equal_a_plain_computation_from_the_loaded_models(searched):
    run = rayx.open_run(searched.out)
    x, y = digits(run, "test")
    probs = torch.stack([member.load()(x).softmax(1) for member in (run.reference, *run.members)])
    changed = probs.argmax(2) != probs[0].argmax(1)
    true = probs[:, range(len(y)), y]
    losses = -true.log().mean(1)
    assert searched.ambiguity == pytest.approx(changed.any(0).float().mean().item())
    assert searched.discrepancy == pytest.approx(changed.float().mean(1).max().item())
    assert searched.vpr == pytest.approx((true.amax(0) - true.amin(0)).mean().item(), abs=1e-5)
    assert searched.capacity == pytest.approx(rashomon_capacity(probs.numpy()).mean(), abs=1e-4)
    assert searched.holds_on_test == pytest.approx(
        (losses[1:] <= 1.05 * losses[0]).float().mean().item()
    )
    assert searched.ambiguity > 0


def test_one_evaluator_finds_the_same_members_as_two_and_keep_changes_no_measure(
    searched, trained, tmp_path
):
    alone = rayx.rashomon(
        "mlp",
        "digits",
        tmp_path,
        weights=trained,
        budget=80,
        sigma=0.05,
        evaluators=1,
        cpus_per_evaluator=1,
        keep=3,
    )
    one, two = rayx.open_run(alone.out), rayx.open_run(searched.out)
    assert set(two.trials["evaluator"]) == {0, 1}
    assert [m.trial for m in one.members] == [m.trial for m in two.members]
    assert np.array_equal(one.record.stack("z"), two.record.stack("z"))
    assert (alone.ambiguity, alone.discrepancy, alone.vpr) == (
        searched.ambiguity,
        searched.discrepancy,
        searched.vpr,
    )
    assert alone.kept == 3
    with pytest.raises(InputError, match="--keep"):
        one.members[3].log_probs()


@pytest.mark.slow
def test_64_dimensions_find_members_with_no_sigma_given(trained, tmp_path):
    summary = rayx.rashomon(
        "mlp",
        "digits",
        tmp_path,
        weights=trained,
        dim=64,
        budget=64,
        islands=2,
        fitness_samples=300,
    )
    assert summary.rashomon_ratio > 0.3
    assert set(rayx.open_run(tmp_path).trials["island"]) == {0, 1}


@pytest.mark.slow
def test_no_members_is_a_result_with_advice(trained, tmp_path):
    summary = rayx.rashomon("mlp", "digits", tmp_path, weights=trained, dim=64, budget=16, sigma=1)
    assert (summary.members, summary.ambiguity, summary.vpr, summary.capacity) == (0, 0, 0, 1)
    assert "--sigma auto" in summary.advice
    assert rayx.open_run(tmp_path).members == []


@pytest.mark.slow
def test_a_users_one_logit_model_with_a_threshold_and_class_weights(tmp_path):
    data = {name: (x, (y == 0).astype(int)) for name, (x, y) in blob_splits().items()}

    def build():
        return networks.small_mlp(outputs=1)

    model = (
        rayx.open_run(rayx.train(build, data, tmp_path / "a", lr=0.02).out).members[0].load(build)
    )
    model.train()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    summary = rayx.rashomon(
        model, data, tmp_path / "b", budget=30, threshold=0.2, class_weight="balanced"
    )
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    run = rayx.open_run(summary.out)
    x, y = map(torch.tensor, data["val"])
    logit = run.members[0].load(build)(x)[:, 0]
    weights = torch.tensor([1.0, 2.0])[y]
    loss = (
        F.binary_cross_entropy_with_logits(logit, y.float(), weights, reduction="sum")
        / weights.sum()
    )
    assert run.members[0].val_loss == pytest.approx(loss.item(), abs=1e-5)
    x = torch.tensor(data["test"][0])
    positive = torch.stack(
        [m.load(build)(x)[:, 0].sigmoid() > 0.2 for m in (run.reference, *run.members)]
    )
    assert summary.ambiguity == pytest.approx(
        (positive != positive[0]).any(0).float().mean().item()
    )
    with pytest.raises(InputError, match=r"load\(build\)"):
        run.members[0].load()


@pytest.mark.parametrize(
    ("build", "path"), [(networks.Branching, "plain"), (networks.Signal, "fast")]
)
@pytest.mark.slow
def test_awkward_models_reach_the_evaluators(tmp_path, build, path):
    weights = rayx.train(build, blob_splits(), tmp_path / "a", lr=0.02).weights
    summary = rayx.rashomon(
        build, blob_splits(), tmp_path / "b", weights=load_file(weights), budget=10
    )
    assert summary.members > 0
    assert rayx.open_run(summary.out).manifest["pool"]["path"] == path
    assert any("through hooks" in notice for notice in summary.notices) == (path == "plain")


def test_a_run_is_never_overwritten(searched, trained):
    with pytest.raises(InputError, match="already holds a run"):
        rayx.rashomon("mlp", "digits", searched.out, weights=trained)


def test_check_estimates_and_writes_nothing(searched, trained, tmp_path):
    summary = rayx.rashomon("mlp", "digits", tmp_path / "a", weights=trained, check=True)
    assert summary.reference == pytest.approx(searched.reference, abs=1e-5)
    assert summary.evaluations == 640
    assert summary.estimated_seconds > 0
    assert not (tmp_path / "a").exists()


def test_tune_opens_the_attempt(searched):
    results = tune.ResultGrid(tune.ExperimentAnalysis(f"{searched.out}/tune/attempt-1"))
    best = max(result.metrics["max/log_fitness"] for result in results)
    assert (len(results), best) == (8, rayx.open_run(searched.out).trials["log_fitness"].max())


def test_a_moved_and_unfinished_run_opens(searched, tmp_path):
    moved = Path(
        shutil.copytree(searched.out, tmp_path / "moved", ignore=shutil.ignore_patterns("tune"))
    )
    assert (
        searched.out not in (moved / "rayx.json").read_text() + (moved / "summary.json").read_text()
    )
    (moved / "summary.json").unlink()
    (moved / "shards" / "000007" / "shard.json").unlink()
    run = rayx.open_run(moved)
    assert run.summary.evaluations == 70
    assert np.array_equal(
        run.members[0].log_probs(), rayx.open_run(searched.out).members[0].log_probs()
    )


def test_a_strangers_manifest_cannot_name_code_or_a_later_format(searched, tmp_path):
    manifest = Path(shutil.copytree(searched.out, tmp_path / "theirs")) / "rayx.json"
    content = json.loads(manifest.read_text())
    content["model"].update(family="builtin", name="theirs.py:build")
    manifest.write_text(json.dumps(content))
    with pytest.raises(InputError, match="Name this run's model yourself"):
        rayx.open_run(manifest.parent).members[0].load()
    manifest.write_text(json.dumps({**content, "format_version": 99}))
    with pytest.raises(InputError, match="format 99"):
        rayx.open_run(manifest.parent)


def test_the_local_ray_listens_on_loopback_only_and_reports_no_usage(searched):
    children = psutil.Process().children(recursive=True)
    sockets = [
        s for p in (psutil.Process(), *children) if p.is_running() for s in p.net_connections()
    ]
    addresses = [
        ipaddress.ip_address(s.laddr.ip) for s in sockets if s.status == psutil.CONN_LISTEN
    ]
    assert len(addresses) >= 3
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses), addresses
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


@pytest.mark.slow
def test_candidates_that_run_together_give_the_same_search(
    ray_session, trained, searched, tmp_path
):
    options = {"weights": trained, "budget": 80, "sigma": 0.05, "together": 4}
    together = rayx.rashomon("mlp", "digits", tmp_path, **options)
    ours, theirs = (rayx.open_run(each.out).trials for each in (together, searched))
    assert not any("no effect" in notice for notice in together.notices)
    assert np.allclose(ours["val_loss"], theirs["val_loss"], rtol=1e-4)
    assert ours["member"].tolist() == theirs["member"].tolist()
