"""rayx as users install and run it: away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
QUIET_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
pytestmark = pytest.mark.slow


def run(*command, cwd, path=Path(sys.executable).parent):
    env = {
        **os.environ,
        **QUIET_RAY,
        "PATH": f"{path}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "tests" / "offline"),
    }
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Of an empty environment. Both installs use it, since the dependencies take gigabytes."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    yield folder / "bin" / "python"
    shutil.rmtree(folder)


@pytest.mark.installs
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_beside_a_users_trainables(source, python, tmp_path):
    pip, wanted = (python, "-m", "pip"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", ROOT, "source", cwd=tmp_path)
        run(*pip, "wheel", "--no-deps", "./source", cwd=tmp_path)
        (wanted,) = tmp_path.glob("*.whl")
    run(*pip, "uninstall", "--yes", "rayx-search", cwd=tmp_path)
    run(*pip, "install", wanted, cwd=tmp_path)
    (tmp_path / "trainables.py").write_text("raise SystemExit('the wrong trainables')")
    assert run(
        python, "-c", "import rayx; print(rayx.searchers.__file__)", cwd=tmp_path
    ).stdout.startswith(str(python.parents[1]))
    done = run("rayx", "demo", cwd=tmp_path, path=python.parent)
    assert "Traceback" not in done.stderr and "ray" not in done.stderr.replace("rayx", "")
    report = (tmp_path / done.stdout.splitlines()[-1].removeprefix("Report: ")).read_text()
    titles = (
        "Would retraining change these decisions?",
        "Is an equally good model fairer?",
        "Which ensemble should I train?",
        "Which predictions should I distrust?",
        "Does Adam beat SGD?",
    )
    assert all(title in report for title in titles)
    if source == "wheel":
        run(*pip, "install", "pytest", "hypothesis", cwd=tmp_path)
        guides = (ROOT / "tests" / "test_docs.py", "-m", "slow", "-k", "walk_through")
        isolated = ROOT / "tests" / "isolated.sh"
        assert "4 passed" in run(isolated, python.with_name("pytest"), *guides, cwd=tmp_path).stdout


@pytest.mark.parametrize("user", ["auditor", "imaging", "engineer", "regression"])
def test_each_example_ends_in_a_report_without_noise(user, tmp_path):
    done = run(ROOT / "examples" / f"{user}.sh", cwd=tmp_path)
    assert len(list(tmp_path.rglob("*.html"))) == 1
    assert all(
        line.startswith(
            ("Note: ", "Training", "Searching", "Contesting", "Refitting", "Requirement")
        )
        for line in done.stderr.splitlines()
    ), done.stderr


NOTEBOOK = """
import asyncio, ray, rayx
from torch import nn

class Net(nn.Sequential):
    pass

async def cell():  # A notebook's code runs in __main__, inside an event loop.
    ray.init("local", num_cpus=2, include_dashboard=False)
    model = Net(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    rayx.train(model, "digits", "trained", lr=0.02)
    assert rayx.rashomon(model, "digits", "run", weights="trained", budget=20).members
    assert ray.is_initialized()
    assert ray.get(ray.remote(num_cpus=2)(lambda: "free").remote(), timeout=60) == "free"

asyncio.run(cell())
"""


def test_inside_an_event_loop_and_the_users_own_ray(tmp_path):
    run(sys.executable, "-c", NOTEBOOK, cwd=tmp_path)


SUBMITTING = "tests/test_submitting.py"
SEARCHES = [
    "tests/trainables",
    "tests/cluster/test_internals.py",
    "tests/cluster/test_resume.py",
    "tests/jobs/test_placement.py",
]
JOBS = [
    f"{SUBMITTING}::test_a_job_with_a_users_files_comes_home",
    f"{SUBMITTING}::test_predictions_come_home_and_survive_a_node",
]


@pytest.mark.installs
@pytest.mark.parametrize(
    ("ray", "version", "chosen"),
    [
        ("ray==2.52.0", "3.11", [*SEARCHES, f"{SUBMITTING}::test_a_ray_that_cannot_send_files"]),
        ("ray==2.53.0", "3.11", JOBS),
        ("ray", "3.13", SEARCHES + JOBS),
    ],
)
def test_the_lowest_and_the_newest_ray(ray, version, chosen, tmp_path, monkeypatch):
    """A search, a sweep, Ray's internals, Ray Data and a submitted job."""
    monkeypatch.setenv("PYENV_VERSION", version)  # Its commands exist even when not chosen.
    if not (base := shutil.which(f"python{version}")):
        pytest.skip(f"there is no python{version}")
    python = tmp_path / "venv" / "bin" / "python"
    run(base, "-m", "venv", tmp_path / "venv", cwd=tmp_path)
    run("git", "clone", ROOT, "source", cwd=tmp_path)
    run(python, "-m", "pip", "install", ray, "-e", "./source", "pytest", "hypothesis", cwd=tmp_path)
    command = ["tests/isolated.sh", python, "-m", "pytest", "-m", "", *chosen]
    run(*command, cwd=tmp_path / "source", path=python.parent)
    shutil.rmtree(tmp_path / "venv")
