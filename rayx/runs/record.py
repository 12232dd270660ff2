"""Reading a run folder: finished or not, moved or not, local or behind a URI."""

import hashlib
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rayx.analysis.tasks import Classification, load_task, logged_task
from rayx.core.errors import InputError, blaming
from rayx.core.location import Location
from rayx.core.outcomes import Outcomes
from rayx.core.overwriting import protect_inputs_of_run
from rayx.core.task import Task
from rayx.runs import layout, upgrade
from rayx.runs.arrays import ArrayFile, Stack, read_array, undamaged
from rayx.runs.cells import needed_columns
from rayx.runs.manifest import Manifest


class Record:
    """A run's own files, as tables and arrays. It shows the shards that were complete when it
    first looked, so a run that is still being written can be read.
    """

    def __init__(self, where: str | Path | Location) -> None:
        self.root = Location.of(where)
        if not self.is_at(where):
            reason = (
                f"it has no {layout.MANIFEST}" if self.root.is_dir() else "there is no such folder"
            )
            if (self.root / layout.LOCK).is_file():
                reason = "it was stopped before it began. Run its command again"
            raise InputError(f"{where} is not a rayx run: {reason}.")
        self.manifest = read_json(self.root / layout.MANIFEST)
        version = self.manifest.get("format_version")
        if version != layout.FORMAT_VERSION:
            raise InputError(
                f"{where} is in run format {version}, and this rayx reads format "
                f"{layout.FORMAT_VERSION}. Upgrade rayx."
            )
        with undamaged(self.root / layout.MANIFEST):
            self.about = Manifest(**self.manifest)
            """The manifest with types."""
        folder = self.root / layout.ATTEMPTS
        later = [read_json(folder / name) for name in folder.entries()[1] if name.endswith(".json")]
        self._settings = [dict(self.manifest["settings"]), *(each["settings"] for each in later)]
        for changed in self._settings[1:]:
            self.manifest["settings"].update(changed)
            self.about.settings.update(changed)
        for each in later:
            self.about.sources.update(each.get("sources", {}))
        for each in (self.manifest, *later):
            protect_inputs_of_run(upgrade.inputs_of(each, self.root))

    @staticmethod
    def is_at(where: str | Path | Location) -> bool:
        with blaming(f"{where} cannot be read"):
            return (Location.of(where) / layout.MANIFEST).is_file()

    def history(self, setting: str) -> list[Any]:
        """The value that the run started with, and each that a later attempt raised it to."""
        return [settings[setting] for settings in self._settings if setting in settings]

    @property
    def kind(self) -> str:
        return self.about.kind

    @cached_property
    def task(self) -> Task:
        data = self.about.data
        if not data.splits and not self.about.task:  # Its trials were the user's own.
            return logged_task(
                lambda name: (self.stack(f"val_{name}") or self.stack(f"test_{name}")).shape[2:]
            )
        if self.about.task:
            return load_task(upgrade.saved_task(self.about))
        threshold = self.about.settings.get("threshold")
        return Classification(data.class_names, threshold, data.class_weights)

    @property
    def sample_weight(self) -> str | None:
        """The column by which the rows of its data count."""
        return (self.about.model.schema_ or {}).get("sample_weight")

    @property
    def terms(self) -> dict[str, Any]:
        """For a summary: the `rule` by which its models decide, and the `weighting` of its loss."""
        task = self.task
        positive = task.names[task.positive] if task.has_classes and task.has_cut_off else None
        classes = task.class_weights and np.array(task.class_weights).tolist()
        return {
            "rule": {"threshold": task.threshold, "positive": positive},
            "weighting": {"class_weights": classes, "sample_weight": self.sample_weight},
        }

    @property
    def written_task(self) -> Task:
        """The task that writes decisions as the data had its labels: in the words of a table or a
        folder, or else as numbers.
        """
        task = self.task
        worded = self.about.model.schema_ and task.names != task.numbered(len(task.names))
        return task if worded or not task.has_classes else replace(task, names=())

    def with_model(self, **entries: Any) -> None:
        """From here on, in memory. A user's own trials do not record what their models take."""
        self.about = self.about.model_copy(
            update={"model": self.about.model.model_copy(update=entries)}
        )

    def outputs(self, split: str) -> Stack:
        """The task's outputs of every trial that has them."""
        return self.stack(f"{split}_{self.task.array}")

    @property
    def has_finished(self) -> bool:
        return (self.root / layout.SUMMARY).is_file()

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """What the command printed with `--json`, or None if it has not finished. A summary that
        is known to be wrong counts as none, so that the run is measured again.
        """
        summary = read_json(self.root / layout.SUMMARY) if self.has_finished else None
        return None if summary is None or upgrade.is_wrong(summary, self.about) else summary

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each evaluated candidate, in order."""
        tables = [
            read_table(shard / layout.ROWS)
            for shard, marker in self._shards
            if marker.get("rows", True)
        ]
        self._check_whole([trial for table in tables for trial in table["trial"].to_pylist()])
        if not tables:
            return pd.DataFrame({"trial": np.empty(0, int)})
        try:
            table = pa.concat_tables(tables, promote_options="permissive").to_pandas()
        except pa.ArrowException:  # A user's column changed its type between shards.
            table = pd.concat([table.to_pandas() for table in tables])
        return table.sort_values("trial", ignore_index=True)

    def _check_whole(self, trials: list[int]) -> None:
        """A summary says how many trials there are. Variants of a reference are written in order,
        while trainings are written as they end, and may have gaps until the run has finished.
        """
        counts = [
            (self.summary or {}).get(key, 0) for key in ("evaluations", "trainings", "trials")
        ]
        expected = max(*counts, self.has_reference * (max(trials, default=-1) + 1))
        if len(trials) < expected:
            raise InputError(
                f"{self.root} has lost a shard: it holds {len(trials):,} of its {expected:,} "
                f"trials. Copy the folder again, with all of {layout.SHARDS}/."
            )

    def unchanged(self, name: str) -> bytes:
        """A file of weights or the like, once it is seen to be the one that was written."""
        with undamaged(file := self.root / name):
            content = file.read()
        known = {layout.WEIGHTS: self.about.model.fingerprint, **self.about.files}
        if name.startswith(layout.SHARDS):
            known[name] = read_json(file.parent / layout.MARKER).get("weights")
        if known.get(name) not in (None, hashlib.sha256(content).hexdigest()):
            raise InputError(
                f"{file} has changed since the run wrote it, and no longer goes with its results. "
                "Put the original back."
            )
        return content

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The same as dicts, in which only a trial that failed has a `failure`."""
        rows = self.trials.to_dict("records")
        return [
            {k: v for k, v in row.items() if k != "failure" or isinstance(v, str)} for row in rows
        ]

    def stack(self, name: str) -> Stack:
        """The array `name` of every trial that has one. A model that stands alone is trial 0."""
        if not (self.about.search or len(self.trials)):
            return self.reference_stack(name)
        rows = self._rows(name) if len(self.trials) else {}
        trials = sorted(rows.keys() - {layout.REFERENCE_TRIAL})
        return Stack(trials, [rows[trial] for trial in trials])

    def reference_stack(self, name: str) -> Stack:
        """The reference's array `name` as trial 0, if it has one."""
        file = self.root / layout.REFERENCE / f"{name}.npy"
        added = self._rows(name).get(layout.REFERENCE_TRIAL)
        return (
            Stack([0], [added or (ArrayFile(file), 0)])
            if added or file.is_file()
            else Stack([], [])
        )

    def _rows(self, name: str) -> dict[int, tuple[ArrayFile, int]]:
        """Where a trial has the array twice, the later shard stands."""
        rows: dict[int, tuple[ArrayFile, int]] = {}
        for shard, marker in self._shards:
            if name.startswith("ood_") and marker.get("ood", self._first_ood) != self.ood:
                continue
            file = ArrayFile(shard / f"{name}.npy")
            rows |= {trial: (file, row) for row, trial in enumerate(marker["arrays"].get(name, []))}
        return rows

    @property
    def _first_ood(self) -> str | None:
        return self.about.data.fingerprints["ood"]

    @cached_property
    def ood(self) -> str | None:
        """The fingerprint of the latest out-of-distribution set."""
        added = [marker["ood"] for _, marker in self._shards if "ood" in marker]
        return added[-1] if added else self._first_ood

    def weights_name(self, trial: int) -> str:
        """Within the run, the file of a trial that has weights of its own."""
        return f"{layout.SHARDS}/{self.weighted[trial].name}/{layout.WEIGHTS}"

    @cached_property
    def weighted(self) -> dict[int, Location]:
        """The trials that have such weights, and the shard of each."""
        return {
            trial: shard
            for shard, marker in self._shards
            if "weights" in marker or upgrade.has_unlisted_weights(self.about, shard)
            for trial in marker.get("trials") or next(iter(marker["arrays"].values()), ())
        }

    def samples(self, split: str) -> pd.DataFrame:
        """The `id` and `label` of each sample of val or test."""
        return read_table(self.root / layout.SAMPLES / f"{split}.parquet").to_pandas()

    def has_samples(self, split: str) -> bool:
        return (self.root / layout.SAMPLES / f"{split}.parquet").is_file()

    def labels(self, split: str) -> np.ndarray:
        """The targets: classes as (samples,), and any others as (samples, k)."""
        labels = self.samples(split)["label"].to_numpy()
        return (
            labels
            if labels.dtype.kind in "iu"
            else np.array(labels.tolist()).reshape(len(labels), -1)
        )

    def outcomes(self, split: str) -> Outcomes:
        """The targets, together with the samples' weights and clusters."""
        samples = self.samples(split)
        weights = samples["weight"].to_numpy(float) if "weight" in samples else None
        return Outcomes(self.labels(split), weights, self._clusters(split))

    @property
    def split_by(self) -> str | None:
        """The column, or the pattern in a file's path, that names groups such as patients."""
        return (self.about.model.schema_ or {}).get("split_by")

    def _clusters(self, split: str) -> np.ndarray | None:
        """The number of each sample's group of --split-by, if the run knows those."""
        if not self.split_by:
            return None
        if (file := self.root / layout.clusters_file(split)).is_file():
            return read_array(file)
        ids = self.samples(split)["id"]
        return upgrade.clusters_in(self.about, self.split_by, ids, self.cells(split))

    @property
    def has_reference(self) -> bool:
        return self.about.model.fingerprint is not None

    @property
    def has_model_file(self) -> bool:
        """Whether it holds the user's model in its library's own format."""
        return layout.ESTIMATOR in self.about.files

    @cached_property
    def reference_metrics(self) -> dict[str, float]:
        """Its `val_loss`, `test_accuracy` and the like."""
        val, test = (
            self.task.judge(self.reference(s), self.outcomes(s), s) for s in ("val", "test")
        )
        return val | test

    def reference(self, split: str) -> np.ndarray:
        """The reference's outputs: for classes, log-probabilities of shape (samples, classes)."""
        return read_array(self.root / layout.REFERENCE / f"{split}_{self.task.array}.npy")[0]

    @property
    def shows_samples(self) -> bool:
        """False under --no-samples: nothing may then be shown of any one sample."""
        training = (self.manifest.get("spec") or {}).get("train", {})
        return bool((training | self.about.settings).get("samples", True))

    def cells(self, samples: str) -> pd.DataFrame | None:
        if not (file := self.root / layout.cells_file(samples)).is_file():
            return None
        return needed_columns(read_table(file).to_pandas(), self.about.model.schema_)

    def column_scores(self, split: str) -> np.ndarray | None:
        """For a table: how far each row of 'val', 'test' or 'ood' lies from the training rows."""
        file = self.root / layout.column_scores_file(split, self.ood if split == "ood" else None)
        return read_array(file) if file.is_file() else None

    @property
    def judges_columns(self) -> bool:
        """Whether it holds a profile of its table's columns, or enough rows to make one from."""
        cells = (self.root / layout.cells_file("test")).is_file() and len(self.labels("test")) >= 40
        return self.about.model.takes_table and (cells or (self.root / layout.PROFILE).is_file())

    def thumbnails(self) -> np.ndarray | None:
        file = self.root / layout.THUMBNAILS
        return read_array(file) if file.is_file() else None

    @cached_property
    def _shards(self) -> list[tuple[Location, dict[str, Any]]]:
        folder = self.root / layout.SHARDS
        shards = [folder / name for name in folder.entries()[0]]
        complete = [shard for shard in shards if (shard / layout.MARKER).is_file()]
        return [(shard, read_json(shard / layout.MARKER)) for shard in complete]


def read_json(file: Location) -> dict[str, Any]:
    with undamaged(file):
        return {**json.loads(file.read())}


def read_table(file: Location) -> pa.Table:
    with undamaged(file):
        return pq.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False)
