"""Opening a run as its command knows it, and going on with it."""

import inspect
from pathlib import Path
from typing import Any

from rayx.commands import COMMANDS, part
from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.core.summary import Summary
from rayx.core.user_code import names_a_function
from rayx.deployment.run import Run
from rayx.runs import Record
from rayx.settings import PoolSettings, flag


def open_run(path: str | Path | Location) -> Run:
    """Open a run folder, finished or not. No code in it is run.

    >>> run = rayx.open_run("runs/a")
    >>> model = run.members[0].load()
    """
    kind = Record(path).kind
    return (part(kind, "run") if kind in COMMANDS else Run)(path)


class ResumableRun(Run):
    """It goes on by a call of its job, with what it recorded."""

    extended_by: tuple[str, ...] = ()
    """The arguments of `rayx.resume` that give a finished run more to do."""

    def resume(self, **given: Any) -> Summary:
        job = part(self.record.kind, "job")
        takes = {*inspect.signature(job).parameters, "model", "data"}
        for name in given.keys() - takes:
            others = " or ".join(map(flag, self.extended_by))
            raise InputError(
                f"A run of `{self.record.kind}` takes no {flag(name)}."
                + f" It goes on with {others}." * bool(others)
            )
        timeout = {"timeout": self.record.about.settings.get("timeout")}
        return job(out=self.where, resume_if_exists=True, **timeout | self.arguments(given))

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """For its job: the recorded settings and inputs, except where others are `given`."""
        about = self.record.about
        if "data" not in {*given, *about.sources}:
            raise InputError(
                f"{self.where} does not say where its data came from. Give --data again."
            )
        settings = {k: v for k, v in about.settings.items() if k not in PoolSettings.model_fields}
        sources = {
            name: again(name, source, given.get(name))
            for name, source in about.sources.items()
            if name not in ("weights", "pool")
        }
        return settings | given | sources


def again(name: str, recorded: Any, given: Any) -> Any:
    """The input `name` as the user has `given` it, or else as the run has it.

    A manifest may be a stranger's, so code that it names is never run.
    """
    if given is not None or recorded is None:
        return given
    if not isinstance(recorded, str) or names_a_function(recorded):
        raise InputError(
            f"This run's {name} came from your own code, and a run holds none. Give --{name} again."
        )
    if Path(recorded).is_absolute() and not Path(recorded).exists():
        raise InputError(
            f"This run's {name} was {recorded}, which is gone. Say where it is with --{name}."
        )
    return recorded


class ReferenceRun(ResumableRun):
    """A run whose members are variants of the user's model."""

    varies_reference = True

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        from rayx.jobs.loading import architecture_of

        found, file = super().arguments(given), self.record.about.sources.get("weights")
        if isinstance(file, str) and Path(file).exists():
            found.setdefault("weights", file)
        return found if "model" in found else found | {"model": architecture_of(self.record, None)}
