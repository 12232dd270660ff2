"""One go at a run: its start, or the continuation of what an earlier one left."""

import errno
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, Self, TypeVar

from rayx.core.credentials import without_credentials
from rayx.core.data_names import canonical_name
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices
from rayx.core.location import Location
from rayx.core.overwriting import will_write
from rayx.core.summary import Summary, strict_json
from rayx.core.user_code import names_a_function
from rayx.jobs.curves import Curves
from rayx.runs import Record, RunWriter, check_out
from rayx.runs.manifest import GIVEN_AGAIN
from rayx.runs.upgrade import predated, settings_to_compare
from rayx.settings import BoundSettings, PoolSettings, Settings, flag

_MAY_CHANGE = {*PoolSettings.model_fields, "budget", "limit", "refits"}

Own = TypeVar("Own", bound=Settings)
Held = TypeVar("Held")


def where_from(**sources: Any) -> dict[str, Any]:
    """The manifest's `sources`: the path or name by which `rayx resume` finds each input again."""

    def note(source: Any) -> Any:
        if not isinstance(source, str | Path) or names_a_function(source):
            return GIVEN_AGAIN
        if "://" in str(source) or (isinstance(source, str) and canonical_name(source)):
            return without_credentials(str(source))
        return str(Path(source).expanduser().absolute())

    return {name: note(source) for name, source in sources.items() if source is not None}


class Attempt:
    """What every job does around its own work. It collects the `notices` of its block, and holds
    the run's lock from the moment that there is a run.
    """

    def __init__(
        self, out: str | Path, kind: str, *, resume: bool = False, tables: Sequence[str] = ()
    ) -> None:
        """`tables` names the files that the job writes besides those of every run."""
        self._out, self._kind, self._held = out, kind, ExitStack()
        self.earlier: Record | None = None
        """What is there already, if this continues a run."""
        files = [Location.of(out) / name for name in tables]
        if not (resume and Record.is_at(out)):
            check_out(out)
            for table in filter(Location.is_file, files):
                raise InputError(
                    f"{out} already holds {table.name}, which this run would write. Choose a new "
                    "--out."
                )
            return
        if Record(out).kind != kind:
            raise InputError(f"{out} holds a run of `rayx {Record(out).kind}`. Choose a new --out.")
        for table in files:
            will_write(table)
        Record(out).trials  # noqa: B018 - it raises if a shard has been lost
        self._writer = self._held.enter_context(RunWriter.reopen(out))
        self.earlier = Record(out)

    def __enter__(self) -> Self:
        self.notices = self._held.enter_context(collect_notices())
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._held.close()
        if isinstance(error, Exception) and _disk_is_full(error):
            raise InputError(
                f"The disk is full. What is in {self._out} so far is whole: free some space, and "
                f"continue with `rayx resume {self._out}`."
            ) from error

    def hold(self, context: AbstractContextManager[Held]) -> Held:
        """Enter it, until the attempt ends."""
        return self._held.enter_context(context)

    def continued(self, settings: Own) -> Own:
        """`settings`, once they are seen to be those that the run was started with."""
        if self.earlier is None:
            return settings
        recorded = self.earlier.about.settings
        settings = settings.model_copy(update=predated(recorded, settings))
        if isinstance(settings, BoundSettings) and settings.epsilon == "auto":
            settings = settings.with_epsilon(recorded.get("epsilon", 0))
        self.check_same(settings_to_compare(recorded, settings), settings.model_dump(), flag)
        return settings

    def check_same(
        self,
        before: Mapping[str, Any],
        now: Mapping[str, Any],
        spelling: Callable[[str], str] = str,
    ) -> None:
        """Raise if a setting that must stay the same differs between `before` and `now`."""
        before, now = without_credentials([strict_json(before), strict_json(now)])
        for name, value in now.items():
            if name not in _MAY_CHANGE and before.get(name, value) != value:
                raise InputError(
                    f"{self._out} was started with {spelling(name)} {before[name]}, not {value}. "
                    "Give the same, or choose a new --out."
                )

    def check_data(self, splits: Any) -> None:
        """Raise if a split is not the one that the run was started with."""
        recorded = self.earlier.about.data.fingerprints if self.earlier else {}
        for name, fingerprint in recorded.items():
            if getattr(getattr(splits, name), "fingerprint", None) != fingerprint:
                raise InputError(
                    f"The {name} data has changed since {self._out} was started, so the run cannot "
                    "go on. Give the data that it was started with, or choose a new --out."
                )

    def finished(self, changes: Mapping[str, Any] | None = None) -> Summary | None:
        """The stored summary, if the run has finished and no setting `changes`."""
        if self.earlier is None or self.earlier.summary is None or changes:
            return None
        return Summary(self.earlier.summary, out=str(self._out))

    def begin(
        self,
        describe: Callable[[RunWriter], Mapping[str, Any]],
        pool: Mapping[str, Any] | None = None,
        changes: Mapping[str, Any] | None = None,
        sources: Mapping[str, Any] | None = None,
    ) -> RunWriter:
        """`describe` writes what a new run starts with, and returns its manifest. `changes` are the
        settings that a continuation raises, and `sources` the inputs that it replaces.
        """
        if self.earlier:
            self._writer.begin_again(
                {"pool": pool, "settings": changes or {}, "sources": sources or {}}
            )
        else:
            self._writer = self._held.enter_context(RunWriter(self._out))
            self._writer.begin(
                self._kind, {**describe(self._writer), "notices": self.notices, "pool": pool}
            )
        if not self._writer.root.filesystem:  # A bucket's files cannot grow.
            curves = Curves(self._writer.path, self.earlier.rows if self.earlier else [])
            self._writer.on_rows = self._held.enter_context(closing(curves)).add
        return self._writer

    def finish(self, *measures: Mapping[str, Any], **more: Any) -> Summary:
        summary = Summary(*measures, **more, notices=self.notices)
        self._writer.finish(summary)
        return Summary(summary, out=str(self._out))


def _disk_is_full(error: BaseException | None) -> bool:
    while error is not None:
        number = getattr(error, "errno", None)
        if number in (errno.ENOSPC, errno.EDQUOT) or "No space left on device" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False
