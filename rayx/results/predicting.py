"""`rayx predict`: a run's models on new data."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.blocks import map_blocks
from rayx.analysis.means import member_weights
from rayx.analysis.multiplicity import viable_range
from rayx.analysis.quality import auroc
from rayx.analysis.uncertainty import flag_threshold
from rayx.core.errors import InputError, describe, listing
from rayx.core.feedback import collect_notices, notice, progress_bar
from rayx.core.summary import Summary
from rayx.core.task import Tally, Task
from rayx.data import Split
from rayx.data.schema import Reading, for_new_samples
from rayx.data.sources import new_samples
from rayx.results.loading import opened_once
from rayx.results.run import open_run
from rayx.results.scoring import Models
from rayx.runs.arrays import Stack
from rayx.settings import InputSettings, PredictSettings, takes
from rayx.tables.exports import TABLE_SUFFIXES, TableWriter, check_target
from rayx.trials.uncertainty import mean_over_members, u_of

_NUMBERS_AT_ONCE = 2**23
_BLOCKS = 8
"""Each member has a cost for each batch, so a batch's outputs may fill this many blocks."""
_CLEARLY_BETTER = 0.05
_NOT_AIMED = (
    "No member disagrees on {:,} sample(s). That does not show that no equally good model would: "
    "`rayx contest --cases FILE` searches for one for each sample, and often finds it."
)


@takes(PredictSettings)
def predict(
    run: str | Path,
    data: Any,
    out: str | Path,
    *,
    model: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Write a row for each sample: the prediction, how far the members differ, u and a flag.

    >>> rayx.predict("runs/a", "new.npz", "predictions.csv").flagged

    Args:
        run: The folder of `train`, `rashomon`, `contest`, `alternatives` or `nes`.
        data: Anything that `--data` takes, with or without labels, or an .npy file. Of several
            splits, the test split is used. It is read in batches.
        out: A .csv or .parquet file.
        model: Your own model, or search space, if the run used one.
        progress: Show a count of the samples.
    """
    settings = PredictSettings.parse(**options)
    check_target(out, TABLE_SUFFIXES, [data])
    opened = open_run(run)
    with collect_notices() as notices:
        found, model = opened.equally_good, opened_once(opened.record, model)
        wanted = settings.member or opened.chosen
        if whole_set := found is not None and wanted is None:
            within = set(found.members["trial"] if found else ())
            members = [opened.reference, *(m for m in opened.members if m.trial in within)]
        else:
            members = opened.some(wanted)
        own = Models(opened, model, [opened.reference]) if found and not whole_set else None
        rows = _Rows(models := Models(opened, model, members), own, settings)
        saved, task = opened.record.about.model, opened.task
        schema = for_new_samples(
            saved.schema_, saved.shapes, task.names if task.has_classes else ()
        )
        given = InputSettings(columns=settings.columns)
        reading = Reading(given, schema, task=task, arity=len(saved.parts), encoder=models.encoder)
        numbers = max(
            len(members) * task.width // _BLOCKS, sum(math.prod(shape) for shape, _ in saved.parts)
        )
        counts = Counter[str]()
        with TableWriter(out) as writer, progress_bar("Predicting", None, show=progress) as advance:
            for batch in new_samples(
                data, reading, int(np.clip(_NUMBERS_AT_ONCE // numbers, 8, 4096))
            ):
                writer.add(table := rows.of(batch))
                counts.update(
                    samples=len(table),
                    flagged=int(table["flag"].sum()),
                    contested=int((table["disagreeing"] > 0).sum()),
                )
                advance(len(table), "samples")
    measures = (
        {name: float(values[0]) for name, values in rows.tally.measures().items()}
        if rows.tally
        else {}
    )
    return Summary(
        {
            **counts,
            "task": task.name,
            "members": len(members),
            "r": rows.r,
            "accuracy": None,
            **measures,
        },
        score=rows.score,
        threshold=rows.limit,
        advice=_NOT_AIMED.format(agreed)
        if whole_set and (agreed := counts["samples"] - counts["contested"])
        else None,
        notices=notices,
        out=str(out),
    )


class _Rows:
    def __init__(self, models: Models, reference: Models | None, settings: PredictSettings) -> None:
        """`reference` is the user's own model, if the run has one that is not among `models`."""
        self._reference = reference
        self._models, self._record, task = models, models.run.record, models.run.task
        self.r = models.run.r if settings.order is None else settings.order
        self._has_u = all(predictor.has_hcm for predictor in models.predictors)
        on_val = self._on_val(f"val_{task.array}")
        mean, plain = map(
            np.concatenate,
            zip(*map_blocks(lambda _, block: self._combined(block), on_val), strict=True),
        )
        self._task = task.calibrated(lambda: mean, self._record.labels("val"))
        self.score, scores = self._choose_score(settings, mean, plain)
        self.limit = flag_threshold(scores, settings.tolerance, settings.quantile)
        self.tally: Tally | None = None
        """Of the samples so far that had labels."""

    def _combined(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' mean, and its plain score of uncertainty."""
        task, weights = self._record.task, member_weights(None, len(outputs))
        mean = task.combine(outputs, self.r, weights)
        return mean, task.uncertainties(mean[None], mean, np.ones(1))[task.plain_score]

    def _choose_score(
        self, settings: PredictSettings, mean: np.ndarray, plain: np.ndarray
    ) -> tuple[str, np.ndarray]:
        """The score that flags, and its values on validation data."""
        task, usual = self._task, self._task.plain_score
        wanted = "u" if settings.tolerance is not None else settings.score
        if settings.score not in (None, wanted):
            raise InputError("--tolerance is a limit on u. Leave it out, or give --score u.")
        if wanted not in (None, "u", usual):
            raise InputError(f"For {task.name}, --score is u or {usual}.")
        if wanted == "u" and not self._has_u:
            raise InputError(
                "--tolerance and --score u need u, and this run has no HCM head. Add one with "
                "`rayx uncertainty`."
            )
        if not wanted and not self._has_u:
            notice(
                f"This run has no HCM head, so there is no u, and flags go by {usual}. "
                "`rayx uncertainty` adds one."
            )
        if wanted == usual or not self._has_u:
            return usual, plain
        u = mean_over_members(self._on_val("val_hcm"), u_of)
        wrong = task.changed(task.decide(mean), self._record.labels("val"))
        of_plain, of_u = auroc(plain, wrong), auroc(u, wrong)
        chosen = wanted or (usual if of_u < min(task.enough_for_u, of_plain) else "u")
        if not wanted and (chosen != "u" or of_plain - of_u > _CLEARLY_BETTER):
            notice(
                f"On validation data {usual} finds errors better than u (AUROC {of_plain:.2f} "
                f"against {of_u:.2f}). The flags go by {chosen}; --score chooses."
            )
        return chosen, u if chosen == "u" else plain

    def _on_val(self, name: str) -> Stack:
        """Of those members whose outputs were kept."""
        stack = self._record.stack(name).of(member.trial for member in self._models.members)
        return stack if len(stack) else self._record.reference_stack(name)

    def _outputs(self, batch: Split) -> list[dict[str, np.ndarray]]:
        try:
            return list(self._models.outputs({"new": batch.inputs}))
        except InputError:
            raise
        except Exception as error:
            for half in batch.batches((len(batch) + 1) // 2) if len(batch) > 1 else ():
                self._outputs(half)  # One of the halves raises again, and names the sample.
            raise InputError(
                f"On {listing(batch.ids, 3)} the model raised {describe(error)}. Check that it "
                "knows such values."
            ) from error

    def of(self, batch: Split) -> pd.DataFrame:
        name, arrays = f"new_{self._task.array}", self._outputs(batch)
        own = next(self._reference.outputs({"new": batch.inputs})) if self._reference else arrays[0]
        u = sum(u_of(each["new_hcm"]) / len(arrays) for each in arrays) if self._has_u else None
        step = max(8, _NUMBERS_AT_ONCE // (len(arrays) * self._task.width))
        tables = [
            self._block(
                batch.take(rows),
                np.stack([each[name][rows] for each in arrays]),
                own[name][rows],
                None if u is None else np.asarray(u)[rows],
            )
            for rows in (slice(first, first + step) for first in range(0, len(batch), step))
        ]
        return pd.concat(tables, ignore_index=True)

    def _block(
        self, batch: Split, outputs: np.ndarray, reference: np.ndarray, u: np.ndarray | None
    ) -> pd.DataFrame:
        task = self._task
        if (broken := np.isnan(outputs).any(0).reshape(len(batch), -1).any(1)).any():
            raise InputError(
                f"The model gives NaN for sample {batch.ids[broken.argmax()]}. Check the scale of "
                "its inputs."
            )
        mean, plain = self._combined(outputs)
        prediction = task.decide(mean)
        shown = self._record.written_task
        columns: dict[str, Any] = {"sample": batch.ids, "prediction": shown.text(prediction)}
        if not shown.names and task.names != task.numbered(len(task.names)):
            columns["class_name"] = task.text(prediction)
        own = task.columns(mean)
        columns |= {name: own.pop(name) for name in list(own)[:1]}
        if self._record.search:
            columns["reference"] = shown.text(task.decide(reference))
        columns["disagreeing"] = task.changed(task.decide(outputs), prediction).sum(0)
        spread = viable_range(task.followed(outputs, prediction))
        columns["viable_range"] = spread.reshape(len(batch), -1).max(1)
        if u is not None:
            columns["u"] = u
        columns["flag"] = (columns["u"] if self.score == "u" else plain) > self.limit
        table = pd.DataFrame(columns | own)
        if batch.labelled:
            table.insert(1, "label", self._labels(batch, mean, shown, table["prediction"]))
        return table

    def _labels(self, batch: Split, mean: np.ndarray, shown: Task, like: pd.Series) -> pd.Series:
        """Those that are known, written like the predictions. They are added to the tally."""
        known = ~np.isnan(batch.labels).reshape(len(batch), -1).any(1)
        cells = pd.Series(
            None, like.index, {"i": "Int64", "f": "float64"}.get(like.dtype.kind, "string")
        )
        if known.any():
            task, targets = self._task, self._task.targets(batch.labels[known], batch.source)
            cells[known], outputs = shown.text(targets), mean[None, known]
            tally = task.tally(outputs, task.log_likelihood(outputs, targets), targets)
            self.tally = self.tally + tally if self.tally else tally
        return cells
