import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rayx
from nodes import ROOT, jobs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmd"), reason="Slurm is not installed"),
]


@pytest.mark.parametrize(("script", "nodes"), [("one-node", 1), ("several-nodes", 2)])
def test_a_requeued_job_continues_its_run(script, nodes, trained, tmp_path):
    command = [ROOT / "tests" / "isolated.sh", Path(__file__).with_name("slurm.sh")]
    command += [ROOT / "clusters" / "slurm" / f"{script}.sbatch", nodes, "run"]
    # So short a search would start no Ray, but for the --timeout.
    command += [*jobs(trained, tmp_path, size=8)["rashomon"], "--timeout", 600]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # The Ray that other tests share keeps to loopback, by variables that a job would inherit.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    done = subprocess.run(
        list(map(str, command)),
        cwd=tmp_path,
        env=env | {"PATH": path, "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    log = "".join(file.read_text() for file in tmp_path.glob("job.log"))
    assert "JobState=COMPLETED" in done.stdout and "Restarts=1" in done.stdout, done.stderr + log
    run = rayx.open_run(tmp_path / "run")
    assert list(run.trials["trial"]) == list(range(1280))
    assert set(run.trials["attempt"].fillna(1)) == {1, 2} and run.summary.evaluators == nodes
    assert not list(tmp_path.glob(".rayx-job-*"))
