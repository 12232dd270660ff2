import json

import pytest
import torch
from ray import tune

import rayx

TOKEN = "hf_MADEUP123"


def folder_of(root, curves):
    """As Tune writes it, with `done` on the report at which it stopped each trial."""
    for number, losses in enumerate(curves):
        (root / f"t{number}").mkdir()
        config = {"lr": number, "token": TOKEN, "env": {"key": TOKEN}}
        reports = (
            {"loss": loss, "training_iteration": n, "done": n == len(losses), "config": config}
            for n, loss in enumerate(losses, 1)
        )
        (root / f"t{number}" / "result.json").write_text("\n".join(map(json.dumps, reports)))
    return root


@pytest.mark.parametrize(
    ("curves", "best"),
    [([[0.2, 0.4, 0.5], [0.3]], 0), ([[0.9, 0.6, 0.5], [0.3]], 1)],
    ids=["stopped for being behind", "stopped at its goal"],
)
def test_a_trial_that_a_scheduler_stopped_is_not_the_best(tmp_path, curves, best):
    assert rayx.analyze(folder_of(tmp_path, curves), metric="loss").best["config"] == {"lr": best}


def test_a_constant_stays_one_beside_a_trial_that_logged_no_config(tmp_path):
    (folder_of(tmp_path, [[1], [2]]) / "t9").mkdir()
    (tmp_path / "t9" / "error.txt").write_text("RuntimeError: out of memory")
    found = rayx.analyze(tmp_path, metric="loss", report=tmp_path / "r.html")
    assert (found.failed, found.best["config"]) == (1, {"lr": 0})
    assert TOKEN not in f"{found}{(tmp_path / 'r.html').read_text()}"


def test_only_the_weights_of_a_search_keep_a_constant(ray_session, tmp_path):
    def train(config):
        assert config["hub"]["token"] == TOKEN
        rayx.log_weights(torch.nn.Linear(1, 2))
        tune.report({"loss": config["lr"]})

    space, out = {"lr": tune.uniform(0, 1), "hub": {"token": TOKEN}}, tmp_path / "run"
    found = rayx.search(train, space, out, budget=2, evaluators=1)
    again = rayx.search(train, space, out, budget=2, evaluators=1, resume_if_exists=True)
    expected = {"lr": found.best["value"], "hub": {"token": TOKEN}}
    assert found.best["config"] == again.best["config"] == expected
    report = rayx.analyze(out, report=tmp_path / "r.html")
    with pytest.raises(rayx.InputError, match="was started with space") as refusal:
        rayx.search(
            train,
            space | {"hub": {"token": f"{TOKEN}4"}},
            out,
            budget=2,
            evaluators=1,
            resume_if_exists=True,
        )
    assert TOKEN not in f"{found}{again}{report}{refusal.value}{rayx.read_trials(out).to_csv()}"
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    holding = {file.name for file in files if TOKEN.encode() in file.read_bytes()}
    assert holding == {"weights.safetensors"}
