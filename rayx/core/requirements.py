"""`--require`: conditions on a command's summary, which make it a gate."""

import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

from rayx.core.errors import InputError, nearest
from rayx.core.summary import strict_json

HELP = (
    "Exit with 3 unless these hold of the keys of --json: 'churn<=0.05,reference.auc>=0.8'. The "
    "job is done either way."
)
Function = TypeVar("Function", bound=Callable[..., Any])
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"([^<>=!]+?)\s*(>=|<=|>|<|!=|==?)\s*([^<>=!]+)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.I)


class Verdict(TypedDict):
    requirement: str
    met: bool
    value: Any
    """The summary's, or None if it has none."""
    problem: str | None
    """Why there is no value to compare."""


class Requirement(NamedTuple):
    text: str
    key: str
    sign: str
    limit: float | str

    def judge(self, summary: Mapping[str, Any]) -> Verdict:
        """A figure that could not be had fails."""
        value, problem = _look_up(summary, self.key)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not problem and isinstance(self.limit, float) and not is_number:
            problem = f"{self.key} is no number"
        if not problem and is_number and isinstance(self.limit, str):
            problem = f"{self.key} is a number"
        if isinstance(value, bool) and str(self.limit).casefold() not in ("true", "false"):
            problem = f"{self.key} is true or false"
        if problem:
            return Verdict(requirement=self.text, met=False, value=None, problem=problem)
        if self.sign in _ORDERS:
            met = _ORDERS[self.sign](value, self.limit)
        elif isinstance(self.limit, float):
            met = math.isclose(value, self.limit) != (self.sign == "!=")
        else:
            met = (str(value).casefold() == self.limit.casefold()) != (self.sign == "!=")
        return Verdict(requirement=self.text, met=met, value=value, problem=None)


def requirements_in(given: str | Sequence[str] | None) -> list[Requirement]:
    found = []
    for text in (
        ",".join([given] if isinstance(given, str) else given).split(",")
        if given is not None
        else ()
    ):
        rule = _RULE.fullmatch(text := text.strip())
        number = rule and _NUMBER.fullmatch(rule[3])
        if not rule or (rule[2] in _ORDERS and not number):
            raise InputError(
                f"--require {text!r} must read KEY>=NUMBER, with >=, <=, >, <, == or !=. Put "
                "commas between several, write numbers as 0.8 or 80%, and quote it all for the "
                "shell."
            )
        limit = float(rule[3].rstrip("%")) / (100 if "%" in rule[3] else 1) if number else rule[3]
        found.append(Requirement(text, rule[1], rule[2], limit))
    return found


def _look_up(summary: Mapping[str, Any], key: str) -> tuple[Any, str | None]:
    """The value under a dotted key, or why there is none. A list's entries go by their numbers, or
    by the name of their `group`.
    """
    value, rest = strict_json(summary), key
    while rest and isinstance(value, dict | list):
        if isinstance(value, list):
            named = {
                str(own["group"]): own for own in value if isinstance(own, dict) and "group" in own
            }
            value = {str(at): own for at, own in enumerate(value)} | named
        fitting = [name for name in value if f"{rest}.".startswith(f"{name}.")]
        if not fitting:
            return None, f"there is no {key}. {nearest(rest.partition('.')[0], value)}".rstrip(". ")
        value, rest = value[max(fitting, key=len)], rest[len(max(fitting, key=len)) + 1 :]
    if rest or value is None or isinstance(value, dict | list):
        return None, f"{key} could not be had" if value is None else f"{key} is no single figure"
    return (float(value) if value in ("inf", "-inf") else value), None


def judged(summary: Any, requirements: Sequence[Requirement]) -> Any:
    """`summary`, with its `requirements` and whether it `passed` them all, if there are any."""
    if requirements:
        verdicts = [own.judge(summary) for own in requirements]
        summary.update(requirements=verdicts, passed=all(own["met"] for own in verdicts))
    return summary


def in_words(verdict: Verdict) -> str:
    value = verdict["value"]
    found = verdict["problem"] or f"it is {f'{value:.6g}' if isinstance(value, float) else value}"
    return f"{verdict['requirement']} is {'met' if verdict['met'] else 'not met'}: {found}."


def gated(inner: Function) -> Function:
    """Give a command's function the keyword `require`, unless it judges that itself."""
    signature = inspect.signature(inner)
    if "require" in signature.parameters:
        return inner

    @wraps(inner)
    def function(*arguments: Any, require: Any = None, **options: Any) -> Any:
        requirements = requirements_in(require)
        return judged(inner(*arguments, **options), requirements)

    keyword = inspect.Parameter("require", inspect.Parameter.KEYWORD_ONLY, default=None)
    function.__signature__ = signature.replace(parameters=[*signature.parameters.values(), keyword])  # type: ignore[attr-defined]
    return cast(Function, function)
