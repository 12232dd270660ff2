"""The command line: a file for each command, which parses, calls and prints."""

import gc
from collections.abc import Callable

import typer

import rayx
from rayx.cli import (
    analyze,
    defend,
    demo,
    export,
    nes,
    predict,
    rashomon,
    resume,
    sites,
    submit,
    sweep,
    train,
    uncertainty,
)

app = typer.Typer(
    help="Find equally good models that disagree, and check which conclusions of a search hold up."
    "\n\nExample: rayx demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Search": (
        demo.demo,
        train.train,
        rashomon.rashomon,
        nes.nes,
        sweep.sweep,
        resume.resume,
        sites.sites,
    ),
    "Use the results": (
        analyze.analyze,
        defend.defend,
        uncertainty.uncertainty,
        predict.predict,
        export.export,
    ),
    "On a cluster": (submit.submit, submit.status, submit.logs, submit.stop, submit.fetch),
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rayx {rayx.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    # Importing torch and Ray makes millions of objects that live to the end. Searching them for
    # garbage, on the way and again at exit, costs about a second.
    gc.set_threshold(100_000)
    try:
        app(prog_name="rayx")
    finally:
        gc.freeze()
