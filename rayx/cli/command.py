"""What all commands share: flags made from settings, `--json`, notices and errors."""

import inspect
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from rayx import feedback
from rayx.cli.printing import plain
from rayx.errors import InputError
from rayx.settings import Settings, flag
from rayx.summary import Summary, strict_json

Model = Annotated[
    str,
    typer.Option(
        help="mlp, cnn, resnet20, vgg16, resnet50, torchvision:NAME, timm:NAME or file.py:function."
    ),
]
Data = Annotated[
    str,
    typer.Option(
        help="A table, a folder of images, an .npz, file.py:function, or a name: digits, mnist, "
        "fashion-mnist, cifar10, cifar100 or a MedMNIST set."
    ),
]
Out = Annotated[
    str, typer.Option(metavar="DIR", help="A new run folder, or an s3:// or gs:// URI.")
]
Val = Annotated[str | None, typer.Option(help="Validation data that the model never saw.")]
Test = Annotated[str | None, typer.Option(help="Test data that the model never saw.")]
Ood = Annotated[
    str | None, typer.Option(help="Samples of another kind, to judge the scores of doubt against.")
]
ResumeIfExists = Annotated[
    bool, typer.Option("--resume-if-exists", help="If --out holds this run, continue it.")
]
Check = Annotated[
    bool, typer.Option("--check", help="Load and check everything, estimate the cost, and stop.")
]
RunFolder = Annotated[str, typer.Argument(metavar="DIR", help="A run folder.")]
OwnModel = Annotated[
    str | None, typer.Option(help="file.py:function, if the run used your own model or space.")
]
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="DIR|TABLE...",
        help="rayx runs, Tune folders, or CSV, Parquet or JSON Lines tables.",
    ),
]
Compare = Annotated[
    tuple[str, str] | None, typer.Option(metavar="A B", help='The contenders in "A beats B".')
]
_Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]

Action = Callable[..., Summary]


def command(
    show: Callable[[Summary], None], settings: type[Settings] = Settings
) -> Callable[[Action], Callable[..., None]]:
    """Make a command of a function whose `**options` are those of `settings` that were given."""

    def decorate(action: Action) -> Callable[..., None]:
        @wraps(action)
        def run(as_json: bool, **arguments: Any) -> None:
            given = {
                k: v
                for k, v in arguments.items()
                if v is not None or k not in settings.model_fields
            }
            try:
                with _stdout_reserved(), _notices_shown(), _termination_interrupts():
                    summary = action(**given)
            except InputError as error:
                _fail(plain(error), 2)
            except KeyboardInterrupt as interrupt:
                code = 128 + (
                    signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT
                )
                _fail(
                    "Interrupted. What a search has written can be analyzed, and `rayx "
                    "resume` continues it.",
                    code,
                )
            if as_json or "--json" in given.get("command", ()):
                print(json.dumps(strict_json(summary)))
            else:
                show(summary)

        own = [p for p in inspect.signature(action).parameters.values() if p.kind != p.VAR_KEYWORD]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            *own,
            *(
                inspect.Parameter(
                    name, keyword, default=None, annotation=_flag(settings, name, field)
                )
                for name, field in settings.model_fields.items()
            ),
            inspect.Parameter("as_json", keyword, default=False, annotation=_Json),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _fail(message: str, code: int) -> None:
    feedback.console.print(f"Error: {message}" if code == 2 else message, style="red")
    raise typer.Exit(code)


def _flag(settings: type[Settings], name: str, field: FieldInfo) -> Any:
    """Values are passed on as text, so that the settings alone judge them."""
    owner = [cls for cls in settings.__mro__ if name in vars(cls).get("__annotations__", ())][-1]
    panel = (owner.__doc__ or "").strip().rstrip(".")
    spelling, text = flag(name), field.description
    if field.annotation is bool:
        spelling += f"/--no-{spelling[2:]}" if field.default else ""
        return Annotated[bool | None, typer.Option(spelling, help=text, rich_help_panel=panel)]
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
