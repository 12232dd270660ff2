"""What settings are made of: validation, errors that name a flag, and shared types."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
)

from rayx.core.errors import InputError, nearest
from rayx.core.objectives import Constraint, each_of
from rayx.core.overwriting import guarded
from rayx.core.requirements import gated

Function = TypeVar("Function", bound=Callable[..., Any])


def _as_sequence(value: Any) -> Any:
    """Accept '0.4,0.5', '0.4 0.5', a lone value, or a list or array of them."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None:
        return None
    items = value if isinstance(value, list | tuple) else [value]
    return [
        part
        for item in items
        for part in (
            item.strip("()[]").replace(",", " ").split() if isinstance(item, str) else [item]
        )
    ]


def _as_names(value: Any) -> Any:
    """As `_as_sequence`, for names that may hold spaces."""
    items = [value] if isinstance(value, str) else value
    return items and [
        part.strip() for item in items for part in str(item).split(",") if part.strip()
    ]


def _as_metrics(value: Any) -> Any:
    """'loss,size' is two metrics. 'Accuracy, %' and 'f(a,b)' are one each."""
    parts = (re.split(r",(?!\s|[^([]*[)\]])", str(item)) for item in each_of(value))
    return [name for names in parts for name in names if name] or None


def _as_constraints(value: Any) -> Any:
    try:
        return [str(Constraint.of(own)) for own in _as_names(value) or ()] or None
    except InputError:
        raise ValueError(
            "should read METRIC<=NUMBER, with <=, >=, < or >, and a number such as 1500.5 or 1e6"
        ) from None


def _as_size(value: Any) -> Any:
    sides = _as_sequence(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return sides * 2 if sides and len(sides) == 1 else sides


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
CommaSeparated = BeforeValidator(_as_sequence)
Names = BeforeValidator(_as_names)
ClassName = BeforeValidator(lambda name: name if name is None else str(name))
Size = BeforeValidator(_as_size)
_ONE_ALONE = PlainSerializer(lambda items: items[0] if items and len(items) == 1 else items)
Metrics = Annotated[tuple[str, ...] | None, BeforeValidator(_as_metrics), _ONE_ALONE]
Modes = Annotated[tuple[Literal["min", "max"], ...] | None, CommaSeparated, _ONE_ALONE]
Constraints = Annotated[tuple[str, ...] | None, BeforeValidator(_as_constraints)]


def flag(name: str) -> str:
    """The command line's spelling of a setting."""
    return "--" + name.rstrip("_").replace("_", "-")


def option(default: Any, help: str, **limits: Any) -> Any:
    return Field(default, description=help, **limits)


class Settings(BaseModel):
    """Frozen, validated settings."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def spelling(cls, name: str) -> str:
        """What an error calls a setting."""
        return flag(name)

    @classmethod
    def in_force(cls, options: Mapping[str, Any]) -> AbstractContextManager[None]:
        """What holds for all that a function does, once it has been given `options`."""
        return nullcontext()

    @classmethod
    def parse(cls, /, **options: Any) -> Self:
        """Validate `options`, or raise an `InputError` that names the wrong one."""
        for name in options.keys() - cls.model_fields.keys():
            raise InputError(f"There is no setting {name!r}. {nearest(name, cls.model_fields)}")
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise InputError(first["msg"].removeprefix("Value error, ")) from None
            name = str(first["loc"][0])
            rules = (
                e["msg"].removeprefix("Input ").removeprefix("Value error, ")
                for e in error.errors()
                if e["loc"][0] == name
            )
            given = f" {options[name]!r}" if name in options else ""
            raise InputError(
                f"{cls.spelling(name)}{given}: {', or '.join(dict.fromkeys(rules))}."
            ) from None


def takes(settings: type[Settings], *, gate: bool = True) -> Callable[[Function], Function]:
    """Show the settings that a function accepts as `**options` in its signature and `help()`, and
    keep it from overwriting the files that it is given. A `gate` also takes `require`.
    """

    def decorate(inner: Function) -> Function:
        @wraps(inner)
        def function(*arguments: Any, **options: Any) -> Any:
            given = inspect.signature(inner).bind(*arguments, **options).arguments
            with settings.in_force(options), guarded(given):
                return inner(*arguments, **options)

        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        fields = settings.model_fields
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in fields.items()
        ]
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        lines = [f"    {name}: {field.description}" for name, field in fields.items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Settings:", *lines])
        return cast(Function, gated(function) if gate else function)

    return decorate
