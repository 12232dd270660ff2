"""Paths of models from the reference to the least gap, and to the greatest."""

from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rayx.analysis.bounds import share_used
from rayx.analysis.bounds.accuracy import Accuracy
from rayx.analysis.fairness import by_threshold, measures_of, rate_of, shifted
from rayx.commands.alternatives.aims import AIMS
from rayx.commands.alternatives.objective import PathObjective, Row, stacked
from rayx.commands.alternatives.optimizers import Descent, Evolution
from rayx.commands.alternatives.prices import CommonPrice, Prices
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.data.split import parts_of
from rayx.jobs.objective import Problem
from rayx.runs.groups import Groups

PATHS: list[dict[str, Any]] = [
    {"path": "threshold"},
    {"path": "least", "loyalty": 0.1},
    {"path": "least", "loyalty": 0.5},
    {"path": "greatest", "loyalty": 0.05},
]
"""They go into a run's rows, where `loyalty` is the weight of the divergence from the reference."""
_SHIFTS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)


@dataclass(frozen=True, eq=False)
class GapProblem(Problem[AlternativesSettings]):
    groups: Groups
    rows: Any
    """Which samples of train `splits` has."""


class GapObjective(PathObjective):
    _problem: GapProblem

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        rows = self._thresholds() if config["path"] == "threshold" else self._path(config)
        return stacked(rows)

    def row(self, z: np.ndarray, arrays: dict[str, np.ndarray] | None = None) -> Row:
        row, groups = super().row(z, arrays), self._problem.groups
        for split in ("val", "test"):
            found = measures_of(
                groups.counts(split, row[f"{split}_log_probs"]).weights, groups.judged
            )
            row |= {f"{split}_{name}": float(value) for name, value in found.items()}
        return row

    def _path(self, config: Mapping[str, Any]) -> Iterator[Row]:
        """The stages, and a model at the edge of the bounds wherever the path leaves them."""
        last, least = self.row(self.origin.cpu().numpy()), config["path"] == "least"
        for z in self._stages(config, last):
            row = self.row(z)
            if last["within"] and not row["within"]:
                yield self.row(self.edge(last["z"], z))
            if least or row["within"]:
                yield row
            elif row["val_share"] > 1.5:
                return
            self._latest = last = row

    def _stages(self, config: Mapping[str, Any], first: Row) -> Iterator[np.ndarray]:
        """The mean latent of each stage's steps. The rates on train drive the prices, corrected by
        how far val's lay from them in earlier stages, since a model's train data flatters it.
        """
        groups, settings, train = self._problem.groups, self._settings, self._problem.splits.train
        prices, self._latest = Prices(groups, AIMS[settings.gap], self._problem.rows), first
        common, drift = CommonPrice(self._rate_slack()), 0.0
        random = np.random.default_rng([settings.seed, config["number"]])
        size = 1024 if sum(part[0].size for part in parts_of(train.inputs)) <= 2048 else 96
        shares = None if train.weights is None else self._outcomes["train"].shares
        graded = self.gives_gradients(self.prepared(train.take(slice(8)).inputs))
        optimizer = (Descent if graded else Evolution)(self, train, groups.rule, config["loyalty"])
        rates = start = self._val_rates(prices)
        widest = prices.spans(start).max()
        offset, seen = np.zeros_like(start), np.zeros((2, *start.shape))
        for stage in range(-1, settings.stages + 2):
            total, tallies = torch.zeros_like(self.origin), np.zeros_like(seen)
            changes = []
            for step in range(settings.steps):
                done = np.clip((stage + (step + 1) / settings.steps) / settings.stages, 0, 1)
                if config["path"] == "greatest":
                    prices.widen(start, 0.8 * done)
                elif stage >= 0:
                    prices.close(rates + offset, widest * (1 - done))
                rows = random.choice(len(train), size, p=shares)
                z, selected = optimizer.step(rows, prices.of(rows) + common.value)
                changes.append(selected.mean() - optimizer.selected_by_reference(rows).mean())
                common.hold(changes[-1] + drift)
                tally = np.array([prices.tally(rows, selected), prices.tally(rows, 1)])
                total, tallies, seen = total + z, tallies + tally, 0.6 * seen + tally
                rates = (seen[0] + 1e-3 * rates) / (seen[1] + 1e-3)
            yield (total / settings.steps).cpu().numpy()
            apart = self._val_rates(prices) - (tallies[0] + rates) / (tallies[1] + 1)
            offset += (1 if stage < 0 else 0.4) * (apart - offset)
            on_val = self._latest["val_selection_rate"] - first["val_selection_rate"]
            drift += 0.4 * (on_val - np.mean(changes) - drift)

    def _rate_slack(self) -> float:
        """What a bound on the selection rate leaves to the search, after the noise of val."""
        room = next((bound.allowance for bound in self._bounds if bound.name == "rate"), np.inf)
        return max(0.0, room - self._outcomes["val"].effective_size ** -0.5)

    def _val_rates(self, prices: Prices) -> np.ndarray:
        counts = self._problem.groups.counts("val", self._latest["val_log_probs"]).weights
        return np.nan_to_num([rate_of(counts, rate) for rate in prices.rates])

    def _thresholds(self) -> Iterator[Row]:
        """The reference, the best of all thresholds on val, and some others for the picture."""
        yield self.row(self.origin.cpu().numpy(), self._reference) | {"shift": 0.0}
        for shift in (self._best_shift(), *_SHIFTS, *np.negative(_SHIFTS)):
            z = self.origin.cpu().numpy()
            z[-1] = shift  # The bias of the last output, in a model that ends in one.
            row, wanted = self.row(z), self._shifted(shift, "val")
            if not np.allclose(np.exp(row["val_log_probs"]), np.exp(wanted), atol=1e-3):
                moved = {f"{s}_log_probs": self._shifted(shift, s) for s in ("val", "test")}
                row = self.row(z, self._reference | moved) | {"member": False}
            yield row | {"shift": float(shift)}

    def _shifted(self, shift: float, split: str) -> np.ndarray:
        return shifted(self._reference[f"{split}_log_probs"], shift)

    def _best_shift(self) -> float:
        groups, (reference, val) = self._problem.groups, self._on(self._reference, "val")
        rule = groups.rule
        scores = rule.lead(reference.astype(float)).round(5)
        cuts, counts = by_threshold(
            scores, groups.truth("val"), groups.of["val"], len(groups.names), val.amounts
        )
        aim, found = AIMS[self._settings.gap], measures_of(counts, groups.judged)
        shifts, gaps = -rule.sign * cuts, aim.gap(found[aim.key])

        def fits(shift: float, bounds: list[Any]) -> bool:
            return (
                not bounds or share_used(bounds, self._shifted(shift, "val"), reference, val) <= 1
            )

        allowed = aim.admits(found["selection_rate"], val.mean(rule.selected(reference)))
        others = []
        for bound in self._bounds:
            if isinstance(bound, Accuracy):
                by_truth = bound.costs[:: rule.sign, None]
                accuracy = measures_of(counts * by_truth, groups.judged)["accuracy"]
                allowed &= bound.share(accuracy, bound.measure(reference, val)) <= 1
            else:
                others.append(bound)
        for side in (-1, 1):  # The other bounds each allow one interval of shifts around 0.
            outward = shifts[side * shifts > 0]
            outward = outward[abs(outward).argsort()].tolist()
            count = bisect(outward, False, key=lambda shift: not fits(shift, others))
            allowed &= side * shifts <= (abs(outward[count - 1]) if count else 0)
        order = np.lexsort((abs(shifts), gaps))
        return next((s for s in shifts[order[allowed[order]]] if fits(s, self._bounds)), 0.0)
