"""A command is a folder and a line, and no code outside the folders asks which kind a run is."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rayx
from rayx.cli import app
from rayx.cli.commands import PANELS
from rayx.cluster.session import copy_rayx
from rayx.commands import COMMANDS

USE = """
from pathlib import Path

import rayx
from rayx.cli import app
from rayx.submitting.staging import Bundle

app("probe --model linear --data digits --epochs 1 --out run".split(), standalone_mode=False)
print(type(rayx.open_run("run")).__name__, rayx.analyze("run", report="r.html").trials)
print(rayx.predict("run", "digits", "p.csv").members)
print(*Bundle(Path("b"), ["probe", "--out", "a"]).command)
"""


def test_a_copied_folder_and_one_line_make_a_whole_command(tmp_path):
    commands = copy_rayx(tmp_path) / "commands"
    for file in shutil.copytree(commands / "train", commands / "probe").glob("*.py"):
        text = file.read_text().replace("def train(", "def probe(")
        text = re.sub(r"Train(?=Run|Report)", "Probe", text.replace('out, "train"', 'out, "probe"'))
        file.write_text(text)
    table = commands / "__init__.py"
    table.write_text(table.read_text().replace('    "train",\n', '    "train",\n    "probe",\n'))
    done = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-3:] == ["ProbeRun 1", "1", "probe --out rayx_run"], done.stderr
    assert "rayx probe --model linear" in (tmp_path / "r.html").read_text()


def test_no_code_outside_the_commands_asks_for_a_kind_of_run():
    names, root = "|".join(COMMANDS), Path(rayx.__file__).parent
    asks = re.compile(rf'kind\)? (==|!=|in|not in) \(?"({names})"|isinstance\([^)]*[a-z]Run\)')
    files = [file for file in root.rglob("*.py") if root / "commands" not in file.parents]
    assert [file.name for file in files if asks.search(file.read_text())] == ["upgrade.py"]


@pytest.mark.parametrize("name", [name for panel in PANELS.values() for name in panel])
def test_help_fits_sixty_lines_and_the_full_help_has_every_flag(name):
    short, full = (
        CliRunner().invoke(app, [name, flag], env={"COLUMNS": "80"}).output
        for flag in ("--help", "--help-all")
    )
    assert "--json" in short and len(short.splitlines()) <= 60
    declared = next(panel[name] for panel in PANELS.values() if name in panel)
    known = {
        "require",
        *declared.settings.model_fields,
        *(each.name for each in declared.arguments),
    }
    assert set((declared.main or "").split()) <= known
    assert len(re.findall(r"^│ [ *]*--", full, re.M)) > len(declared.settings.model_fields)
