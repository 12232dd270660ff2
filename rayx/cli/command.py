"""What all commands share: flags made from settings, `--json`, notices and errors."""

import inspect
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import pairwise
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

import rayx
from rayx.cli import shows
from rayx.commands import COMMANDS
from rayx.commands.command import Argument, Command
from rayx.core import feedback
from rayx.core.errors import InputError
from rayx.core.feedback import plain
from rayx.core.requirements import HELP, in_words
from rayx.core.summary import Summary, strict_json
from rayx.settings import Settings, flag


class Flags(TyperCommand):
    """What typer has no way to say: a short and a full help, and a flag whose value is optional."""

    declared: Command

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else args
        if "--help-all" in own:
            args = ["--help"]
        elif {"-h", "--help"} & set(own) and self.declared.main:
            self._shorten_help()
        bare = {flag(name): value for name, value in self.declared.bare.items()}
        spelt = [
            f"{word}={bare[word]}" if word in bare and following.startswith("--") else word
            for word, following in pairwise([*args, "--"])
        ]
        return super().parse_args(ctx, spelt)

    def _shorten_help(self) -> None:
        main = (self.declared.main or "").split()
        parameters: list[Any] = self.params
        self.params = [own for own in parameters if own.required or own.name in (*main, "as_json")]
        self.epilog = f"`rayx {self.name} --help-all` lists all {len(parameters)} flags."
        for own in self.params:
            own.rich_help_panel = None  # type: ignore[attr-defined]
            own.metavar = (
                "NAME" if len(own.metavar or "") > 12 and not own.required else own.metavar
            )

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):
            option.metavar = ""
        return option


def function_for(name: str, command: Command) -> Callable[..., None]:
    """For typer, which reads the flags from its signature."""

    def run(as_json: bool, **arguments: Any) -> None:
        summary = _call(name, {k: v for k, v in arguments.items() if v is not None})
        if as_json or "--json" in arguments.get("command", ()):
            print(json.dumps(strict_json(summary)))
        elif name in COMMANDS:
            shows.of_a_run(name, summary)
        else:
            getattr(shows, name)(summary)
        for verdict in summary.get("requirements", ()):
            style = "green" if verdict["met"] else "red"
            feedback.console.print(plain(f"Requirement {in_words(verdict)}"), style=style)
        if not summary.get("passed", True):
            raise typer.Exit(3)

    settings = command.settings
    parameters = [
        *map(_parameter, command.arguments),
        *(_keyword(key, _flag(settings, key, own)) for key, own in settings.model_fields.items()),
        _parameter(Argument("require", HELP, "RULES", list[str])),
        _parameter(Argument("as_json", "Print one JSON object on stdout.", kind=bool)),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = f"{command.help}\n\nExample: rayx {name} {command.example}"
    return run


def _call(name: str, given: dict[str, Any]) -> Summary:
    try:
        with _stdout_reserved(), _notices_shown(), _termination_interrupts():
            function = getattr(rayx, name)
            if "progress" in inspect.signature(function).parameters:
                given["progress"] = True
            return function(*given.pop("sources", ()), **given)
    except InputError as error:
        _fail(plain(error), 2)
    except KeyboardInterrupt as interrupt:
        _fail(
            "Interrupted. What a search has written can be analyzed, and `rayx resume` "
            "continues it.",
            128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT),
        )


def _parameter(argument: Argument) -> inspect.Parameter:
    name, text, metavar, kind, required, positional = argument[:6]
    usual = None if positional else "" if kind is bool else "TEXT"
    about: Any = {"help": text, "metavar": metavar or usual}
    spelling = "--json" if name == "as_json" else flag(name)
    marker = typer.Argument(**about) if positional else typer.Option(spelling, **about)
    return _keyword(name, Annotated[kind | None, marker], required=required)


def _keyword(name: str, annotation: Any, *, required: bool = False) -> inspect.Parameter:
    default = inspect.Parameter.empty if required else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _fail(message: str, code: int) -> NoReturn:
    feedback.console.print(f"Error: {message}" if code == 2 else message, style="red")
    raise typer.Exit(code)


def _flag(settings: type[Settings], name: str, field: FieldInfo) -> Any:
    """Values are passed on as text, so that the settings alone judge them."""
    owner = [cls for cls in settings.__mro__ if name in vars(cls).get("__annotations__", ())][-1]
    panel = (owner.__doc__ or "").strip().rstrip(".")
    spelling, text = flag(name), field.description
    if field.annotation is bool:
        spelling += f"/--no-{spelling[2:]}" if field.default else ""
        switch = typer.Option(spelling, help=text, metavar="", rich_help_panel=panel)
        return Annotated[bool | None, switch]
    kinds = list(_kinds(field.annotation))
    several = tuple in kinds
    words = [kind for kind in kinds if isinstance(kind, str)]
    placeholder = next((word for kind, word in _PLACEHOLDERS if kind in kinds), None)
    option = typer.Option(
        spelling,
        help=text + (f" Default: {field.default}." if field.default is not None else ""),  # type: ignore[operator]
        metavar="|".join(filter(None, [placeholder, *words])),
        rich_help_panel=panel,
    )
    return Annotated[list[str] | None, option] if several else Annotated[str | None, option]


_PLACEHOLDERS = ((int, "N"), (float, "X"), (str, "TEXT"), (Any, "TEXT"))


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types, containers and literal words that an annotation is made of."""
    origin = get_origin(annotation)
    if origin is Literal:
        yield from get_args(annotation)
        return
    yield origin or annotation
    for argument in get_args(annotation) if origin is not Callable else ():
        yield from _kinds(argument)


@contextmanager
def _stdout_reserved() -> Iterator[None]:
    """Send to stderr whatever a user's code, a library or a child process prints."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _termination_interrupts() -> Iterator[None]:
    """A scheduler's SIGTERM ends a command as tidily as Ctrl-C does."""

    def interrupt(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class _NoticePrinter(logging.Handler):
    """It gives each notice once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            feedback.console.print(f"Note: {plain(message)}", style="yellow")


@contextmanager
def _notices_shown() -> Iterator[None]:
    handler = _NoticePrinter()
    feedback.logger.addHandler(handler)
    feedback.logger.propagate = False
    try:
        yield
    finally:
        feedback.logger.propagate = True
        feedback.logger.removeHandler(handler)
