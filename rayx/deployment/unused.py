"""Telling new samples from those that a run has used."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis.overlap import were_copied
from rayx.core.data_names import canonical_name
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.data import Split, read_data
from rayx.data.digests import array_digests, digests_of, has_own_cells, text_digests
from rayx.data.hashes import CELLS, GROUPS, INPUTS, Hashes
from rayx.data.schema import ReadContext
from rayx.deployment.deployment import Deployment

_PARTS = {
    "val": "validation samples, which have already chosen the members and the scores",
    "train": "training samples, on which the model looks better than it is",
}


class UsedSamples:
    """A run knows its samples by their hashes. Without those, it knows its validation samples by
    one model's outputs, and its training samples from the data, if that is still where it was.
    """

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._record = deployment, deployment.record
        self._schema = self._record.about.model.schema_
        self._kind = next((k for k in (CELLS, INPUTS) if self._stored("val", k)), None)

    def _stored(self, split: str, kind: str) -> Hashes | None:
        return Hashes.stored(self._record, split, kind)

    def digests(self, batch: Split, outputs: np.ndarray) -> np.ndarray:
        """To compare with what `held_out` gives. `outputs` are the reference's, as in `blocks`."""
        if self._kind is None:
            return array_digests(outputs.reshape(len(outputs), -1))
        return digests_of(batch, self._schema, by_cells=self._kind == CELLS)

    def held_out(self, split: str) -> Hashes | None:
        if self._kind:
            return self._stored(split, self._kind)
        outputs = self._deployment.first_on(split)
        if outputs is None:
            return None
        return Hashes.of(array_digests(outputs.reshape(len(outputs), -1)))

    def refuse(self, data: Any, digests: np.ndarray, groups: np.ndarray | None) -> None:
        """Raise if the calibration `data`, whose samples have those `digests` and those groups of
        --split-by, has samples or groups of the run's validation or train split.
        """
        for split, part in _PARTS.items():
            if split == "train" and self._kind is None:
                copied = self._has_train(data)
            else:
                known = self.held_out(split)
                copied = bool(known and known.were_copied_to(digests))
            if copied:
                raise InputError(
                    f"--calibration holds some of the run's {part}. A guarantee from them would "
                    "not hold. Give samples that played no part in the run."
                )
        for split, part in _PARTS.items():
            known = self._stored(split, GROUPS)
            if groups is not None and known and known.were_copied_to(text_digests(set(groups))):
                raise InputError(
                    f"--calibration has groups of --split-by that are also among the run's {part}. "
                    "Give samples of other groups, under names that the run's groups do not have."
                )

    def _has_train(self, data: Any) -> bool:
        about = self._record.about
        if "train" not in about.data.splits:  # The user's own trials record no training data.
            return False
        source = about.sources.get("data")
        is_there = isinstance(source, str) and (canonical_name(source) or Path(source).exists())
        if train := self._train_of(source) if is_there else None:
            by_cells = has_own_cells([train], self._schema)
            unused = np.isin(train.ids, self._record.samples("test")["id"])
            known = digests_of(train, self._schema, by_cells=by_cells)[~unused]
            batches = self._deployment.batches(data, None)
            new = [digests_of(batch, self._schema, by_cells=by_cells) for batch in batches]
            return were_copied(np.concatenate(new), known)
        own = self._train_of(data)
        if own and own.fingerprint == about.data.splits["train"].fingerprint:
            return True
        notice(
            "This run has no hashes of its training samples, and its --data cannot be read again. "
            "Make sure that --calibration holds none of them, or make the run anew."
        )
        return False

    def _train_of(self, source: Any) -> Split | None:
        try:
            return read_data(source, context=self._context).splits.get("train")
        except InputError:
            return None

    @cached_property
    def _context(self) -> ReadContext:
        task, encoder = self._record.task.as_trained(), self._deployment.models.encoder
        return ReadContext(schema=self._schema, trains=False, task=task, encoder=encoder)
