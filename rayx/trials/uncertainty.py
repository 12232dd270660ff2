"""Which predictions of a model or an ensemble to distrust, from the logs alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis import uncertainty as formulas
from rayx.analysis.blocks import map_blocks
from rayx.analysis.means import member_weights
from rayx.analysis.quality import auroc
from rayx.core.feedback import notice
from rayx.runs.arrays import Stack
from rayx.settings import UncertaintySettings
from rayx.trials.joined import joined_arrays
from rayx.trials.log import Predictions, TrialLog

HCM = "hcm"
_MOST_RANKED = 20


@dataclass(frozen=True)
class Scored:
    """One split. The scores are the whole ensemble's, (samples,) each."""

    scores: dict[str, np.ndarray]
    mean: np.ndarray
    predicted: np.ndarray
    each_predicted: np.ndarray
    """(members, samples)."""
    variance: np.ndarray | None


def mean_over_members(stack: Stack, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    sums = [of(stack[at : at + 64]).sum(0, dtype=float) for at in range(0, len(stack), 64)]
    return np.sum(sums, 0) / len(stack)


def u_of(hcm: np.ndarray) -> np.ndarray:
    """(..., 2) of R̂ and ‖d̂‖ -> (...)."""
    return formulas.hcm_u(hcm[..., 0], hcm[..., 1])


class Uncertainty:
    """An ensemble's u and energy are its members' means. Its max-softmax and entropy are those of
    its combined prediction, and its disagreement is the mutual information of member and class.
    """

    def __init__(
        self, logs: Sequence[TrialLog], logged: dict[str, Predictions], r: float, weights: Any
    ) -> None:
        self._logs, self._r, self.task = logs, r, next(iter(logged.values())).task
        self.members = next(iter(logged.values())).stack.ids
        self._weights = member_weights(weights, len(self.members))
        self.labels = {split: found.labels for split, found in logged.items()}
        stacks = {split: found.stack for split, found in logged.items()}
        unfamiliar = joined_arrays(logs, f"ood_{self.task.array}").of(self.members)
        if (
            len(unfamiliar) == len(self.members)
            and len({log.record and log.record.ood for log in logs}) == 1
        ):
            stacks["ood"] = unfamiliar
        elif len(unfamiliar):
            notice("The models have not all been run on one --ood set, so it is left out.")
        self.splits = {split: self._score(split, stack) for split, stack in stacks.items()}
        self.choosing, self.judging = next(iter(logged)), list(logged)[-1]
        self.task = self.task.calibrated(
            lambda: self.splits[self.choosing].mean, self.labels[self.choosing]
        )
        self._stacks = stacks
        self.names = [
            n
            for n in self.splits[self.judging].scores
            if all(n in s.scores for k, s in self.splits.items() if k != "ood")
        ]

    def wrong(self, split: str) -> np.ndarray:
        return self.task.changed(self.splits[split].predicted, self.labels[split])

    def _array(self, split: str, name: str, samples: int) -> Stack:
        stack = joined_arrays(self._logs, f"{split}_{name}").of(self.members)
        return stack if stack.shape[1] == samples else Stack([], [])

    def _score(self, split: str, stack: Stack) -> Scored:
        task, weights = self.task, self._weights

        def of_block(_: slice, block: np.ndarray) -> tuple[Any, ...]:
            mean = task.combine(block, self._r, weights)
            return (
                pd.DataFrame(task.uncertainties(block, mean, weights)),
                mean,
                task.decide(block),
            )

        found, means, each = zip(*map_blocks(of_block, stack), strict=True)
        own = {name: values.to_numpy() for name, values in pd.concat(found).items()}
        disagreement = own.pop("disagreement")
        hcm, energy = (self._array(split, name, len(disagreement)) for name in (HCM, "energy"))
        scores = ({HCM: mean_over_members(hcm, u_of)} if len(hcm) else {}) | own
        scores |= {"energy": mean_over_members(energy, np.asarray)} if len(energy) else {}
        scores |= {"disagreement": disagreement} if len(stack) > 1 else {}
        variance = None
        if len(hcm):
            variance = mean_over_members(
                hcm,
                lambda b: formulas.hcm_variance(b[..., 0], b[..., 1], math.prod(stack.shape[2:])),
            )
        return Scored(
            scores,
            mean := np.concatenate(means),
            task.decide(mean),
            np.concatenate(each, 1),
            variance,
        )

    def measures(self, settings: UncertaintySettings) -> dict[str, Any]:
        scores = {name: self._quality(name) for name in self.names}
        ranks = {name: row[f"val_{self.task.ranked_by}"] for name, row in scores.items()}
        best = max(
            (name for name in ranks if np.isfinite(ranks[name])),
            key=ranks.__getitem__,
            default=None,
        )
        has_hcm, plain = HCM in scores, scores[self.task.plain_score]
        flags = {
            name: self.flags(name, settings)[1]
            for name in dict.fromkeys([HCM if has_hcm else best, best])
            if name
        }
        ranked = has_hcm and (len(self.members) > 1 or "rmse" in plain)
        return {
            "task": self.task.name,
            "members": len(self.members),
            "hcm": self._origin() if has_hcm else None,
            "recommended": best,
            "scores": scores,
            **{key: value for key, value in plain.items() if key.startswith("within")},
            **{
                key: first[key]
                for first in list(flags.values())[:1]
                for key in ("threshold", "flagged")
            },
            "flags": flags,
            "trials": self._ranked()[:_MOST_RANKED] if ranked else [],
        }

    def flags(self, name: str, settings: UncertaintySettings) -> tuple[np.ndarray, dict[str, Any]]:
        """Which judged samples the score flags, and to what end. A tolerance applies only to u."""
        tolerance = settings.tolerance if name == HCM else None
        limit = formulas.flag_threshold(
            self.splits[self.choosing].scores[name], tolerance, settings.quantile
        )
        flagged, wrong = self.splits[self.judging].scores[name] > limit, self.wrong(self.judging)
        return flagged, {
            "rule": "the tolerance"
            if tolerance is not None
            else f"the {settings.quantile * 100:g}% quantile on validation data",
            "threshold": limit,
            "flagged": float(flagged.mean()),
            "errors_caught": float(flagged[wrong].mean()) if wrong.any() else np.nan,
            "error_of_the_rest": float(wrong[~flagged].mean()) if not flagged.all() else np.nan,
        }

    def _origin(self) -> str:
        origins = {log.record.hcm if log.record else "logged by the trials" for log in self._logs}
        return " or ".join(sorted(filter(None, origins))) or "logged by the trials"

    def _quality(self, name: str) -> dict[str, float]:
        chosen, judged = (
            self.splits[split].scores[name] for split in (self.choosing, self.judging)
        )
        wrong = self.wrong(self.judging)
        quality = {
            "val_auroc": auroc(chosen, self.wrong(self.choosing)),
            "test_auroc": auroc(judged, wrong),
            "test_aurc": float(formulas.risk_by_coverage(judged, wrong).mean()),
        }
        quality |= self._tracking((chosen, judged), lambda split: self.splits[split].mean)
        if "ood" in self.splits and name in self.splits["ood"].scores:
            unfamiliar = self.splits["ood"].scores[name]
            quality |= {
                "ood_auroc": formulas.ood_auroc(judged, unfamiliar),
                "ood_fpr95": formulas.fpr_at_95(judged, unfamiliar),
            }
        return quality

    def _tracking(
        self, scores: Sequence[np.ndarray], outputs: Callable[[str], np.ndarray]
    ) -> dict[str, float]:
        """From the scores on the split that chooses and on the one that judges."""
        chosen, judged = (
            self.task.tracking(own, partial(outputs, split), self.labels[split])
            for own, split in zip(scores, (self.choosing, self.judging), strict=True)
        )
        return {f"val_{key}": chosen[key] for key in chosen.keys() & {self.task.ranked_by}} | judged

    def _ranked(self) -> list[dict[str, Any]]:
        """Each trial's u as a detector of its own errors, the best on validation data first."""
        splits, rows = (self.choosing, self.judging), []
        stacks = [self._array(split, HCM, len(self.labels[split])) for split in splits]
        places = [{trial: at for at, trial in enumerate(stack.ids)} for stack in stacks]
        for member, trial in enumerate(self.members):
            if not all(trial in place for place in places):
                continue
            u = [u_of(stack[place[trial]]) for stack, place in zip(stacks, places, strict=True)]
            wrong = [
                self.task.changed(self.splits[s].each_predicted[member], self.labels[s])
                for s in splits
            ]
            found = {"val_auroc": auroc(u[0], wrong[0]), "test_auroc": auroc(u[1], wrong[1])}
            found |= self._tracking(u, lambda split: self._stacks[split][member])  # noqa: B023
            rows.append({"trial": trial, **found, "test_accuracy": 1 - float(wrong[1].mean())})
        return sorted(
            rows, key=lambda row: -np.nan_to_num(row[f"val_{self.task.ranked_by}"], nan=-1)
        )
