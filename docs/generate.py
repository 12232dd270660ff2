"""Writes the pages that are made from the code: python docs/generate.py"""

import inspect
from pathlib import Path

import typer

import rayx
from rayx.cli import app
from rayx.report.terms import TERMS

NOTE = "This page is made from the code, by `python docs/generate.py`."


def row(*cells):
    return (
        "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"
    )


def commands():
    """A group of flags that several commands share is listed once."""
    lines, shared = (
        ["# Commands and flags", "", f"{NOTE} `rayx COMMAND --help-all` prints the same."],
        {},
    )
    for name, command in typer.main.get_command(app).commands.items():
        about, _, example = command.help.partition("\n\nExample: ")
        groups = {}
        for own in command.params:
            flag = " ".join(filter(None, [*own.opts, *own.secondary_opts, own.metavar]))
            flag = flag if flag.startswith("-") else own.metavar
            title = own.rich_help_panel if isinstance(own.rich_help_panel, str) else ""
            groups.setdefault(title, []).append(row(f"`{flag}`", own.help or ""))
        lines += ["", f"## rayx {name}", "", about, "", "```text", example, "```"]
        for title, rows in groups.items():
            first = shared.setdefault(tuple(rows), name) if title else name
            if first == name:
                lines += ["", row(title or "Argument", "meaning"), "|---|---|", *rows]
            else:
                lines += ["", f"{title}: as for [rayx {first}](#rayx-{first})."]
    return lines


def functions():
    lines = [
        "# Python functions",
        "",
        f"{NOTE} A function's further keywords are [its command's flags](commands.md).",
        "",
        "Each returns what `--json` prints, as a dict whose keys are also attributes. With "
        "[`require=`](audit.md#a-gate), that says whether it `passed`. Summaries and "
        "[runs](run-format.md) display as tables in a notebook. A user's mistake raises "
        "`rayx.InputError`. Notices go to the `rayx` logger, and into `notices`.",
    ]
    named = [(name, getattr(rayx, name)) for name in sorted(rayx.__all__)]
    named += [
        (f"searchers.{name}", getattr(rayx.searchers, name))
        for name in sorted(rayx.searchers.__all__)
    ]
    for name, thing in named:
        if not callable(thing) or name == "InputError":
            continue
        parameters = inspect.signature(
            inspect.unwrap(thing), follow_wrapped=False
        ).parameters.values()
        bare = inspect.Signature([own.replace(annotation=own.empty) for own in parameters])
        text = inspect.getdoc(thing) or ""
        text = (
            text.partition("\n\nSettings:")[0]
            if name in typer.main.get_command(app).commands
            else text
        )
        lines += ["", f"## rayx.{name}", "", "```text", f"{name}{bare}", "", text.strip(), "```"]
    return lines


def glossary():
    terms = sorted(TERMS, key=lambda term: term.name.casefold())
    head = ["# Glossary", "", f"{NOTE} A report explains the same terms where it uses them.", ""]
    return [
        *head,
        "| term | meaning |",
        "|---|---|",
        *(row(term.name, term.meaning) for term in terms),
    ]


def stub():
    """What type checkers and editors see of the package, whose own imports are lazy."""
    lines = [f"from . import {name} as {name}" for name in rayx._PACKAGES]
    for module, names in sorted(rayx._EXPORTS.items()):
        lines += [f"from .{module} import {name} as {name}" for name in names]
    return [f"# {NOTE.replace('page', 'file')}", *lines, "", "__version__: str"]


PAGES = {
    "commands.md": commands,
    "functions.md": functions,
    "glossary.md": glossary,
    "../rayx/__init__.pyi": stub,
}

if __name__ == "__main__":
    for page, lines in PAGES.items():
        (Path(__file__).parent / page).write_text("\n".join([*lines(), ""]), "utf-8")
