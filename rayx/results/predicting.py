"""`rayx predict`: a run's models on new data."""

import math
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.blocks import map_blocks
from rayx.analysis.means import combine, member_weights
from rayx.analysis.multiplicity import viable_range
from rayx.analysis.predictions import decide, of_true_class
from rayx.analysis.quality import auroc
from rayx.analysis.uncertainty import flag_threshold, least_confidence
from rayx.data.schema import image_schema
from rayx.data.split import map_inputs
from rayx.data.streams import Batch, stream
from rayx.errors import InputError, describe, listing
from rayx.feedback import collect_notices, notice, progress_bar
from rayx.results.run import Run, open_run
from rayx.results.scoring import Panel
from rayx.runs.arrays import Stack
from rayx.runs.exports import TABLE_SUFFIXES, TableWriter, check_target
from rayx.runs.uncertainty import mean_over_members, u_of
from rayx.settings import PredictSettings, takes
from rayx.summary import Summary

_NUMBERS_AT_ONCE = 2**23
_CLEARLY_BETTER = 0.05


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
        run: The folder of `train`, `rashomon` or `nes`.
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
        whole_set = opened.record.kind == "rashomon" and settings.member is None
        members = [opened.reference, *opened.members] if whole_set else opened.some(settings.member)
        predictor = _Predictor(opened, Panel(opened, model, members), settings)
        shape = opened.manifest["model"]["input_shape"]
        shapes = (
            list(shape.values())
            if isinstance(shape, dict)
            else shape
            if shape and isinstance(shape[0], list)
            else [shape]
        )
        numbers = max(len(members) * len(predictor.names), sum(map(math.prod, shapes)))
        schema = opened.manifest["model"].get("schema") or image_schema(
            shape, predictor.names.tolist()
        )
        totals = pd.Series(0, ["samples", "flagged", "contested", "right", "labelled"])
        with TableWriter(out) as writer, progress_bar("Predicting", None, show=progress) as advance:
            for batch in stream(
                data,
                int(np.clip(_NUMBERS_AT_ONCE // numbers, 8, 4096)),
                arity=len(shapes),
                schema=schema,
            ):
                table = predictor.rows(batch)
                writer.add(table)
                labels = table.get("label", pd.Series(index=table.index, dtype=object))
                right = (table["prediction"] == labels).fillna(False)
                totals += [
                    len(table),
                    table["flag"].sum(),
                    (table["disagreeing"] > 0).sum(),
                    right.sum(),
                    labels.notna().sum(),
                ]
                advance(len(table), "samples")
    return Summary(
        {name: int(totals[name]) for name in ("samples", "flagged", "contested")},
        members=len(members),
        r=predictor.r,
        accuracy=float(totals["right"] / totals["labelled"]) if totals["labelled"] else None,
        score=predictor.score,
        threshold=predictor.limit,
        notices=notices,
        out=str(out),
    )


class _Predictor:
    def __init__(self, run: Run, panel: Panel, settings: PredictSettings) -> None:
        self._run, self._panel = run, panel
        self.r = run.r if settings.order is None else settings.order
        self.names = np.array(run.manifest["data"]["class_names"], dtype=object)
        self._named = list(self.names) != list(map(str, range(len(self.names))))
        self._by_name = self._named and bool(run.manifest["model"].get("schema"))
        self._has_u = all(scorer.has_hcm for scorer in panel.scorers)
        self.score, on_val = self._choose_score(settings)
        self.limit = flag_threshold(on_val, settings.tolerance, settings.quantile)

    def _choose_score(self, settings: PredictSettings) -> tuple[str, np.ndarray]:
        """The score that flags, and its values on validation data."""
        wanted = "u" if settings.tolerance is not None else settings.score
        if settings.score not in (None, wanted):
            raise InputError("--tolerance is a limit on u. Leave it out, or give --score u.")
        if wanted == "u" and not self._has_u:
            raise InputError(
                "--tolerance and --score u need u, and this run has no HCM head. Add one with "
                "`rayx uncertainty`."
            )
        if wanted == "u":
            return "u", self._u_on_val()
        record, stack = self._run.record, self._on_val("val_log_probs")
        weights = member_weights(None, len(stack))
        mean = np.concatenate(
            [*map_blocks(lambda _, block: combine(block, self.r, weights), stack)]
        )
        doubt = least_confidence(mean)
        if wanted:
            return wanted, doubt
        if not self._has_u:
            notice(
                "This run has no HCM head, so there is no u, and flags go by max-softmax. "
                "`rayx uncertainty` adds one."
            )
            return "max-softmax", doubt
        u, wrong = self._u_on_val(), decide(mean, record.threshold) != record.labels("val")
        plain, of_u = auroc(doubt, wrong), auroc(u, wrong)
        chosen = "max-softmax" if of_u < min(0.5, plain) else "u"
        if chosen != "u" or plain - of_u > _CLEARLY_BETTER:
            notice(
                f"On validation data max-softmax finds errors better than u (AUROC {plain:.2f} "
                f"against {of_u:.2f}). The flags go by {chosen}; --score chooses."
            )
        return chosen, u if chosen == "u" else doubt

    def _u_on_val(self) -> np.ndarray:
        return mean_over_members(self._on_val("val_hcm"), u_of)

    def _on_val(self, name: str) -> Stack:
        """Of those members whose outputs were kept."""
        record = self._run.record
        stack = record.stack(name).of(
            member.trial or 0
            for member in self._panel.members
            if member.trial is not None or record.kind == "train"
        )
        return stack if len(stack) else record.reference_stack(name)

    def _as_given(self, classes: np.ndarray) -> pd.Series:
        """As the data had its labels: the words of a table or a folder, or else numbers."""
        values = (
            pd.Series(self.names[classes], dtype="string")
            if self._by_name
            else pd.Series(classes, dtype="Int64")
        )
        return values.mask(classes < 0)

    def _outputs(self, batch: Batch) -> list[dict[str, np.ndarray]]:
        try:
            return list(self._panel.outputs({"new": batch.inputs}))
        except InputError:
            raise
        except Exception as error:
            if len(batch.ids) > 1:  # One of the halves raises again, and names the sample.
                for half in (slice(len(batch.ids) // 2), slice(len(batch.ids) // 2, None)):
                    inputs = map_inputs(itemgetter(half), batch.inputs)
                    self._outputs(Batch(batch.ids[half], inputs, None))
            raise InputError(
                f"On {listing(batch.ids, 3)} the model raised {describe(error)}. Check that it "
                "knows such values."
            ) from error

    def rows(self, batch: Batch) -> pd.DataFrame:
        outputs = self._outputs(batch)
        log_probs = np.stack([each["new_log_probs"] for each in outputs])
        if np.isnan(log_probs).any():
            sample = batch.ids[int(np.isnan(log_probs).any((0, 2)).argmax())]
            raise InputError(
                f"The model gives NaN for sample {sample}. Check the scale of its inputs."
            )
        mean = combine(log_probs, self.r, member_weights(None, len(outputs)))
        threshold = self._run.record.threshold
        prediction = decide(mean, threshold)
        columns: dict[str, Any] = {"sample": batch.ids}
        if batch.labels is not None:
            if batch.labels.max() >= len(self.names):
                raise InputError(
                    f"The labels reach {batch.labels.max()}, but the run has "
                    f"{len(self.names)} classes."
                )
            columns["label"] = self._as_given(batch.labels)
        columns["prediction"] = self._as_given(prediction)
        if self._named and not self._by_name:
            columns["class_name"] = self.names[prediction]
        columns |= {
            "confidence": np.exp(of_true_class(mean, prediction)),
            "disagreeing": (decide(log_probs, threshold) != prediction).sum(0),
            "viable_range": viable_range(np.exp(of_true_class(log_probs, prediction))),
        }
        if self._has_u:
            columns["u"] = np.mean([u_of(each["new_hcm"]) for each in outputs], 0)
        columns["flag"] = (
            columns["u"] if self.score == "u" else least_confidence(mean)
        ) > self.limit
        distinct = self.names if len(set(self.names)) == len(self.names) else range(len(self.names))
        return pd.DataFrame(
            columns | {f"p_{name}": p for name, p in zip(distinct, np.exp(mean).T, strict=True)}
        )
