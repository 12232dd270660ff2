import inspect
import subprocess
import sys

import pytest
import typer

import rayx
from rayx.cli import app
from rayx.commands.rashomon.settings import RashomonSettings
from support import cli_json, run_cli

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_json_and_a_function_with_the_same_names(name):
    command = COMMANDS[name]
    assert f"Example: rayx {name}" in command.help
    flags = {parameter.name for parameter in command.params}
    assert flags - inspect.signature(getattr(rayx, name)).parameters.keys() == {"as_json"}


def modules_after(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_and_reading_a_run_import_neither_torch_nor_ray(searched):
    assert not {"torch", "ray", "pandas"} & modules_after(
        "from rayx.cli import app; app(['--help'])"
    )
    assert not {"torch", "ray"} & modules_after(
        f"import rayx; rayx.open_run({searched.out!r}).members[0].z"
    )


@pytest.mark.slow
def test_a_users_files_from_the_command_line(ray_session, tmp_path):
    (tmp_path / "blocks.py").write_text(
        "from torch import nn\n"
        "import functools\n"
        "@functools.cache\n"
        "def gain():\n"
        "    return 1.0\n"
        "class Block(nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return nn.functional.linear(x * gain(), self.weight, self.bias)\n"
    )
    (tmp_path / "trainables.py").write_text(
        "from torch import nn\nfrom blocks import Block\n"
        "def build():\n"
        "    print('chatter')\n"
        "    return nn.Sequential(nn.Flatten(), Block(64, 32), nn.ReLU(), nn.Linear(32, 10))\n"
    )
    model = f"{tmp_path}/trainables.py:build"
    rayx.train(model, "digits", tmp_path / "trained", lr=0.02)
    done = run_cli(
        *("rashomon", "--model", model, "--data", "digits", "--weights", tmp_path / "trained"),
        *("--out", tmp_path / "run", "--budget", 20, "--json"),
    )
    summary = rayx.open_run(tmp_path / "run").summary
    assert done.stdout.count("\n") == 1
    assert f'"members": {summary.members}' in done.stdout
    assert summary.members > 0 < summary.search_seconds
    assert all(
        line.startswith(("Searching", "chatter", "Note: ")) for line in done.stderr.splitlines()
    ), done.stderr


@pytest.mark.slow
def test_the_demo(tmp_path):
    summary = cli_json("demo", cwd=tmp_path)
    stable, contested, fairer = (answer["finding"] for answer in summary["answers"][:3])
    assert "unstable" in stable and "worst case" in contested and fairer.startswith("Yes")
    assert all(
        text in (tmp_path / summary["report"]).read_text()
        for text in ("synthetic", "Does Adam beat SGD?")
    )


def test_a_mistake_exits_with_2_and_no_traceback(tmp_path):
    done = run_cli(
        "rashomon",
        "--model",
        "mlp",
        "--data",
        "digits",
        "--out",
        tmp_path / "a",
        "--evaluators",
        999,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: You asked for 999 evaluators")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": -1}, "--epsilon -1: should be greater than 0"),
        ({"epsilon": "nan"}, "--epsilon 'nan': should be a finite number"),
        ({"sigma": "big"}, "--sigma 'big': should be a valid number.*or should be 'auto'"),
        ({"lambda_": 2}, "--lambda 2"),
        ({"epsilom": 1}, "Did you mean epsilon"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(rayx.InputError, match=message):
        RashomonSettings.parse(**options)


def test_the_paper_preset_yields_to_what_is_given():
    settings = RashomonSettings.parse(preset="paper", bound="relative")
    assert (settings.sigma, settings.bound) == (0.2, "relative")


def test_defend_and_analyze_on_a_table_need_neither_torch_nor_ray(tmp_path):
    rows = [
        f"{name},{seed},{seed % 7 + gain}"
        for name, gain in (("a", 5), ("b", 0))
        for seed in range(30)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["method,seed,acc", *rows]))
    defend = [
        "defend",
        str(tmp_path / "t.csv"),
        "--group",
        "method",
        "--compare",
        "a",
        "b",
        "--metric",
        "acc",
    ]
    analyze = ["analyze", *defend[1:], "--report", str(tmp_path / "r.html")]
    for arguments in (defend, analyze):
        assert not {"torch", "ray"} & modules_after(f"from rayx.cli import app; app({arguments!r})")
    found = cli_json(*defend, "--rule", "paired", "--k", 10, "--r", 3)
    assert (found["share"], found["verdict"]) == (1, "better")
    assert found["split"] == {"k": 10, "r": 3, "wins": 3, "verdict": "better"}
    found = cli_json(*analyze, "--where", "seed<20", "--where", "seed>2")
    assert (found["trials"], found["best"]["trial"], found["best"]["value"]) == (34, 6, 11)
