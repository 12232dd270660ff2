"""How well the uncertainty that regression trials logged follows their errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rayx.analysis.uncertainty import correlations, coverage, flag_threshold
from rayx.core.errors import InputError
from rayx.settings import UncertaintySettings
from rayx.trials.joined import joined_arrays
from rayx.trials.log import TrialLog
from rayx.trials.uncertainty import u_of


class Regression:
    """Arrays are (trials, samples, k), and u is (trials, samples)."""

    def __init__(self, logs: Sequence[TrialLog]) -> None:
        targets = {split: joined_arrays(logs, f"{split}_targets") for split in ("val", "test")}
        targets = {split: stack for split, stack in targets.items() if len(stack)}
        every = [set(stack.ids) for stack in targets.values()]
        self.trials = [
            t
            for stack in list(targets.values())[:1]
            for t in stack.ids
            if all(t in ids for ids in every)
        ]
        self.splits: dict[str, dict[str, np.ndarray]] = {}
        for split in targets if self.trials else ():
            logged = {
                n: joined_arrays(logs, f"{split}_{n}").of(self.trials)[:]
                for n in ("targets", "prediction", "sigma", "hcm")
            }
            if (logged["targets"] != logged["targets"][0]).any():
                raise InputError(
                    f"The trials logged other {split} targets. Choose some with --where."
                )
            residuals = logged["prediction"] - logged["targets"]
            self.splits[split] = {
                "residuals": residuals,
                "sigma": logged["sigma"],
                "u": u_of(logged["hcm"]),
            }

    def together(self, split: str) -> dict[str, np.ndarray]:
        """The mean prediction's error, and its scores. (samples,) each."""
        logged = self.splits[split]
        spread = (
            {"disagreement": np.sqrt(logged["residuals"].var(0).sum(1))}
            if len(self.trials) > 1
            else {}
        )
        error = np.linalg.norm(logged["residuals"].mean(0), axis=1)
        return {"error": error, "hcm": logged["u"].mean(0), **spread}

    def measures(self, settings: UncertaintySettings) -> dict[str, Any]:
        first, last = next(iter(self.splits)), list(self.splits)[-1]
        chosen, judged, logged = self.together(first), self.together(last), self.splits[last]
        scores = {
            name: {
                "val_spearman": correlations(chosen[name], chosen["error"])["spearman"],
                **correlations(judged[name], judged["error"]),
            }
            for name in list(judged)[1:]
        }
        sigma = np.sqrt(np.mean(logged["sigma"] ** 2, 0) + logged["residuals"].var(0))
        limit = flag_threshold(chosen["hcm"], settings.tolerance, settings.quantile)
        trials = [
            {
                "trial": trial,
                "val_spearman": self._of_trial(first, at)["spearman"],
                **self._of_trial(last, at),
            }
            for at, trial in enumerate(self.trials)
        ]
        return {
            "members": len(self.trials),
            "recommended": max(
                scores, key=lambda name: np.nan_to_num(scores[name]["val_spearman"], nan=-1)
            ),
            "scores": scores,
            **coverage(sigma, logged["residuals"].mean(0)),
            "threshold": limit,
            "flagged": float(np.mean(judged["hcm"] > limit)),
            "trials": sorted(trials, key=lambda row: -np.nan_to_num(row["val_spearman"], nan=-1)),
        }

    def _of_trial(self, split: str, at: int) -> dict[str, float]:
        residuals, sigma, u = (self.splits[split][name][at] for name in ("residuals", "sigma", "u"))
        errors = np.linalg.norm(residuals, axis=1)
        return {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            **correlations(u, errors),
            **coverage(sigma, residuals),
        }
