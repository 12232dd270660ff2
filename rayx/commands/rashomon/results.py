"""A Rashomon run's members and their multiplicity, from its record."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.blocks import map_blocks
from rayx.analysis.multiplicity import growth, multiplicity
from rayx.analysis.proportions import share_and_size, wilson_interval
from rayx.commands.equally_good import EquallyGood
from rayx.runs.arrays import Stack
from rayx.runs.grouping import groups_of_test
from rayx.runs.record import Record
from rayx.settings.latent import SearchSettings


class RashomonSet(EquallyGood):
    """Measures on test data. The reference counts as one of the equally good models.

    All are exact over every member except capacity, which needs whole outputs and so covers the
    members that `--keep` kept.
    """

    def __init__(self, record: Record, only: Iterable[int] | None = None) -> None:
        """`only` confines it to some trials."""
        super().__init__(record)
        self.settings: SearchSettings = SearchSettings.model_construct(**record.about.settings)
        if only is not None:
            self.trials = self.trials[self.trials["trial"].isin(only)]
        self.outcomes = record.outcomes("test")
        self.labels, self.weights = self.outcomes.labels, self.outcomes.weights
        self._outputs = record.reference("test")
        self.reference_predicted = self.task.decide(self._outputs)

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
        """Each test sample's spread over the members and the reference, in the targets' shape."""
        return deque(self._ranges(np.arange(len(self.members))), maxlen=1)[0]

    def growth(self, order: np.ndarray) -> dict[str, np.ndarray]:
        """The measures of the first 0, 1, 2, … members in `order`."""
        ranges = np.array([self.outcomes.mean(spread).mean() for spread in self._ranges(order)])
        return {**growth(self.changed[order], self.weights), "viable range": ranges}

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
        """Each test sample's Rashomon capacity, (samples,), if the task has one."""

        def of_block(samples: slice, block: np.ndarray) -> Any:
            return self.task.capacity(np.concatenate([self._outputs[None, samples], block]))

        kept, alone = self.stack(f"test_{self.task.array}"), self.task.capacity(self._outputs[None])
        if not len(kept) or alone is None:
            return alone
        return np.concatenate([*map_blocks(of_block, kept)])

    def measures(self) -> dict[str, Any]:
        trials, members, mean = self.trials, self.members, self.outcomes.mean
        return {
            "task": self.task.name,
            "evaluations": len(trials),
            "failed": int(trials["failure"].notna().sum()) if "failure" in trials else 0,
            "members": len(members),
            "rashomon_ratio": len(members) / max(1, len(trials)),
            "holds_on_test": float(self.hold_on_test(members).mean()) if len(members) else None,
            **multiplicity(self.changed, self.weights),
            "effective_samples": share_and_size(np.asarray(self.changed.any(0)), self.outcomes)[1],
            "ambiguous": self.outcomes.take(self.changed.any(0)).rows,
            "vpr": float(mean(self.viable_range).mean()),
            "capacity": None if self.capacity is None else float(mean(self.capacity)),
            "kept": len(self.stack(f"test_{self.task.array}")),
            "val_loss_limit": self.limit("val") if self.bounds_loss else None,
            **self.meaning(self._outputs, self.weights),
        }


def advice(found: RashomonSet) -> str | None:
    """What to try next, if the search found nothing to report."""
    trials = found.trials
    if len(found.members):
        if found.changed.any():
            return None
        return (
            f"No member changes a test {found.task.wording.decision}. Raise --epsilon, --dim or "
            "--budget to look further."
        )
    if "val_loss" not in trials or trials["val_loss"].isna().all():
        errors = trials["failure"].dropna() if "failure" in trials else []
        cause = f"; the first error was {next(iter(errors))}" if len(errors) else ""
        return f"No candidate has a validation loss{cause}."
    settings, search = found.settings, found.record.about.search
    cures = ["a larger --epsilon or --budget"]
    if sigma := search.get("sigma"):
        smaller = "--sigma auto" if settings.sigma != "auto" else f"--sigma {sigma / 4:.2g}"
        cures = [smaller, *["--start zeros"] * (settings.start != "zeros"), *cures]
    cures = ["a lower --rate", *cures] if "rates" in search else cures
    return (
        f"No candidate met the bound ({found.measures()['within']}): the best validation loss was "
        f"{trials['val_loss'].min():.4g}. Try "
        f"{', '.join(cures)}{', or fewer --sites' * settings.modulates}."
    )


def by_sample_group(found: RashomonSet, source: Any) -> list[dict[str, Any]]:
    """The intervals are for the sampling of the test data, with the members as they are."""
    groups, rows = groups_of_test(found.record, source), []
    for name in sorted(set(groups[found.outcomes.amounts > 0])):
        own = groups == name
        outcomes, changed = found.outcomes.take(own), found.changed[:, own]
        share, size = share_and_size(changed.sum(0) > 0, outcomes)
        row = {"group": name, "samples": outcomes.rows, "effective_samples": size}
        row |= multiplicity(changed, outcomes.weights)
        spread = float(outcomes.mean(found.viable_range[own]).mean())
        rows.append(row | {"interval": wilson_interval(share * size, size), "vpr": spread})
    return sorted(rows, key=lambda row: -row["ambiguity"])
