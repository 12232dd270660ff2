"""Whether a command may write the file that it was asked to."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rayx.core.errors import InputError, blaming
from rayx.core.location import Location
from rayx.core.overwriting import will_write
from rayx.runs import layout

_FIRST_COLUMNS = ("sample", "trial", "source")
_REPORT_MARK = b"<title>rayx: "


def check_target(
    target: str | Path | None, suffixes: tuple[str, ...] = ("",), *, overwrite: bool = True
) -> None:
    """Refuse an input of the command or of a run that it opens, and a file in any run's folder."""
    if target is None:
        return
    if not str(target).lower().endswith(suffixes):
        raise InputError(f"{target} must end in {' or '.join(suffixes)}.")
    place = Location.of(target)
    with blaming(f"{target} cannot be written"):
        check_outside_runs(place)
        will_write(place)
        if not overwrite and place.is_file():
            raise InputError(f"{target} exists already. Give --overwrite to replace it.")


def check_outside_runs(place: Location) -> None:
    """New files may be put beside a run's own, and reports and tables there be written again."""
    kept = place.is_file() and not _is_report_or_table(place)
    path = Path(place.path)
    for own in [path] if place.filesystem else [path.parent.resolve() / path.name, path.resolve()]:
        for entry, folder in pairwise([own, *own.parents]):
            run = Location(str(folder), place.filesystem)
            if not (folder.name and (kept or entry.name in layout.RESERVED)):
                continue
            if (run / layout.MANIFEST).is_file():
                raise InputError(
                    f"{place} belongs to the run {run}, whose files are never overwritten. Write "
                    "outside that folder."
                )


def _is_report_or_table(file: Location) -> bool:
    """Whether it begins as those do that `analyze` and `predict` write."""
    with suppress(OSError, pa.ArrowException), file.open() as content:
        if file.name.lower().endswith(".parquet"):
            return pq.read_schema(content).names[0] in _FIRST_COLUMNS
        start = content.read(1024)
        first = start.decode("utf-8-sig", "replace").partition(",")[0]
        return _REPORT_MARK in start or first in _FIRST_COLUMNS
    return False
