"""A Rashomon run's members and their multiplicity, from its record."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis import (
    ambiguity,
    decide,
    discrepancy,
    loss_limit,
    rashomon_capacity,
    viable_range,
)
from rayx.analysis.blocks import map_blocks
from rayx.analysis.predictions import judge, of_true_class
from rayx.runs.arrays import Stack
from rayx.runs.record import Record

CAPACITY_TOLERANCE = 1e-4
"""In bits, for each sample."""


def reference_metrics(record: Record) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for split in ("val", "test"):
        log_probs, labels = record.reference(split), record.labels(split)
        metrics |= judge(log_probs, labels, record.class_weights, record.threshold, split)
    return metrics


class RashomonSet:
    """Measures on test data. The reference counts as one of the equally good models.

    All are exact over every member except capacity, which needs whole outputs and so covers the
    members that `--keep` kept.
    """

    def __init__(self, record: Record, only: Iterable[int] | None = None) -> None:
        """`only` confines it to some trials."""
        self.record = record
        self.trials = (
            record.trials if only is None else record.trials[record.trials["trial"].isin(only)]
        )
        self.class_names: list[str] = record.manifest["data"]["class_names"]
        self.reference = reference_metrics(record)
        self.labels = record.labels("test")
        self._log_probs = record.reference("test")
        self.reference_predicted = decide(self._log_probs, record.threshold)

    def limit(self, split: str, epsilon: float | None = None) -> float:
        settings = self.record.manifest["settings"]
        epsilon = settings["epsilon"] if epsilon is None else epsilon
        return loss_limit(self.reference[f"{split}_loss"], epsilon, settings["bound"])

    @cached_property
    def members(self) -> pd.DataFrame:
        trials = self.trials
        return trials[trials["member"]].reset_index(drop=True) if len(trials) else trials

    def stack(self, name: str) -> Stack:
        return self.record.stack(name).of(self.trials["trial"])

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each member's labels, (members, samples)."""
        return self.stack("test_predicted")[:].reshape(-1, len(self.labels))

    @cached_property
    def votes(self) -> np.ndarray:
        """How many members predict each class, (samples, classes)."""
        votes = np.zeros(self._log_probs.shape, dtype=np.int32)
        for labels in self.predicted:
            votes[np.arange(len(votes)), labels] += 1
        return votes

    @cached_property
    def viable_range(self) -> np.ndarray:
        """(samples,)."""
        return deque(self._ranges(np.arange(len(self.members))), maxlen=1)[0]

    def growth(self, order: np.ndarray) -> dict[str, np.ndarray]:
        """The measures of the first 0, 1, 2, … members in `order`."""
        changed = self.predicted[order] != self.reference_predicted
        return {
            "ambiguity": np.append(0, np.logical_or.accumulate(changed).mean(1)),
            "discrepancy": np.append(0, np.maximum.accumulate(changed.mean(1))),
            "viable range": np.array([spread.mean() for spread in self._ranges(order)]),
        }

    def _ranges(self, order: np.ndarray) -> Iterator[np.ndarray]:
        low = high = np.exp(of_true_class(self._log_probs, self.labels))
        yield viable_range([low, high])
        stack = self.stack("test_true_prob").select(order)
        for start in range(0, len(stack), 256):
            for true in stack[start : start + 256]:
                low, high = np.minimum(low, true), np.maximum(high, true)
                yield viable_range([low, high])

    @cached_property
    def capacity(self) -> np.ndarray:
        """(samples,)."""

        def of_block(samples: slice, block: np.ndarray) -> np.ndarray:
            probs = np.exp(np.concatenate([self._log_probs[None, samples], block]))
            return rashomon_capacity(probs, CAPACITY_TOLERANCE)

        kept = self.stack("test_log_probs")
        return (
            np.concatenate([*map_blocks(of_block, kept)])
            if len(kept)
            else np.ones(len(self.labels))
        )

    def measures(self) -> dict[str, Any]:
        trials, members = self.trials, self.members
        holds = (members["test_loss"] <= self.limit("test")).mean() if len(members) else None
        return {
            "evaluations": len(trials),
            "failed": int(trials["failure"].notna().sum()) if "failure" in trials else 0,
            "members": len(members),
            "rashomon_ratio": len(members) / max(1, len(trials)),
            "holds_on_test": None if holds is None else float(holds),
            "ambiguity": ambiguity(self.reference_predicted, self.predicted),
            "discrepancy": discrepancy(self.reference_predicted, self.predicted),
            "vpr": float(self.viable_range.mean(dtype=np.float64)),
            "capacity": float(self.capacity.mean()),
            "kept": len(self.stack("test_log_probs")),
            "val_loss_limit": self.limit("val"),
            "reference": self.reference,
        }


def advice(found: RashomonSet) -> str | None:
    """What to try next, if the search found nothing to report."""
    trials, manifest = found.trials, found.record.manifest
    if len(found.members):
        if ambiguity(found.reference_predicted, found.predicted):
            return None
        return "No member changes a test label. Raise --epsilon, --dim or --budget to look further."
    if "val_loss" not in trials or trials["val_loss"].isna().all():
        errors = trials["failure"].dropna() if "failure" in trials else []
        cause = f"; the first error was {next(iter(errors))}" if len(errors) else ""
        return f"No candidate has a validation loss{cause}."
    settings, cures = manifest["settings"], ["a larger --epsilon or --budget"]
    if sigma := manifest["search"].get("sigma"):
        start = ["--start zeros"] if settings["start"] != "zeros" else []
        cures = [
            "--sigma auto" if settings["sigma"] != "auto" else f"--sigma {sigma / 4:.2g}",
            *start,
            *cures,
        ]
    cures = ["a lower --rate", *cures] if "rates" in manifest["search"] else cures
    return (
        f"No candidate met the bound: the best validation loss was {trials['val_loss'].min():.4g}, "
        f"against a limit of {found.limit('val'):.4g}. Try {', '.join(cures)}"
        f"{'' if settings['method'] in ('awp', 'retrain') else ', or fewer --sites'}."
    )


def doubt_of_validation(found: RashomonSet) -> str | None:
    """A warning, if the bound is within two standard errors of the reference's loss."""
    if found.members.empty or "val_excess_error" not in found.members:
        return None
    error = float(found.members["val_excess_error"].median())
    allowance = found.limit("val") - found.reference["val_loss"]
    samples = len(found.record.labels("val"))
    if not 2 * error > allowance:
        return None
    return (
        f"The validation set is small for this ε: a member's extra loss is known to ±{error:.2g}, "
        f"and the bound allows {allowance:.2g}. About "
        f"{samples * (2 * error / allowance) ** 2:,.0f} samples instead of {samples:,}, or a "
        "larger --epsilon, would make membership reliable."
    )
