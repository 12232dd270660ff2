"""The commands and code in the README and the docs are run as they stand."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?"
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
GUIDES = [page for page in PAGES if page.name.startswith("guide-")]


def blocks(page, kinds):
    return re.findall(rf"```({kinds})\n(.*?)```", page.read_text(), re.DOTALL)


def examples(page):
    own = [] if page in GUIDES else blocks(page, "sh|python")
    return [
        (kind, code) for kind, code in own if not code.startswith(("make", "pip", "python bench"))
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_reference_pages_are_those_of_the_code():
    for name, lines in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text("utf-8").splitlines() == "\n".join(
            lines()
        ).splitlines(), "run make format"


def is_said(line, output):
    """The same words, and figures within a fifth: they vary a little between processors. A … stands
    for anything.
    """
    pieces = re.split(f"({NUMBER}|…)", " ".join(line.split()))
    figures = [piece for piece in pieces[1::2] if piece != "…"]
    pattern = "".join(
        re.escape(piece) if at % 2 == 0 else ".*?" if piece == "…" else f"({NUMBER})"
        for at, piece in enumerate(pieces)
    )

    def numbers(texts):
        return [float(text.replace(",", "")) for text in texts]

    found = re.finditer(pattern, " ".join(output.split()))
    return any(numbers(own.groups()) == pytest.approx(numbers(figures), rel=0.2) for own in found)


def test_a_wrong_figure_would_be_noticed():
    assert is_said("77 of 100 cases … (77.0%)", "Yes:  79 of 100 cases flip\n(79.0%).")
    assert not is_said("77 of 100 cases", "37 of 100 cases")


def walk_through(page, folder):
    """Each command of a page, with the output that it shows and the output that it gives."""
    for name in ("examples/tuning.py", "clusters/local.sh", "clusters/loopback_ray.py"):
        shutil.copy(ROOT / name, folder)
    script, steps = [], []
    for number, (kind, code) in enumerate(blocks(page, "console|python")):
        if kind == "python":
            saved = re.match(r"# (\w+\.py)", code)
            (folder / (saved[1] if saved else f"step{number}.py")).write_text(code)
            script += [] if saved else [f"python step{number}.py"]
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
            script.append(f"{command} >{len(steps)}.out 2>&1" if shown else command)
            steps += [(command, shown)] * bool(shown)
    done = subprocess.run(
        ["bash", "-ec", "\n".join(script)], cwd=folder, env=ENVIRONMENT, timeout=900
    )
    outputs = [
        file.read_text() for at in range(len(steps)) if (file := folder / f"{at}.out").exists()
    ]
    assert done.returncode == 0, outputs[-1:]
    return [(*step, output) for step, output in zip(steps, outputs, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_walk_through_gives_the_figures_that_it_shows(page, tmp_path):
    for command, shown, output in walk_through(page, tmp_path):
        missing = [line for line in shown.splitlines() if not is_said(line, output)]
        assert not missing, f"{command}\n{output}"


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    # The example sweep has a test of its own, so here it is cut down.
    spec = (ROOT / "examples" / "optimizers.yaml").read_text()
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples" / "optimizers.yaml").write_text(
        re.sub("coarse: .*", "", spec.replace("k: 22", "k: 3"))
    )
    for kind, code in examples(page):
        command = ["bash", "-ec", code] if kind == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"
        promised = (
            re.findall(r"--(?:out|report|export-\w+) (\S+)", code) if "--check" not in code else []
        )
        assert [name for name in promised if not (tmp_path / name).exists()] == []
