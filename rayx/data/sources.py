"""What `--data`, `--val` and `--test` may name."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rayx.data.files import holds_idx, read_idx_folder, read_npz
from rayx.data.images import holds_images, read_images
from rayx.data.named import read_named
from rayx.data.objects import read_object
from rayx.data.schema import OPTIONS, Reading
from rayx.data.split import Data
from rayx.data.tables import is_table, read_table
from rayx.data_names import NAMES, canonical_name
from rayx.errors import InputError, listing, nearest
from rayx.settings import flag
from rayx.user_code import call, load_function, names_a_function


def read_data(
    data: Any, *, val: Any = None, test: Any = None, reading: Reading | None = None
) -> Data:
    """The splits of `data`, with `val` and `test` in place of its own where they are given.

    Each is a name, a path, `file.py:function`, a function, arrays or torch Datasets.
    """
    reading = reading or Reading()
    found = _read(data, reading)
    if found.schema is None:
        for name in (
            name
            for name in (*OPTIONS, "drop", "categorical", "classes")
            if getattr(reading.settings, name)
        ):
            raise InputError(
                f"{flag(name)} is for a table or a folder of images, and --data is neither."
            )
    splits = dict(found.splits)
    for name, source in (("val", val), ("test", test)):
        if source is None:
            continue
        offered = _read(source, replace(reading, schema=found.schema)).splits
        if name not in offered and len(offered) > 1:
            raise InputError(
                f"--{name} names data with the splits {listing(offered)} and none called {name}. "
                "Name data with that split, or with only one."
            )
        splits[name] = replace(offered.get(name) or next(iter(offered.values())), source=name)
    return replace(found, splits=splits, unsplit=found.unsplit and len(splits) == 1)


def resolve(source: Any) -> Any:
    """A name in `NAMES`, a `Path` that exists, or the objects that a function returns."""
    if names_a_function(source):
        source = load_function(source)
    if callable(source):
        source = call(source)
    if not isinstance(source, str | Path):
        return source
    path = Path(source).expanduser()
    name = canonical_name(source) if isinstance(source, str) else None
    if name or path.exists():
        return name or path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no file or folder {source}.")
    raise InputError(f"There is no data set or file {str(source)!r}. {nearest(str(source), NAMES)}")


def _read(source: Any, reading: Reading) -> Data:
    source = resolve(source)
    if is_table(source):
        return read_table(source, reading)
    if not isinstance(source, Data):
        reading.known("images")
    if holds_images(source) and not holds_idx(source):
        return read_images(source, reading)
    if isinstance(source, Path):
        return read_idx_folder(source) if source.is_dir() else read_npz(source)
    return read_named(source) if isinstance(source, str) else read_object(source)
