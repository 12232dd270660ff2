"""Writing solved batches into a run."""

from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from rayx.jobs import runner
from rayx.runs import RunWriter


def write_batches(writer: RunWriter, solved: list[runner.Solved], keep: int) -> int:
    """A row for each trial, and a shard for each sheet, since its size shapes the arrays. Returns
    how many trials that was.
    """
    for _, batches in groupby(solved, lambda batch: batch[1]["sheet"]):
        rows: list[dict[str, Any]] = []
        arrays: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for _, config, scores, results in batches:
            count = len(range(*config["rows"]))
            seconds = scores["eval_seconds"] / count
            for at, trial in enumerate(range(config["first"], config["first"] + count)):
                row = {"trial": trial, "witness": False, "eval_seconds": seconds}
                row["eval_started"] = scores["eval_started"] + at * seconds
                rows.append(row | {k: scores[k] for k in ("evaluator", "failure") if k in scores})
                for name in _stored(results, at, whole=trial < keep):
                    if results[name].ndim == 1:
                        rows[-1][name] = results[name][at].item()
                    else:
                        arrays[name][trial] = results[name][at]
        writer.add_shard(rows, arrays)
    return sum(len(range(*config["rows"])) for _, config, _, _ in solved)


def _stored(results: dict[str, np.ndarray], at: int, *, whole: bool) -> list[str]:
    """A case without a witness still has a viable range."""
    if not (results and results["witness"][at]):
        return [name for name in results if name == "ends"]
    outputs = {
        name for name in results if name.startswith(("val_", "test_")) and results[name].ndim > 1
    }
    return [name for name in results if whole or name not in outputs]
