"""The rows that `rayx predict` writes for some samples."""

import copy
import json
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.drift import Drift
from rayx.analysis.multiplicity import viable_range
from rayx.analysis.uncertainty import FROM_FEATURES
from rayx.core.feedback import collect_notices
from rayx.core.outcomes import Outcomes
from rayx.data import Split
from rayx.data.parquet import ParquetRows
from rayx.deployment.deployment import Deployment
from rayx.deployment.rules import Rules
from rayx.deployment.run import Columns
from rayx.deployment.totals import MOST_COMPARED, Totals
from rayx.deployment.unused import UsedSamples
from rayx.trials.scores import HCM, Scored

Groups = Callable[[Split], np.ndarray]


class Rows:
    """Makes the table, and adds to `totals`. After one part, it needs no file of the run."""

    def __init__(
        self,
        deployment: Deployment,
        rules: Rules,
        groups: Groups | None,
        more: Columns | None,
        columns: tuple[str, ...] | None,
    ) -> None:
        self._more, self._deployment, self._columns = more, deployment, columns
        self._record, self._task, self._shown = (
            deployment.record,
            deployment.task,
            deployment.record.written_task,
        )
        self._rules, self._groups = rules, groups
        self._varies_reference = deployment.run.varies_reference
        self._temperature = deployment.temperature
        watched = [self._task.plain_score, *(flag.score for flag in rules.flags.values())]
        # An ensemble of which some outputs were not kept has other scores than the stored part.
        val = (
            rules.calibration.scored if rules.calibration else deployment.stored("val", exact=True)
        )
        known = (val or deployment.val).scores if deployment.val else {}
        watched = [name for name in watched if name in known and (val or name in FROM_FEATURES)]
        self._profile, self._no_drift, counted = deployment.profile, None, {}
        if profile := self._profile:
            counts = (
                rules.calibration.counts if rules.calibration else profile.saved["counts"]["val"]
            )
            counted = dict(zip(profile.names, counts, strict=True))
        if watched or counted:
            clusters = (rules.calibration or self._record.outcomes("val")).clusters
            self._no_drift = Drift({name: known[name] for name in watched}, clusters, counted)
        self._used = UsedSamples(deployment)
        if not any(flag.score in FROM_FEATURES for flag in rules.flags.values()):
            deployment.skip_familiarity()
        self.totals = Totals(copy.deepcopy(self._no_drift))

    def tables(self, data: Any) -> Iterator[pd.DataFrame]:
        """One for each batch."""
        for batch in self._deployment.batches(data, self._columns):
            blocks = [self._of(*block) for block in self._deployment.blocks(batch)]
            yield pd.concat(blocks, ignore_index=True)

    def __call__(self, part: ParquetRows) -> tuple[list[pd.DataFrame], Totals]:
        """The tables of one part of the data, and their own totals."""
        self.totals = Totals(copy.deepcopy(self._no_drift))
        with collect_notices(quietly=True) as self.totals.notices:
            return list(self.tables(part)), self.totals

    def move_to(self, device: str) -> None:
        self._deployment.move_to(device)

    def _of(
        self, batch: Split, scored: Scored, outputs: np.ndarray, reference: np.ndarray
    ) -> pd.DataFrame:
        task, shown, prediction = self._task, self._shown, scored.predicted
        columns: dict[str, Any] = {"sample": batch.ids, "prediction": shown.text(prediction)}
        if not shown.names and task.names != task.numbered(len(task.names)):
            columns["class_name"] = task.text(prediction)
        own = task.columns(scored.mean)
        columns |= {name: own.pop(name) for name in list(own)[:1]}
        more = self._more(batch, reference) if self._more else {}
        self.totals.more.update({k: int(own.sum()) for k, own in more.items() if own.dtype == bool})
        columns |= more
        if self._varies_reference:
            columns["reference"] = shown.text(task.decide(reference))
        decisions = task.decide(task.tempered(outputs, self._temperature))
        columns["disagreeing"] = task.changed(decisions, prediction).sum(0)
        spread = viable_range(task.followed(outputs, prediction))
        columns["viable_range"] = spread.reshape(len(batch), -1).max(1)
        columns |= {"u": scored.scores[HCM]} if HCM in scored.scores else {}
        said = self._said(batch, scored)
        if self._rules.calibration and self.totals.counts["samples"] < MOST_COMPARED:
            self.totals.digests.append(self._used.digests(batch, reference))
        # A column keeps the place that it had when it came first.
        flag = {"flag": said["flag"]} if "flag" in said else {}
        table = pd.DataFrame(columns | flag | own | {k: self._text(k, v) for k, v in said.items()})
        if self._rules.names_columns:
            table["unfamiliar_column"] = self._named(batch, said["unfamiliar"])
        self.totals.counts.update(
            samples=len(batch), contested=int((columns["disagreeing"] > 0).sum())
        )
        if batch.labelled:
            table.insert(1, "label", self._labels(batch, scored, said, table["prediction"]))
        return table

    def _named(self, batch: Split, unfamiliar: np.ndarray) -> pd.Series:
        """The column that makes each unfamiliar row so. It is added to the counts."""
        assert self._profile
        causes = self._profile.causes(batch)
        self.totals.causes.update(causes[unfamiliar])
        return pd.Series(causes, dtype="string").where(unfamiliar)

    def _said(self, batch: Split, scored: Scored) -> dict[str, np.ndarray]:
        rules, limits, groups = self._rules, None, None
        if rules.coverage:
            groups = self._groups(batch) if self._groups else None
            rows = rules.coverage.rows(groups, len(batch))
            limits = rules.coverage.limits[rows]
            self.totals.counts["ungrouped"] += int((rows < 0).sum())
        said = rules.said(scored.scores, scored.mean, scored.variance, limits)
        self.totals.counts.update({name: int(said[name].sum()) for name in rules.flags})
        if rules.coverage:
            sizes = said["set"].sum(1) if "set" in said else (said["upper"] - said["lower"]).mean(1)
            self.totals.counts["size"] += float(sizes.sum())
        if self.totals.drift:
            columns = self._profile.counts(batch) if self._profile else ()
            self.totals.drift.add(scored.scores, batch.groups, columns)
        return said | ({} if groups is None else {"group": groups})

    def _text(self, name: str, values: np.ndarray) -> Any:
        if name != "set":
            return self._shown.text(values) if values.ndim > 1 else values
        names = self._shown.names or range(values.shape[1])
        packed = np.packbits(values, axis=1)
        keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
        _, first, alike = np.unique(keys, return_index=True, return_inverse=True)
        sets = [json.dumps(list(compress(names, row)), ensure_ascii=False) for row in values[first]]
        return [sets[at] for at in alike.tolist()]

    def _labels(
        self, batch: Split, scored: Scored, said: dict[str, np.ndarray], like: pd.Series
    ) -> pd.Series:
        """Those that are known, written like the predictions. They are added to the counts."""
        known = ~np.isnan(batch.labels).reshape(len(batch), -1).any(1)
        cells = pd.Series(
            None, like.index, {"i": "Int64", "f": "float64"}.get(like.dtype.kind, "string")
        )
        if not known.any():
            return cells
        task, targets = self._task, self._task.targets(batch.labels[known], batch.source)
        cells[known], outputs = self._shown.text(targets), scored.mean[None, known]
        outcomes = Outcomes(targets, Outcomes.of(batch).take(known).weights)
        tally = task.tally(outputs, task.log_likelihood(outputs, targets), outcomes)
        self.totals.add_tally(tally)
        if self._rules.calibration:
            self.totals.observed.add(task, scored, said, known, targets, batch.groups)
        return cells
