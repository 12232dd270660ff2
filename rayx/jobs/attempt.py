"""One go at a run: its start, or the continuation of what an earlier one left."""

import errno
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from rayx.data_names import canonical_name
from rayx.errors import InputError
from rayx.runs import Record, RunWriter, check_out
from rayx.settings import PoolSettings, RashomonSettings, flag
from rayx.summary import Summary, strict_json
from rayx.user_code import names_a_function

GIVEN_AGAIN = True
"""In a manifest's `sources`, for code and objects, which a run never holds."""
_MAY_CHANGE = {*PoolSettings.model_fields, "budget"}
# Runs that predate a setting had its default; but they can go on with or without these.
_HARMLESS = ("post_hoc", "sensitivity")


def noted(**sources: Any) -> dict[str, Any]:
    """What `rayx resume` needs to find the inputs again."""

    def note(source: Any) -> Any:
        if not isinstance(source, str | Path) or names_a_function(source):
            return GIVEN_AGAIN
        if "://" in str(source) or (isinstance(source, str) and canonical_name(source)):
            return str(source)
        return str(Path(source).expanduser().absolute())

    return {name: note(source) for name, source in sources.items() if source is not None}


class Attempt:
    """Holds the run's lock from the moment that there is a run, and to the end of its block."""

    def __init__(self, out: str | Path, kind: str, *, resume: bool) -> None:
        self._out, self._kind = out, kind
        self._writer: RunWriter | None = None
        self.earlier: Record | None = None
        """What is there already, if this continues a run."""
        if not (resume and Record.is_at(out)):
            check_out(out)
            return
        if Record(out).kind != kind:
            raise InputError(f"{out} holds a run of `rayx {Record(out).kind}`. Choose a new --out.")
        self._writer = RunWriter.reopen(out)
        self.earlier = Record(out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._writer:
            self._writer.close()
        if isinstance(error, Exception) and _disk_is_full(error):
            raise InputError(
                f"The disk is full. What is in {self._out} so far is whole: free some space, and "
                f"continue with `rayx resume {self._out}`."
            ) from error

    def same_settings(
        self, settings: Mapping[str, Any], spelling: Callable[[str], str] = flag
    ) -> None:
        recorded = self.earlier.manifest["settings"] if self.earlier else {}
        usual = {
            name: f.default
            for name, f in RashomonSettings.model_fields.items()
            if self.earlier and name not in _HARMLESS
        }
        for name, value in strict_json(settings).items():
            if name not in _MAY_CHANGE and recorded.get(name, usual.get(name, value)) != value:
                raise InputError(
                    f"{self._out} was started with {spelling(name)} "
                    f"{recorded.get(name, usual.get(name))}, not {value}. "
                    "Give the same, or choose a new --out."
                )

    def same_data(self, splits: Any) -> None:
        if self.earlier is None:
            return
        recorded = self.earlier.manifest["data"]
        wanted = {name: split["fingerprint"] for name, split in recorded["splits"].items()}
        for name, fingerprint in {
            **wanted,
            "ood": recorded.get("ood", {}).get("fingerprint"),
        }.items():
            split = getattr(splits, name)
            if (split.fingerprint if split else None) != fingerprint:
                raise InputError(
                    f"The {name} data has changed since {self._out} was started, so the run cannot "
                    "go on. Give the data that it was started with, or choose a new --out."
                )

    def finished(self, changes: Mapping[str, Any]) -> Summary | None:
        """The summary of a run that has nothing left to do."""
        if self.earlier is None or self.earlier.summary is None or changes:
            return None
        return Summary(self.earlier.summary, out=str(self._out))

    def begin(
        self,
        describe: Callable[[RunWriter], Mapping[str, Any]],
        pool: Mapping[str, Any],
        changes: Mapping[str, Any],
    ) -> RunWriter:
        """`describe` writes what a new run starts with, and returns its manifest. `changes` are the
        settings that a continuation raises.
        """
        if self._writer:
            self._writer.begin_again({"pool": pool, "settings": changes})
        else:
            self._writer = RunWriter(self._out)
            self._writer.begin(self._kind, {**describe(self._writer), "pool": pool})
        return self._writer


def _disk_is_full(error: BaseException | None) -> bool:
    while error is not None:
        if getattr(error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
        ) or "No space left on device" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False
