"""The CUDA path of every command, on a GPU that torch is only made to believe in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("pretended_gpu")


def test_no_command_does_what_cuda_would_refuse(tmp_path):
    path = os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PRETENDED_GPU_LOG": str(tmp_path / "log")}
    for name in ("RAY_AUTH_TOKEN_PATH", "CUDA_VISIBLE_DEVICES"):
        environment.pop(name, None)
    command = [sys.executable, FOLDER / "every_command.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    planted = (tmp_path / "log.planted").read_text()
    assert all(what in planted for what in ("on both devices", "numpy of", "an index on the GPU"))
    lines = (tmp_path / "log").read_text().splitlines()
    assert [line for line in lines if not line.startswith("used")] == []
    assert len(lines) >= 2, "An evaluator of the fixed layers and one of the search use the GPU."
    found = json.loads(done.stdout)
    assert found["device"] == "a pretended GPU" and found["pool"] == found["here"]
    assert found["here"][:5] == pytest.approx(found["cpu"][:5], rel=2e-3)
