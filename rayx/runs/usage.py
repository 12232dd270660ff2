"""How long a search took, and how busy its workers were, from its trials."""

from typing import Any

import numpy as np
import pandas as pd


def search_seconds(trials: pd.DataFrame) -> float:
    """From the start of the first candidate to the end of the last, summed over the attempts."""
    if "eval_started" not in trials:
        return 0
    attempt = trials.get("attempt", trials["trial"] * 0).fillna(1)
    starts, ends = trials["eval_started"], trials["eval_started"] + trials["eval_seconds"]
    return float((ends.groupby(attempt).max() - starts.groupby(attempt).min()).sum())


def usage_of(trials: pd.DataFrame) -> dict[str, Any]:
    """For searches with a trial a candidate: the most that ran at once, and how full those were."""
    timed = trials.dropna(subset="eval_seconds") if "eval_seconds" in trials else trials[:0]
    if not (seconds := search_seconds(timed)):
        return {"evaluators": 0, "utilisation": None, "search_seconds": 0}
    starts = np.sort(timed["eval_started"])
    ended = np.sort(timed["eval_started"] + timed["eval_seconds"]).searchsorted(starts, "right")
    most = max(1, int((np.arange(1, len(starts) + 1) - ended).max()))
    utilisation = float(timed["eval_seconds"].sum() / (most * seconds))
    return {"evaluators": most, "utilisation": utilisation, "search_seconds": seconds}
