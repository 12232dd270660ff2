"""What `--data`, `--val` and `--test` may name."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rayx.data.files import read_idx_folder, read_npz
from rayx.data.named import read_named
from rayx.data.objects import read_object
from rayx.data.split import Data
from rayx.data_names import NAMES, canonical_name
from rayx.errors import InputError, listing, nearest
from rayx.user_code import call, load_function, names_a_function


def read_data(data: Any, *, val: Any = None, test: Any = None) -> Data:
    """The splits of `data`, with `val` and `test` in place of its own where they are given.

    Each is a name, a path, `file.py:function`, a function, arrays or torch Datasets.
    """
    found = _read(data)
    splits = dict(found.splits)
    for name, source in (("val", val), ("test", test)):
        if source is None:
            continue
        offered = _read(source).splits
        if name not in offered and len(offered) > 1:
            raise InputError(
                f"--{name} names data with the splits {listing(offered)} and none called {name}. "
                "Name data with that split, or with only one."
            )
        splits[name] = replace(offered.get(name) or next(iter(offered.values())), source=name)
    return Data(splits, found.class_names)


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


def _read(source: Any) -> Data:
    source = resolve(source)
    if isinstance(source, Path):
        return read_idx_folder(source) if source.is_dir() else read_npz(source)
    return read_named(source) if isinstance(source, str) else read_object(source)
