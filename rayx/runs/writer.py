"""Writing a run folder. Files are added and never changed, and a marker comes last."""

import hashlib
import json
import os
import platform
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rayx
from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError, describe
from rayx.core.location import Location
from rayx.core.overwriting import inputs_so_far, will_write
from rayx.core.summary import strict_json
from rayx.runs import layout
from rayx.runs.arrays import write_array
from rayx.runs.cells import needed_columns
from rayx.runs.lock import claim
from rayx.runs.targets import check_outside_runs

_MODEL_LIBRARIES = (
    "sklearn",
    "xgboost",
    "lightgbm",
    "catboost",
    "torchvision",
    "timm",
    "transformers",
)
"""A run records the versions of those that have been imported, as its model's own has."""


def check_out(out: str | Path | Location) -> Path:
    """`out` as an absolute path, if a new run can be written there. Nothing is left behind."""
    root = Location.of(out)
    try:
        _check_unused(root, out)
        check_outside_runs(root)
        if root.filesystem:
            (probe := root / f".probe-{secrets.token_hex(4)}").write(b"")
            probe.remove()
            return Path(root.path)
    except OSError as error:
        raise InputError(
            f"--out {out} cannot be written ({describe(error)}). Check that it, or its "
            "bucket, exists, and your credentials."
        ) from None
    path = Path(root.path)
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not existing.is_dir():
        raise InputError(f"--out {out} cannot be a folder, because {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"--out {out} cannot be written: no permission in {existing}.")
    return path


def _check_unused(root: Location, out: object) -> None:
    names = {name for kind in root.entries() for name in kind}
    if layout.MANIFEST in names:
        raise InputError(
            f"{out} already holds a run, which is never overwritten. Choose a new --out, or "
            "continue a search with `rayx resume`."
        )
    for name in () if _never_began(root, names) else names & set(layout.OWN_NAMES):
        raise InputError(
            f"{out} already holds {name}, which a run would write. Choose a new --out."
        )
    for name in names & set(layout.OWN_NAMES):
        will_write(root / name)


def _never_began(root: Location, names: set[str]) -> bool:
    """Whether a writer ended here before it had written a manifest, or any result."""
    return layout.LOCK in names and not names & {layout.SUMMARY, layout.SHARDS}


class TrialRecord(NamedTuple):
    """What a run stores of one trial. The row has its number as `trial`."""

    row: dict[str, Any]
    arrays: Mapping[str, np.ndarray]


class RunWriter:
    """The one writer of a run: `add_*` what it starts with, `begin`, `add_trials`…, `finish`."""

    def __init__(self, out: str | Path | Location, *, _new: bool = True) -> None:
        self.root = Location.of(out)
        self.path = check_out(out) if _new else Path(self.root.path)
        try:
            self._lock = claim(self.root)
        except OSError as error:
            raise InputError(f"{out} cannot be written ({describe(error)}).") from error
        try:
            if _new:
                _check_unused(self.root, out)  # Another may have been quicker.
                for name in layout.OWN_NAMES:
                    (self.root / name).remove()
        except BaseException:
            self.close()
            raise
        self._digests: dict[str, str] = {}
        self.on_rows: Callable[[Sequence[Mapping[str, Any]]], None] = lambda _: None
        """Is given the rows of each call of `add_trials`, once they are written."""
        numbers = filter(str.isdecimal, (self.root / layout.SHARDS).entries()[0])
        self._shards, self._attempt = 1 + max(map(int, numbers), default=-1), 1

    @classmethod
    def reopen(cls, out: str | Path | Location) -> Self:
        """The writer of a run that exists, to add to it."""
        return cls(out, _new=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.release()

    def add_file(self, name: str, content: bytes) -> None:
        with self._failures_named():
            (self.root / name).write(content)
        if name.endswith(".safetensors") or name == layout.ESTIMATOR:
            self._digests[name] = hashlib.sha256(content).hexdigest()

    def add_array(self, name: str, array: np.ndarray) -> None:
        with self._failures_named():
            write_array(self.root / name, array)

    @contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self.root} cannot be written ({describe(error)}). What is there so far "
                "is whole, and `rayx resume` continues a search."
            ) from error

    def add_samples(
        self,
        split: str,
        ids: Sequence[str],
        labels: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        index: np.ndarray | None = None,
    ) -> None:
        one_number = labels.dtype.kind == "f" and labels.size == len(labels)
        label = labels.ravel() if labels.ndim == 1 or one_number else labels.tolist()
        columns = {"id": ids, "label": label, "row": np.arange(len(ids)) if rows is None else rows}
        columns |= {} if index is None else {"index": index}
        table = pa.table(columns | ({} if weights is None else {"weight": weights}))
        self.add_table(f"{layout.SAMPLES}/{split}.parquet", table)

    def add_cells(self, samples: str, cells: Any, schema: Mapping[str, Any] | None) -> None:
        """Store the needed columns of the DataFrame that the samples came from, if there is one."""
        if cells is not None:
            columns = {
                str(name): _column(own.astype(object).where(own.notna(), None).tolist())
                for name, own in needed_columns(cells, schema).items()
            }
            self.add_table(layout.cells_file(samples), pa.table(columns))

    def add_table(self, name: str, table: pa.Table) -> None:
        self.add_file(name, _parquet(table))

    def begin(self, kind: str, description: Mapping[str, Any]) -> None:
        """Write the manifest. From here on the folder opens as a run."""
        head = {"format_version": layout.FORMAT_VERSION, "kind": kind, **_stamp()}
        head |= {"files": self._digests, "inputs": inputs_so_far()}
        self.add_file(layout.MANIFEST, _json({**head, **description}))

    def begin_again(self, description: Mapping[str, Any]) -> None:
        """Note a further attempt. The run counts as unfinished until that finishes."""
        (self.root / layout.SUMMARY).remove()
        earlier = [
            name for name in (self.root / layout.ATTEMPTS).entries()[1] if name.endswith(".json")
        ]
        self._attempt = len(earlier) + 2
        about = {**_stamp(), "inputs": inputs_so_far(), **description}
        self.add_file(f"{layout.ATTEMPTS}/{self._attempt:04d}.json", _json(about))

    def add_trials(
        self, trials: Sequence[TrialRecord], weights: bytes | None = None, head: bytes | None = None
    ) -> None:
        """Write one shard. A single trial may bring its `weights` and its HCM `head`."""
        arrays: dict[str, dict[int, np.ndarray]] = {}
        for row, own in trials:
            for name, values in own.items():
                arrays.setdefault(name, {})[row["trial"]] = values
        if head:
            self.add_file(layout.head_file(trials[0].row["trial"]), head)
        self.add_shard(rows := [trial.row for trial in trials], arrays, weights)
        self.on_rows(rows)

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
        self._lock.check()
        if rows:
            rows = (
                [{**row, "attempt": self._attempt} for row in rows] if self._attempt > 1 else rows
            )
            columns = dict.fromkeys(key for row in rows for key in row)
            values = without_credentials({key: [row.get(key) for row in rows] for key in columns})
            table = pa.table({key: _column(own) for key, own in values.items()})
            self.add_file(f"{folder}/{layout.ROWS}", _parquet(table))
        else:
            marker["rows"] = False
        for name in owners:
            self.add_array(f"{folder}/{name}.npy", np.stack(list(arrays[name].values())))
        if weights is not None:
            self.add_file(f"{folder}/{layout.WEIGHTS}", weights)
            marker |= {} if owners else {"trials": [row["trial"] for row in rows]}
            marker["weights"] = self._digests[f"{folder}/{layout.WEIGHTS}"]
        self.add_file(f"{folder}/{layout.MARKER}", json.dumps(marker).encode())
        self._shards += 1

    def discard(self) -> None:
        """Remove the run, which has turned out to be of no use."""
        for name in layout.OWN_NAMES:
            (self.root / name).remove()
        self.close()

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Mark the run as complete. Paths are left out: a folder may move."""
        self.add_file(layout.SUMMARY, _json({k: v for k, v in summary.items() if k != "out"}))
        self.close()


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
    """Strict JSON without credentials. The entry `model` stays whole: categories may be URIs."""
    plain = strict_json(content)
    plain |= {key: without_credentials(own) for key, own in plain.items() if key != "model"}
    return (json.dumps(plain, indent=2) + "\n").encode()


def _stamp() -> dict[str, Any]:
    versions = {"rayx": rayx.__version__, "python": platform.python_version()}
    for name in ("torch", "ray", "cma", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    for module in _MODEL_LIBRARIES:
        if version := getattr(sys.modules.get(module), "__version__", None):
            versions[module.replace("sklearn", "scikit-learn")] = str(version)
    return {"created": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions}
