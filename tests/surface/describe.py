"""What programs can rely on: exported names, their arguments, and the command line's flags.

Run it at a release to write that release's snapshot: python describe.py > release-N.json
"""

import dataclasses
import inspect
import json
from importlib import import_module

import typer

PACKAGES = [
    "rayx",
    *(f"rayx.{name}" for name in ("analysis", "data", "film", "hcm", "nas", "report", "results")),
    *(f"rayx.{name}" for name in ("runs", "searchers", "settings", "trainables")),
]


def parameters(function):
    """'name', 'name=default' or '*name', with a bare '*' before those that are keywords only."""
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind == parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in found):
            found.append("*")
        default = parameter.default
        shown = repr(default) if isinstance(default, str | int | float | tuple | None) else "…"
        found.append(stars + name + ("" if default is parameter.empty else f"={shown}"))
    return found


def members(cls):
    """The public attributes that rayx itself gives a class; None for those that are not called."""
    if hasattr(cls, "model_fields"):
        found = {"__init__": ["*", *(f"{k}={v.default!r}" for k, v in cls.model_fields.items())]}
    else:
        found = {"__init__": parameters(cls)} if inspect.isfunction(cls.__init__) else {}
    if dataclasses.is_dataclass(cls):
        found |= {field.name: None for field in dataclasses.fields(cls)}
    for owner in [owner for owner in cls.__mro__ if owner.__module__.startswith("rayx")]:
        for name in vars(owner):
            if not name.startswith(("_", "model_")):
                value = getattr(cls, name, None)
                found[name] = (
                    parameters(value) if inspect.isroutine(value) and callable(value) else None
                )
    return found


def surface():
    found = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = parameters(value) if inspect.isfunction(value) else None
            if (
                inspect.isclass(value)
                and value.__module__.startswith("rayx")
                and name != "InputError"
            ):
                found |= {f"{path}.{key}": each for key, each in members(value).items()}
    for name, command in typer.main.get_command(import_module("rayx.cli").app).commands.items():
        for parameter in command.params:
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                found[f"rayx {name} {spelling}"] = [
                    "required" if parameter.required else "optional"
                ]
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(surface().items()))
    print("{\n" + ",\n".join(lines) + "\n}")
