"""The command line: it parses, calls and prints."""

import gc

import typer

import rayx
from rayx.cli.command import Flags, function_for
from rayx.cli.commands import PANELS

app = typer.Typer(
    help="Find equally good models that disagree, and check which conclusions of a search hold up."
    "\n\nExample: rayx demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _commands in PANELS.items():
    for _name, _command in _commands.items():
        _flags = type("Flags", (Flags,), {"declared": _command})
        app.command(_name, cls=_flags, rich_help_panel=_panel)(function_for(_name, _command))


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
