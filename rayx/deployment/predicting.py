"""A run's models on new data."""

import json
from collections import Counter
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.drift import Drift
from rayx.analysis.multiplicity import viable_range
from rayx.analysis.uncertainty import FROM_FEATURES
from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice, progress_bar
from rayx.core.outcomes import Outcomes
from rayx.core.summary import Summary
from rayx.core.task import Tally
from rayx.data import Split
from rayx.data.libraries import cells_of
from rayx.deployment.calibrating import wants_groups
from rayx.deployment.deployment import Deployment
from rayx.deployment.flags import beside_margin, spoken
from rayx.deployment.inputs import shape_by
from rayx.deployment.observed import Observed
from rayx.deployment.rules import Rules, promises
from rayx.deployment.run import Columns, Run
from rayx.deployment.unused import UsedSamples
from rayx.deployment.verifying import verified
from rayx.jobs.loading import opened_once
from rayx.runs import Record
from rayx.runs.grouping import RowGroups, check_means_classes
from rayx.settings import PredictSettings
from rayx.tables.groups import is_a_name
from rayx.trials.scores import HCM, Scored

_MOST_COMPARED = 100_000
_NOT_AIMED = (
    "No member disagrees on {}. That does not show that no equally good model would: "
    "`rayx contest --cases FILE` searches for one for each sample, and often finds it."
)


def write_predictions(
    run: Run,
    data: Any,
    add: Callable[[pd.DataFrame], None],
    settings: PredictSettings,
    model: Any,
    calibration: Any,
    val: Any,
    progress: bool,
) -> Summary:
    """The work of `rayx.predict`, on a run that is open. `add` is given the rows, in parts."""
    groups = _groups(data, settings, run.record)
    shape_by(run, data)
    validation = verified(run, model, settings.member, val, data)
    stored_only = promises(settings) and calibration is None
    model = opened_once(run.record, model)
    deployment = Deployment(run, model, settings, stored_only=stored_only)
    rules = Rules.of(deployment, settings, calibration)
    rows = _Rows(deployment, rules, groups, run.more_columns(model))
    with progress_bar("Predicting", None, show=progress) as advance:
        for batch in deployment.batches(data, settings.columns):
            blocks = [rows.of(*block) for block in deployment.blocks(batch)]
            add(pd.concat(blocks, ignore_index=True))
            advance(len(batch), "samples")
        rows.check_groups()
    found = rows.measures(rules.described(settings))
    agreed = found["samples"] - found["contested"]
    return Summary(
        found,
        val_auroc=beside_margin(deployment, rules.flags.get("flag")),
        task=deployment.task.name,
        rule=deployment.record.terms["rule"],
        members=len(deployment.members),
        r=deployment.r,
        temperature=deployment.temperature,
        advice=_NOT_AIMED.format(plural(agreed, "sample"))
        if deployment.is_whole_set and run.modulated and agreed
        else None,
        validation=validation,
    )


def _groups(data: Any, settings: PredictSettings, record: Record) -> RowGroups | None:
    check_means_classes(settings.by, record, cells_of(data))
    if not wants_groups(settings):
        if settings.groups is not None:
            raise InputError("--groups needs --by, with the groups of the calibration samples.")
        return None
    if settings.groups is None and not is_a_name(settings.by):
        raise InputError(
            "--by gives the groups of the calibration samples. Give those of --data with --groups."
        )
    source, flag = (
        (settings.by, "--by") if settings.groups is None else (settings.groups, "--groups")
    )
    return RowGroups(cells_of(data), source, flag, record.about.model.schema_)


class _Rows:
    """Makes the table, and keeps the counts for the summary."""

    def __init__(
        self, deployment: Deployment, rules: Rules, groups: RowGroups | None, more: Columns | None
    ) -> None:
        self._more, self._more_counts = more, Counter[str]()
        self._record, self._task, self._shown = (
            deployment.record,
            deployment.task,
            deployment.record.written_task,
        )
        self._rules, self._groups = rules, groups
        self._varies_reference = deployment.run.varies_reference
        self._temperature = deployment.temperature
        self._counts: Any = Counter()
        self._tally: Tally | None = None
        """Of the samples so far that had labels."""
        watched = [self._task.plain_score, *(flag.score for flag in rules.flags.values())]
        # An ensemble of which some outputs were not kept has other scores than the stored part.
        val = (
            rules.calibration.scored if rules.calibration else deployment.stored("val", exact=True)
        )
        known = (val or deployment.val).scores if deployment.val else {}
        watched = [name for name in watched if name in known and (val or name in FROM_FEATURES)]
        self._profile, self._drift, columns = deployment.profile, None, {}
        if profile := self._profile:
            counts = (
                rules.calibration.counts if rules.calibration else profile.saved["counts"]["val"]
            )
            columns = dict(zip(profile.names, counts, strict=True))
        if watched or columns:
            clusters = (rules.calibration or self._record.outcomes("val")).clusters
            self._drift = Drift({name: known[name] for name in watched}, clusters, columns)
        self._causes: Counter[str] = Counter()
        self._observed, self._used = Observed(self._task), UsedSamples(deployment)
        self._digests: list[np.ndarray] = []

    def of(
        self, batch: Split, scored: Scored, outputs: np.ndarray, reference: np.ndarray
    ) -> pd.DataFrame:
        task, shown, prediction = self._task, self._shown, scored.predicted
        columns: dict[str, Any] = {"sample": batch.ids, "prediction": shown.text(prediction)}
        if not shown.names and task.names != task.numbered(len(task.names)):
            columns["class_name"] = task.text(prediction)
        own = task.columns(scored.mean)
        columns |= {name: own.pop(name) for name in list(own)[:1]}
        more = self._more(batch, reference) if self._more else {}
        self._more_counts.update(
            {k: int(own.sum()) for k, own in more.items() if own.dtype == bool}
        )
        columns |= more
        if self._varies_reference:
            columns["reference"] = shown.text(task.decide(reference))
        decisions = task.decide(task.tempered(outputs, self._temperature))
        columns["disagreeing"] = task.changed(decisions, prediction).sum(0)
        spread = viable_range(task.followed(outputs, prediction))
        columns["viable_range"] = spread.reshape(len(batch), -1).max(1)
        columns |= {"u": scored.scores[HCM]} if HCM in scored.scores else {}
        said = self._said(batch, scored)
        if self._rules.calibration and self._counts["samples"] < _MOST_COMPARED:
            self._digests.append(self._used.digests(batch, reference))
        # A column keeps the place that it had when it came first.
        flag = {"flag": said["flag"]} if "flag" in said else {}
        table = pd.DataFrame(columns | flag | own | {k: self._text(k, v) for k, v in said.items()})
        if self._rules.names_columns:
            table["unfamiliar_column"] = self._named(batch, said["unfamiliar"])
        self._counts.update(samples=len(batch), contested=int((columns["disagreeing"] > 0).sum()))
        if batch.labelled:
            table.insert(1, "label", self._labels(batch, scored, said, table["prediction"]))
        return table

    def _named(self, batch: Split, unfamiliar: np.ndarray) -> pd.Series:
        """The column that makes each unfamiliar row so. It is added to the counts."""
        assert self._profile
        causes = self._profile.causes(batch)
        self._causes.update(causes[unfamiliar])
        return pd.Series(causes, dtype="string").where(unfamiliar)

    def _said(self, batch: Split, scored: Scored) -> dict[str, np.ndarray]:
        rules, limits, groups = self._rules, None, None
        if rules.coverage:
            groups = self._groups.of(batch) if self._groups else None
            rows = rules.coverage.rows(groups, len(batch))
            limits = rules.coverage.limits[rows]
            self._counts["ungrouped"] += int((rows < 0).sum())
        said = rules.said(scored.scores, scored.mean, scored.variance, limits)
        self._counts.update({name: int(said[name].sum()) for name in rules.flags})
        if rules.coverage:
            sizes = said["set"].sum(1) if "set" in said else (said["upper"] - said["lower"]).mean(1)
            self._counts["size"] += float(sizes.sum())
        if self._drift:
            columns = self._profile.counts(batch) if self._profile else ()
            self._drift.add(scored.scores, batch.groups, columns)
        return said | ({} if groups is None else {"group": groups})

    def check_groups(self) -> None:
        if self._groups:
            self._groups.check_count()

    def _text(self, name: str, values: np.ndarray) -> Any:
        if name != "set":
            return self._shown.text(values) if values.ndim > 1 else values
        names = self._shown.names or range(values.shape[1])
        return [json.dumps(list(compress(names, row)), ensure_ascii=False) for row in values]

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
        self._tally = self._tally + tally if self._tally else tally
        if self._rules.calibration:
            self._observed.add(scored, said, known, targets, batch.groups)
        return cells

    def measures(self, rules: dict[str, Any]) -> dict[str, Any]:
        """With `rules` as they describe themselves. It gives the notices that need the totals."""
        counts, tally = self._counts, self._tally.measures() if self._tally else {}
        if "coverage" in rules:
            coverage = rules["coverage"]
            coverage["mean_size"] = counts["size"] / counts["samples"]
            coverage["observed"] = self._observed.coverage
            if classes := coverage["classes"]:
                for row, own in zip(classes, self._observed.by_class(len(classes)), strict=True):
                    row |= own
        if "review" in rules:
            rules["review"] |= {"samples": counts["review"], "observed": self._observed.error}
        drift = self._drift.verdict() if self._drift else None
        if drift:
            drift["score"] = drift["score"] and spoken(drift["score"])
        self._warn(drift)
        return {
            **{name: counts[name] for name in ("samples", "contested", "unfamiliar")},
            **self._more_counts,
            "unfamiliar_columns": dict(self._causes.most_common()),
            "flagged": counts["flag"],
            "accuracy": None,
            **{name: float(values[0]) for name, values in tally.items()},
            **rules,
            "drift": drift,
        }

    def _warn(self, drift: dict[str, Any] | None) -> None:
        if drift and drift["drifted"]:
            known, lapses = (
                ("calibration", "The guarantee does not hold for them")
                if self._rules.calibration
                else ("validation", "The model may be worse on them than it was there")
            )
            moved = drift["columns"] or [drift | {"column": drift["score"]}]
            notice(
                f"As a whole, these samples have drifted from the {known} data: the distributions "
                f"of {listing(own['column'] for own in moved)} lie {'up to ' * (len(moved) > 1)}"
                f"{moved[0]['distance']:.0%} apart. {lapses}."
            )
        hashes = self._rules.calibration and self._rules.calibration.hashes
        if hashes and hashes.were_copied_to(np.concatenate(self._digests)):
            notice(
                "Some or all of these are the calibration samples themselves, so they cannot test "
                "the guarantee. It is for new samples like them."
            )
        if self._counts["ungrouped"]:
            notice(
                f"{plural(self._counts['ungrouped'], 'sample is', 'samples are')} in a group that "
                "calibration did not see. To keep the promise, their sets or intervals hold "
                "everything."
            )
