import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rayx
from rayx import InputError
from rayx.cluster.session import this_machine
from rayx.core.location import Location
from rayx.data import Preprocess
from rayx.film import Projection, find_sites
from rayx.film.evaluator import Evaluator
from rayx.runs import RunWriter, lock
from rayx.trainables import EvaluatorPool
from simulation import simulate
from support import blob_splits


@pytest.fixture
def cut_short(searched, tmp_path):
    """The shared search, as a kill in its fourth round would have left it."""
    out = Path(shutil.copytree(searched.out, tmp_path / "run"))
    (out / "summary.json").unlink()
    (out / "shards" / "000003" / "shard.json").unlink()
    for shard in sorted((out / "shards").iterdir())[4:]:
        shutil.rmtree(shard)
    return out


def test_a_resumed_and_extended_search_is_the_undisturbed_one(searched, cut_short):
    summary = rayx.resume(cut_short, budget=100, evaluators=1, cpus_per_evaluator=1)
    run, calm = rayx.open_run(cut_short), rayx.open_run(searched.out)
    assert summary.evaluations == run.manifest["settings"]["budget"] == 100
    assert list(run.trials["val_loss"][:80]) == list(calm.trials["val_loss"])
    assert list(run.trials["attempt"].fillna(1)) == [1] * 30 + [2] * 70
    assert 0 < summary.utilisation <= 1
    assert rayx.resume(cut_short) == json.loads(json.dumps(summary))


def test_changes_are_refused(cut_short, trained, tmp_path):
    other = rayx.train("mlp", "digits", tmp_path / "other", seed=1, epochs=5).out
    with pytest.raises(InputError, match="weights have changed"):
        rayx.resume(cut_short, weights=other)
    with pytest.raises(InputError, match="test data has changed"):
        rayx.resume(cut_short, test=(np.zeros((9, 1, 8, 8), np.float32), np.arange(9)))
    with pytest.raises(InputError, match=r"started with --epsilon 0.05, not 0.1"):
        rayx.rashomon(
            "mlp",
            "digits",
            cut_short,
            weights=trained,
            sigma=0.05,
            epsilon=0.1,
            resume_if_exists=True,
        )
    with RunWriter.reopen(cut_short), pytest.raises(InputError, match="being written by another"):
        rayx.resume(cut_short)
    assert not (cut_short / "attempts").exists()


def test_code_that_a_manifest_names_is_never_run(cut_short, tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    manifest = json.loads((cut_short / "rayx.json").read_text())
    manifest["sources"]["data"] = f"{tmp_path}/trap.py:f"
    (cut_short / "rayx.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="Give --data again"):
        rayx.resume(cut_short)
    assert not (tmp_path / "sprung").exists()


def test_a_start_that_died_before_its_manifest_does_not_block(tmp_path):
    with RunWriter(tmp_path) as writer:
        writer.add_file("weights.safetensors", b"half")
    assert rayx.train("mlp", blob_splits(), tmp_path, epochs=2).parameters > 0


def test_a_lease_blocks_only_while_its_holder_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 1)
    monkeypatch.setattr(lock, "_MISSED_BEATS", 2)
    first = lock.Lease(Location.of(tmp_path))
    with pytest.raises(InputError, match="being written"):
        lock.Lease(Location.of(tmp_path))
    first._released.set()  # Its heart stops, and the file stays.
    first._heart.join()
    second = lock.Lease(Location.of(tmp_path))
    with pytest.raises(InputError, match="being written"):
        first.check()
    second.release()


def test_a_lease_can_be_read_by_a_size_from_before_its_last_beat(tmp_path, monkeypatch):
    """That is how a bucket is read. A cut lease would look like another's."""
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 1000)
    lease, file = lock.Lease(Location.of(tmp_path)), tmp_path / ".rayx-lock"
    size, token = file.stat().st_size, json.loads(file.read_bytes())["token"]
    for beat in (10, 100, 10**8):
        lease._write(beat)
        assert json.loads(file.read_bytes()[:size])["token"] == token
    lease.release()


def crashing(config):
    if config["contender"] == "b" and not Path(config["flag"]).exists():
        Path(config["flag"]).touch()
        os._exit(1)
    return {"loss": config["x"]}


@pytest.mark.slow
def test_a_sweep_redoes_a_dead_workers_trial_and_can_be_extended(ray_session, tmp_path):
    space = {"x": {"uniform": [0, 1]}, "flag": str(tmp_path / "crashed")}
    spec = {
        "trainable": crashing,
        "metric": "loss",
        "mode": "min",
        "k": 2,
        "r": 1,
        "contenders": {"a": space, "b": space},
    }
    assert rayx.sweep(spec, tmp_path / "s", evaluators=1).failed == 0
    before = rayx.open_run(tmp_path / "s").trials
    with pytest.raises(InputError, match="Give --model again"):
        rayx.resume(tmp_path / "s", budget=7)
    assert rayx.resume(tmp_path / "s", model=crashing, budget=7, evaluators=1).trials == 8
    after = rayx.open_run(tmp_path / "s").trials
    assert after[:4][before.columns].equals(before) and after["config/seed"].nunique() == 4
    assert rayx.defend(tmp_path / "s", compare=("a", "b")).split["r"] == 2


@pytest.mark.parametrize("method", ["surrogate", "nes-re", "deep-ensemble"])
def test_an_extended_ensemble_search_keeps_its_beginning(method):
    options = {"method": method, "ensemble_size": 2, "candidates": 50}
    short = simulate(budget=8, **options)[1]
    finding, long = simulate(budget=14, earlier=[8], **options)
    assert [each.training for each in long[:8]] == [each.training for each in short]
    assert finding.members == [12, 13] and len({each.training for each in long}) == 14


def moody(config):
    marker = Path(config.get("stall_once", "/"))
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(config.get("sleep", 0.01))
    return {"pid": os.getpid()}


def test_a_stalled_evaluator_is_overtaken_and_a_hung_candidate_times_out(ray_session, tmp_path):
    with EvaluatorPool(moody, evaluators=2, alike=True) as pool:
        pool.wait()
        outcomes = pool.map([{"stall_once": tmp_path / "stalled"}, *[{}] * 5])
        assert len({outcome.scores["pid"] for outcome in outcomes}) == 1
    with EvaluatorPool(moody, evaluators=2, timeout=1) as pool:
        hung, fine = pool.map([{"sleep": 600}, {}])
    assert "timed out" in hung.scores["failure"] and "failure" not in fine.scores


class Cramped(nn.Linear):
    def forward(self, x):
        if len(x) > 40:
            raise torch.OutOfMemoryError
        return super().forward(x)


@pytest.mark.parametrize("fast", [True, False])
def test_the_batch_is_halved_until_it_fits(fast):
    model, x = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), Cramped(8, 3)), torch.rand(300, 6)
    projection = Projection.draw(find_sites(model, x[:2]), 2, 0)
    evaluator = Evaluator(model, projection, {"val": x.numpy()}, Preprocess(), fast=fast)
    expected = torch.cat([model(part) for part in x.split(30)])
    assert torch.allclose(evaluator.logits([0, 0], "val").T, expected, atol=1e-6)
    assert (evaluator.batch_size, evaluator.fast) == (37, fast)


def test_a_slurm_allocation_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert this_machine().cpus == 1


@pytest.mark.gpu
def test_an_evaluator_is_held_to_its_share_of_a_real_gpu(ray_session):
    class Greedy:
        def __init__(self, zero, device):
            self.device = device

        def __call__(self, config):
            total = torch.cuda.get_device_properties(0).total_memory
            try:
                return torch.empty(
                    int(total * config["share"]), dtype=torch.uint8, device=self.device
                ).ndim
            except torch.OutOfMemoryError:
                return 0

    with EvaluatorPool(
        Greedy, {"zero": torch.zeros(1)}, evaluators=1, gpus_per_evaluator=0.25
    ) as pool:
        assert [
            outcome.scores["value"] for outcome in pool.map([{"share": 0.3}, {"share": 0.1}])
        ] == [0, 1]
