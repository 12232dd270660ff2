"""A Rashomon run's members and their multiplicity, from its record."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.blocks import map_blocks
from rayx.analysis.bounds import bounds_of, loss_bound, shown_with
from rayx.analysis.cut_off import cut_off_ambiguity
from rayx.analysis.multiplicity import growth, multiplicity
from rayx.core.bound import Bound
from rayx.runs.arrays import Stack
from rayx.runs.record import Record


def reference_metrics(record: Record) -> dict[str, float]:
    val, test = (
        record.task.judge(record.reference(s), record.labels(s), s) for s in ("val", "test")
    )
    return val | test


def describe_bounds(record: Record, bounds: Sequence[Bound]) -> str:
    val = record.reference("val"), record.labels("val")
    return " and ".join(bound.describe(bound.measure(*val)) for bound in bounds)


def member_ranges(
    record: Record, bounds: Sequence[Bound], members: pd.DataFrame
) -> dict[str, dict[str, float]]:
    """The members' accuracy and the like on test data, as far as the run recorded those."""
    test = record.reference("test"), record.labels("test")
    return {
        bound.name: {
            "reference": bound.measure(*test),
            "lowest": float(members[column].min()),
            "highest": float(members[column].max()),
        }
        for bound in shown_with(bounds)
        if len(members) and (column := f"test_{bound.name}") in members
    }


def by_cut_off(record: Record, bounds: Sequence[Bound], outputs: np.ndarray) -> float | None:
    return cut_off_ambiguity(bounds, record.reference("val"), record.labels("val"), outputs)


class RashomonSet:
    """Measures on test data. The reference counts as one of the equally good models.

    All are exact over every member except capacity, which needs whole outputs and so covers the
    members that `--keep` kept.
    """

    def __init__(self, record: Record, only: Iterable[int] | None = None) -> None:
        """`only` confines it to some trials."""
        assert record.search
        self.record, self.task, self.settings = record, record.task, record.search
        self.trials = (
            record.trials if only is None else record.trials[record.trials["trial"].isin(only)]
        )
        self.reference = reference_metrics(record)
        self.labels = record.labels("test")
        self._outputs = record.reference("test")
        self.reference_predicted = self.task.decide(self._outputs)
        self.bounds = bounds_of(self.task, self.settings.within, self._loss_bound(None))

    def _loss_bound(self, epsilon: float | None) -> Bound:
        return loss_bound(
            self.task, self.settings.epsilon if epsilon is None else epsilon, self.settings.bound
        )

    def limit(self, split: str, epsilon: float | None = None) -> float:
        """The largest loss within ε."""
        return self._loss_bound(epsilon).limit(self.reference[f"{split}_loss"])

    @property
    def bounds_loss(self) -> bool:
        return self._loss_bound(None) in self.bounds

    def of_reference(self, bound: Bound, split: str) -> float:
        return bound.measure(self.record.reference(split), self.record.labels(split))

    @cached_property
    def members(self) -> pd.DataFrame:
        trials = self.trials
        return trials[trials["member"]].reset_index(drop=True) if len(trials) else trials

    def stack(self, name: str) -> Stack:
        return self.record.stack(name).of(self.trials["trial"])

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each member's decisions, (members, samples, ...)."""
        stack, own = self.stack("test_predicted"), self.reference_predicted
        return stack[:] if len(stack) else own[None][:0]

    @cached_property
    def changed(self) -> np.ndarray:
        """Whether each member decides otherwise than the reference, (members, samples)."""
        return self.task.changed(self.predicted, self.reference_predicted)

    @cached_property
    def viable_range(self) -> np.ndarray:
        """In the shape of the targets."""
        return deque(self._ranges(np.arange(len(self.members))), maxlen=1)[0]

    def growth(self, order: np.ndarray) -> dict[str, np.ndarray]:
        """The measures of the first 0, 1, 2, … members in `order`."""
        ranges = np.array([spread.mean() for spread in self._ranges(order)])
        return {**growth(self.changed[order]), "viable range": ranges}

    def _ranges(self, order: np.ndarray) -> Iterator[np.ndarray]:
        low = high = self.task.followed(self._outputs, self.labels)
        yield high - low
        stack = self.stack(f"test_{self.task.followed_array}").select(order)
        for start in range(0, len(stack), 256):
            for followed in stack[start : start + 256]:
                low, high = np.minimum(low, followed), np.maximum(high, followed)
                yield high - low

    @cached_property
    def capacity(self) -> np.ndarray | None:
        """(samples,), if the task has one."""

        def of_block(samples: slice, block: np.ndarray) -> Any:
            return self.task.capacity(np.concatenate([self._outputs[None, samples], block]))

        kept, alone = self.stack(f"test_{self.task.array}"), self.task.capacity(self._outputs[None])
        return (
            np.concatenate([*map_blocks(of_block, kept)])
            if len(kept) and alone is not None
            else alone
        )

    def measures(self) -> dict[str, Any]:
        trials, members = self.trials, self.members
        holds = [
            bound.share(members[f"test_{bound.name}"], self.of_reference(bound, "test")) <= 1
            for bound in (self.bounds if len(members) else ())
        ]
        return {
            "task": self.task.name,
            "evaluations": len(trials),
            "failed": int(trials["failure"].notna().sum()) if "failure" in trials else 0,
            "members": len(members),
            "rashomon_ratio": len(members) / max(1, len(trials)),
            "holds_on_test": float(np.all(holds, 0).mean()) if holds else None,
            **multiplicity(self.changed),
            "vpr": float(self.viable_range.mean(dtype=np.float64)),
            "capacity": None if self.capacity is None else float(self.capacity.mean()),
            "kept": len(self.stack(f"test_{self.task.array}")),
            "val_loss_limit": self.limit("val") if self.bounds_loss else None,
            "within": describe_bounds(self.record, self.bounds),
            "member_ranges": member_ranges(self.record, self.bounds, members),
            "cut_off_ambiguity": by_cut_off(self.record, self.bounds, self._outputs),
            "reference": self.reference,
        }


def advice(found: RashomonSet) -> str | None:
    """What to try next, if the search found nothing to report."""
    trials = found.trials
    if len(found.members):
        if found.changed.any():
            return None
        return (
            f"No member changes a test {found.task.decision}. Raise --epsilon, --dim or --budget "
            "to look further."
        )
    if "val_loss" not in trials or trials["val_loss"].isna().all():
        errors = trials["failure"].dropna() if "failure" in trials else []
        cause = f"; the first error was {next(iter(errors))}" if len(errors) else ""
        return f"No candidate has a validation loss{cause}."
    settings, search, cures = (
        found.settings,
        found.record.about.search,
        ["a larger --epsilon or --budget"],
    )
    if sigma := search.get("sigma"):
        smaller = "--sigma auto" if settings.sigma != "auto" else f"--sigma {sigma / 4:.2g}"
        cures = [smaller, *["--start zeros"] * (settings.start != "zeros"), *cures]
    cures = ["a lower --rate", *cures] if "rates" in search else cures
    return (
        f"No candidate met the bound ({found.measures()['within']}): the best validation loss was "
        f"{trials['val_loss'].min():.4g}. Try "
        f"{', '.join(cures)}{', or fewer --sites' * settings.modulates}."
    )


def small_validation_warning(found: RashomonSet) -> str | None:
    """A warning, if the bound is within two standard errors of the reference's loss."""
    if found.members.empty or "val_excess_error" not in found.members or not found.bounds_loss:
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
