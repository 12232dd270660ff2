"""Which predictions of a model or an ensemble to distrust, from the logs alone."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from rayx.analysis import uncertainty as formulas
from rayx.analysis.means import member_weights
from rayx.analysis.proportions import share_and_size
from rayx.analysis.quality import auroc
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes
from rayx.runs.arrays import Stack
from rayx.settings import UncertaintySettings
from rayx.trials.joined import joined_arrays
from rayx.trials.log import Predictions, TrialLog
from rayx.trials.scores import HCM, best_for_errors, best_for_unfamiliar, score, u_of

_MOST_RANKED = 20


class Uncertainty:
    """The scores of the `logged` members that have a weight, on each split."""

    def __init__(
        self, logs: Sequence[TrialLog], logged: dict[str, Predictions], r: float, weights: Any
    ) -> None:
        self._logs, self._r, self.task = logs, r, next(iter(logged.values())).task
        self._trials = next(iter(logged.values())).stack.ids
        weights = member_weights(weights, len(self._trials))
        self.members = list(compress(self._trials, weights > 0))
        self.labels = {split: found.labels for split, found in logged.items()}
        self.clusters = {split: found.clusters for split, found in logged.items()}
        stacks = {split: found.stack for split, found in logged.items()}
        unfamiliar = joined_arrays(logs, f"ood_{self.task.array}").of(self.members)
        if (
            len(unfamiliar) == len(self.members)
            and len({log.record and log.record.ood for log in logs}) == 1
        ):
            stacks["ood"] = unfamiliar
        elif len(unfamiliar):
            notice("The models have not all been run on one --ood set, so it is left out.")
        self._stacks = stacks
        self.splits = {
            split: score(self.task, partial(self._of_members, split), r, weights[weights > 0])
            for split in stacks
        }
        if record := logs[0].record:
            for split, scored in self.splits.items():
                self.splits[split] = scored.with_columns(record.column_scores(split))
        self.choosing, self.judging = next(iter(logged)), list(logged)[-1]
        self.task = self.task.calibrated(
            lambda: self.splits[self.choosing].mean, logged[self.choosing]
        )
        self.names = [
            n
            for n in self.splits[self.judging].scores
            if all(n in s.scores for k, s in self.splits.items() if k != "ood")
        ]

    def wrong(self, split: str) -> np.ndarray:
        return self.task.changed(self.splits[split].predicted, self.labels[split])

    def _array(self, split: str, name: str) -> Stack:
        stack = joined_arrays(self._logs, f"{split}_{name}")
        return stack if stack.shape[1] == self._stacks[split].shape[1] else Stack([], [])

    def _of_members(self, split: str, name: str) -> Stack:
        if name == self.task.array:
            return self._stacks[split].of(self.members)
        shared = self._logs[0].reference_arrays if len(self._logs) == 1 else None
        if shared and name in formulas.FROM_FEATURES:
            return shared(f"{split}_{name}")
        return self._array(split, name).of(self.members)

    def measures(self, settings: UncertaintySettings) -> dict[str, Any]:
        scores = {name: self._quality(name) for name in self.names}
        val, record = self.splits[self.choosing], self._logs[0].record
        truth = Outcomes(self.labels[self.choosing], None, self.clusters[self.choosing])
        best = best_for_errors(self.task, val, truth, self.names)
        unfamiliar = best_for_unfamiliar(self.task, val, self.splits.get("ood"), self.names, record)
        has_hcm, plain = HCM in scores, scores[self.task.plain_score]
        flags = {
            name: self.flags(name, settings)[1]
            for name in dict.fromkeys([HCM if has_hcm else best, best, formulas.MARGIN])
            if name in scores
        }
        ranked = has_hcm and (len(self._trials) > 1 or "rmse" in plain)
        return {
            "task": self.task.name,
            "members": len(self.members),
            "hcm": " or ".join(sorted({log.hcm for log in self._logs})) if has_hcm else None,
            "recommended": best,
            "recommended_for_unfamiliar": unfamiliar,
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
        on_val, clusters = self.splits[self.choosing].scores[name], self.clusters[self.choosing]
        limit = formulas.flag_threshold(on_val, tolerance, settings.quantile, clusters)
        flagged, wrong = self.splits[self.judging].scores[name] > limit, self.wrong(self.judging)
        errors = Outcomes(wrong, None, self.clusters[self.judging]).take(wrong)
        return flagged, {
            "rule": "the tolerance"
            if tolerance is not None
            else f"the {settings.quantile * 100:g}% quantile on validation data",
            "threshold": limit,
            "flagged": float(flagged.mean()),
            "errors": int(wrong.sum()),
            "effective_errors": share_and_size(flagged[wrong], errors)[1],
            "errors_caught": float(flagged[wrong].mean()) if wrong.any() else np.nan,
            "error_of_the_rest": float(wrong[~flagged].mean()) if not flagged.all() else np.nan,
        }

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
        stacks = [self._array(split, HCM) for split in splits]
        places = [{trial: at for at, trial in enumerate(stack.ids)} for stack in stacks]
        for member, trial in enumerate(self._trials):
            if not all(trial in place for place in places):
                continue
            u = [u_of(stack[place[trial]]) for stack, place in zip(stacks, places, strict=True)]
            wrong = [
                self.task.changed(self.task.decide(self._stacks[s][member]), self.labels[s])
                for s in splits
            ]
            found = {"val_auroc": auroc(u[0], wrong[0]), "test_auroc": auroc(u[1], wrong[1])}
            found |= self._tracking(u, lambda split: self._stacks[split][member])  # noqa: B023
            rows.append({"trial": trial, **found, "test_accuracy": 1 - float(wrong[1].mean())})
        return sorted(
            rows, key=lambda row: -np.nan_to_num(row[f"val_{self.task.ranked_by}"], nan=-1)
        )
