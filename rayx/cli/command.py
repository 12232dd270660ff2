"""What all commands share: flags made from settings, `--json`, notices and errors."""

import inspect
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, NoReturn, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

import rayx
from rayx.cli import shows
from rayx.commands.alternatives.settings import ALL
from rayx.core import feedback
from rayx.core.errors import InputError
from rayx.core.summary import Summary, strict_json
from rayx.report.terminal import plain
from rayx.settings import Settings, flag


class Argument(NamedTuple):
    """What a command takes besides its settings."""

    name: str
    help: str
    metavar: str | None = None
    kind: Any = str
    required: bool = False
    positional: bool = False

    def parameter(self) -> inspect.Parameter:
        usual = None if self.positional else "" if self.kind is bool else "TEXT"
        about: Any = {"help": self.help, "metavar": self.metavar or usual}
        spelling = "--json" if self.name == "as_json" else flag(self.name)
        marker = typer.Argument(**about) if self.positional else typer.Option(spelling, **about)
        return _keyword(self.name, Annotated[self.kind | None, marker], required=self.required)


class Flags(TyperCommand):
    """--reliance may stand without a value, which typer has no way to say."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt = [
            f"{word}={ALL}" if word == "--reliance" and following.startswith("--") else word
            for word, following in pairwise([*args, "--"])
        ]
        return super().parse_args(ctx, spelt)


class Command(NamedTuple):
    name: str
    help: str
    example: str
    arguments: Sequence[Argument]
    settings: type[Settings] = Settings

    def function(self) -> Callable[..., None]:
        """For typer, which reads the flags from its signature."""

        def run(as_json: bool, **arguments: Any) -> None:
            summary = self._call({k: v for k, v in arguments.items() if v is not None})
            if as_json or "--json" in arguments.get("command", ()):
                print(json.dumps(strict_json(summary)))
            else:
                getattr(shows, self.name)(summary)

        parameters = [
            *(argument.parameter() for argument in self.arguments),
            *(
                _keyword(name, _flag(self.settings, name, field))
                for name, field in self.settings.model_fields.items()
            ),
            Argument("as_json", "Print one JSON object on stdout.", kind=bool).parameter(),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__doc__ = f"{self.help}\n\nExample: rayx {self.name} {self.example}"
        return run

    def _call(self, given: dict[str, Any]) -> Summary:
        try:
            with _stdout_reserved(), _notices_shown(), _termination_interrupts():
                function = getattr(rayx, self.name)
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
    def emit(self, record: logging.LogRecord) -> None:
        feedback.console.print(f"Note: {plain(record.getMessage())}", style="yellow")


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
