"""The commands and code in the README and the docs are run as they stand."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rayx.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?"
TIME = rf"{NUMBER} (?:ms|s|min|h)\b"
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
    skipped = ("make", "pip", "python bench", "tests/isolated.sh")
    return [(kind, code) for kind, code in own if not code.startswith(skipped)]


def unwritten(code, folder):
    """The outputs that its flags name, and that are not there."""
    named = [] if "--check" in code else re.findall(r"--(?:out|report|export-\w+) (\S+)", code)
    return [name for name in named if not (folder / name).exists()]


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


def is_close(shown, given):
    """The runs are seeded, so counts are exact and other figures hold to the digits shown. The last
    digit may be one off, since another processor's sums can fall on the other side of a rounding.
    """
    shown, given = (Decimal(text.replace(",", "")) for text in (shown, given))
    place = shown.as_tuple().exponent
    return abs(shown - given) <= (Decimal(10) ** place if place < 0 else 0)


def is_said(line, output):
    """The same words and figures. A … stands for anything, and a time for any other time."""
    pieces = re.split(f"({NUMBER}|…)", re.sub(TIME, "…", " ".join(line.split())))
    figures = [piece for piece in pieces[1::2] if piece != "…"]
    pattern = "".join(
        re.escape(piece) if at % 2 == 0 else ".*?" if piece == "…" else f"(?<![\\d.,])({NUMBER})"
        for at, piece in enumerate(pieces)
    )
    found = re.finditer(f"(?={pattern})", " ".join(output.split()))
    return any(all(map(is_close, figures, own.groups())) for own in found)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("77 of 1,000 cases … (7.7%), in 3 s.", True),
        ("(7.8%)", True),
        ("(7.9%)", False),
        ("78 of 1,000 cases", False),
        ("7 of 1,000 cases", False),
        ("77 of 1,001 cases", False),
    ],
)
def test_a_wrong_figure_would_be_noticed(line, said):
    assert is_said(line, "Yes:  77 of 1,000 cases flip\n(7.7%), in 1.5 min.") == said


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
        assert unwritten(code, tmp_path) == []


def test_the_readmes_commands_run(ray_session, tmp_path, monkeypatch):
    """In this process and with small budgets. `test_examples_run` takes them as they stand."""
    monkeypatch.chdir(tmp_path)
    found = examples(ROOT / "README.md")
    assert any(code.startswith("rayx ") for _, code in found)
    for kind, code in found:
        small = re.sub(r"(budget[ =])\d+", r"\g<1>20", code)
        if kind == "python":
            exec(small, {})
            continue
        for line in small.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if words[:1] == ["rayx"] and words[1] != "demo":
                done = CliRunner().invoke(app, words[1:], catch_exceptions=False)
                assert done.exit_code == 0 and done.stdout, f"{line}\n{done.output}"
                assert unwritten(line, tmp_path) == []
