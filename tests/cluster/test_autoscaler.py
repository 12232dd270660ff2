import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rayx
from nodes import ROOT, jobs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("autoscaler", "kinds"), [("2", ["rashomon", "contest", "nes", "sweep"]), ("1", ["rashomon"])]
)
def test_from_no_worker_up_and_down_again(autoscaler, kinds, trained, tmp_path):
    every = jobs(trained, tmp_path, size=4)
    commands = [[*map(str, every[kind]), "--out", kind] for kind in kinds]
    commands[0] += ["--device", "cuda"]
    commands.append([*map(str, every["rashomon"]), "--out", "checked", "--check"])
    script = [sys.executable, Path(__file__).with_name("autoscaled.py"), autoscaler]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [ROOT / "tests" / "isolated.sh", *script, json.dumps(commands)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert "Seen: " in done.stdout, done.stderr
    seen = json.loads(done.stdout.rpartition("Seen: ")[2].splitlines()[0])
    assert seen == [[0, 0, 2, 0]] * len(kinds) + [[0, 0, 0, 0]], done.stderr
    assert "Waiting for a node with 1 CPU and 1 GPU" in done.stderr
    for kind in kinds:
        summary = rayx.open_run(tmp_path / kind).summary
        assert any("a GPU that torch cannot use" in notice for notice in summary.notices), kind
