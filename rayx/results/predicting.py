"""`rayx predict`: a run's models on new data."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.blocks import map_blocks
from rayx.analysis.means import combine, member_weights
from rayx.analysis.multiplicity import viable_range
from rayx.analysis.predictions import decide, of_true_class
from rayx.analysis.uncertainty import flag_threshold, least_confidence
from rayx.data.schema import image_schema
from rayx.data.streams import Batch, stream
from rayx.errors import InputError
from rayx.feedback import collect_notices, notice, progress_bar
from rayx.results.run import Member, Run, open_run
from rayx.results.scoring import Panel
from rayx.runs.exports import TABLE_SUFFIXES, TableWriter, check_target
from rayx.runs.uncertainty import mean_over_members, u_of
from rayx.settings import PredictSettings, takes
from rayx.summary import Summary

_NUMBERS_AT_ONCE = 2**23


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
        self.score = "u" if all(scorer.has_hcm for scorer in panel.scorers) else "max-softmax"
        if self.score != "u":
            if settings.tolerance is not None:
                raise InputError(
                    "--tolerance is a limit on u, and this run has no HCM head. Add one "
                    "with `rayx uncertainty`."
                )
            notice(
                "This run has no HCM head, so there is no u, and flags go by max-softmax. "
                "`rayx uncertainty` adds one."
            )
        self.limit = flag_threshold(
            self._on_val(panel.members) if settings.tolerance is None else np.empty(0),
            settings.tolerance,
            settings.quantile,
        )

    def _on_val(self, members: list[Member] | Any) -> np.ndarray:
        """The score on validation data, over those members whose outputs were kept."""
        record, name = self._run.record, "val_hcm" if self.score == "u" else "val_log_probs"
        stack = record.stack(name).of(
            member.trial or 0
            for member in members
            if member.trial is not None or record.kind == "train"
        )
        stack = stack if len(stack) else record.reference_stack(name)
        if self.score == "u":
            return mean_over_members(stack, u_of)
        weights = member_weights(None, len(stack))
        return np.concatenate(
            [*map_blocks(lambda _, block: least_confidence(combine(block, self.r, weights)), stack)]
        )

    def _as_given(self, classes: np.ndarray) -> pd.Series:
        """As the data had its labels: the words of a table or a folder, or else numbers."""
        values = (
            pd.Series(self.names[classes], dtype="string")
            if self._by_name
            else pd.Series(classes, dtype="Int64")
        )
        return values.mask(classes < 0)

    def rows(self, batch: Batch) -> pd.DataFrame:
        outputs = list(self._panel.outputs({"new": batch.inputs}))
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
        if self.score == "u":
            columns["u"] = np.mean([u_of(each["new_hcm"]) for each in outputs], 0)
        columns["flag"] = (
            columns["u"] if self.score == "u" else least_confidence(mean)
        ) > self.limit
        distinct = self.names if len(set(self.names)) == len(self.names) else range(len(self.names))
        return pd.DataFrame(
            columns | {f"p_{name}": p for name, p in zip(distinct, np.exp(mean).T, strict=True)}
        )
