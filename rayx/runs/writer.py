"""Writing a run folder. Files are added and never changed, and a marker comes last."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rayx
from rayx.errors import InputError
from rayx.runs import layout
from rayx.runs.arrays import write_array
from rayx.runs.location import Location
from rayx.summary import strict_json


def check_out(out: str | Path) -> Path:
    """`out` as an absolute path, if a new run can be written there. Nothing is created."""
    if "://" in str(out):
        raise InputError(f"--out {out} is a URI. Write to a local folder, and copy it afterwards.")
    path = Path(out).expanduser().absolute()
    if (path / layout.MANIFEST).exists():
        raise InputError(
            f"{out} already holds a run, which is never overwritten. Choose a new --out."
        )
    for name in layout.OWN_NAMES:
        if (path / name).exists():
            raise InputError(
                f"{out} already holds {name}, which a run would write. Choose a new --out."
            )
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not existing.is_dir():
        raise InputError(f"--out {out} cannot be a folder, because {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"--out {out} cannot be written: no permission in {existing}.")
    return path


class RunWriter:
    """The one writer of a new run: `add_*` what it starts with, `begin`, `add_shard`…, `finish`."""

    def __init__(self, out: str | Path) -> None:
        self.path = check_out(out)
        try:
            # Only one of two runs that were started with the same --out can make this folder.
            (self.path / layout.SHARDS).mkdir(parents=True)
        except OSError as error:
            raise InputError(
                f"--out {out} cannot be written ({error.strerror}). Choose another."
            ) from None
        self._root = Location.of(self.path)
        self._shards = 0

    @classmethod
    def reopen(cls, record: Any) -> Any:
        from contextlib import nullcontext

        writer = cls.__new__(cls)
        writer._root, writer.path = record.root, Path(record.root.path)
        writer._shards = 1 + max(map(int, (record.root / layout.SHARDS).entries()[0]), default=-1)
        return nullcontext(writer)

    def add_file(self, name: str, content: bytes) -> None:
        (self._root / name).write(content)

    def add_array(self, name: str, array: np.ndarray) -> None:
        write_array(self._root / name, array)

    def add_samples(self, split: str, ids: Sequence[str], labels: np.ndarray) -> None:
        table = pa.table({"id": ids, "label": labels})
        self.add_file(f"{layout.SAMPLES}/{split}.parquet", _parquet(table))

    def begin(self, kind: str, description: Mapping[str, Any]) -> None:
        """Write the manifest. From here on the folder opens as a run."""
        head = {
            "format_version": layout.FORMAT_VERSION,
            "kind": kind,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": _versions(),
        }
        self.add_file(layout.MANIFEST, _json({**head, **description}))

    def add_shard(
        self,
        rows: Sequence[Mapping[str, Any]],
        arrays: Mapping[str, Mapping[int, np.ndarray]],
        weights: bytes | None = None,
        ood: str | None = None,
    ) -> None:
        """Rows with a `trial` number each, and for each name the arrays of some trials.

        A shard of one trial may hold its `weights`. `ood` is the fingerprint of a new --ood set.
        """
        folder = f"{layout.SHARDS}/{self._shards:06d}"
        owners = {name: list(by_trial) for name, by_trial in arrays.items() if by_trial}
        marker: dict[str, Any] = {"arrays": owners, **({"ood": ood} if ood else {})}
        if rows:
            columns = dict.fromkeys(key for row in rows for key in row)
            table = pa.table({key: _column([row.get(key) for row in rows]) for key in columns})
            self.add_file(f"{folder}/{layout.ROWS}", _parquet(table))
        else:
            marker["rows"] = False
        for name in owners:
            self.add_array(f"{folder}/{name}.npy", np.stack(list(arrays[name].values())))
        if weights is not None:
            self.add_file(f"{folder}/{layout.WEIGHTS}", weights)
        self.add_file(f"{folder}/{layout.MARKER}", json.dumps(marker).encode())
        self._shards += 1

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Mark the run as complete. Paths are left out: a folder may move."""
        self.add_file(layout.SUMMARY, _json({k: v for k, v in summary.items() if k != "out"}))


def _column(values: list[Any]) -> pa.Array:
    """A user's values may mix types, as the choices 'auto' and 3 do; those are stored as text."""
    try:
        return pa.array(values)
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array([None if value is None else str(value) for value in values])


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(strict_json(content), indent=2) + "\n").encode()


def _versions() -> dict[str, str]:
    versions = {"rayx": rayx.__version__, "python": platform.python_version()}
    for name in ("torch", "ray", "cma", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
