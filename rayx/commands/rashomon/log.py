"""Writing a Rashomon search's rounds, and reading them back to go on."""

from collections.abc import Callable

import numpy as np

from rayx.cluster.evaluations import Evaluation
from rayx.core.errors import plural
from rayx.core.feedback import notice
from rayx.jobs.objective import Problem
from rayx.runs import Record, RunWriter
from rayx.runs.writer import TrialRecord
from rayx.searchers import Rounds

_COLUMNS = ("island", "generation", "variant", "aim", "rival", "draw", "rate")
_OF_EVERY_CANDIDATE = ("z", "weights", "train_flips")


class RoundLog:
    """A shard for each round. Every member's decisions and followed values are stored, which
    keeps the measures exact; whole outputs only for the first `keep`.
    """

    def __init__(
        self, writer: RunWriter, problem: Problem, keep: int, advance: Callable[[int, str], None]
    ) -> None:
        self._writer, self._keep, self._advance = writer, keep, advance
        self._labels, self._task = problem.splits.test.labels, problem.predictor.task
        self._members = 0
        self._feedback: dict[int, tuple[np.ndarray, float]] = {}

    def feedback(self, trial: int) -> tuple[np.ndarray, float] | None:
        """A trial's flips on train and its step, which the coverage searcher takes once."""
        return self._feedback.pop(trial, None)

    def arrived(self, candidates: list[Evaluation]) -> None:
        """Keep the feedback of a round, before the searcher is told of it. `add` may come later."""
        for trial, _, scores, outputs in candidates:
            if "train_flips" in outputs:
                self._feedback[trial] = (outputs["train_flips"].copy(), scores["step"])

    def replay(self, earlier: Record, rounds: Rounds) -> int:
        """Tell the searcher what the run holds already. Returns how many evaluations that is."""
        rows = earlier.rows
        flips = earlier.stack("train_flips")
        self._feedback = {
            trial: (flips[at], rows[trial]["step"]) for at, trial in enumerate(flips.ids)
        }
        proposed = [candidate["z"] for candidate in rounds.replay(rows) if "z" in candidate]
        if proposed and not np.allclose(proposed, earlier.stack("z")[:], atol=1e-6):
            notice(
                "CMA-ES does not retrace its steps on this machine, so the rest of the search "
                "differs from an undisturbed one."
            )
        self._members = sum(row["member"] for row in rows)
        self._advance(len(rows), f"{plural(self._members, 'member')}")
        return len(rows)

    def add(self, candidates: list[Evaluation]) -> None:
        self._writer.add_trials([self._stored(candidate) for candidate in candidates])
        self._advance(len(candidates), f"{plural(self._members, 'member')}")

    def _stored(self, candidate: Evaluation) -> TrialRecord:
        trial, config, scores, outputs = candidate
        place = {key: config[key] for key in _COLUMNS if key in config}
        row = {"trial": trial, **place, "member": False, **scores}
        whole = row["member"] and self._members < self._keep
        arrays = {
            name: own for name, own in outputs.items() if whole or name in _OF_EVERY_CANDIDATE
        }
        if "z" in config:
            arrays["z"] = np.array(config["z"])
        if row["member"]:
            task, test = self._task, outputs[f"test_{self._task.array}"]
            arrays["test_predicted"] = task.decide(test)
            arrays[f"test_{task.followed_array}"] = task.followed(test, self._labels)
            self._members += 1
        return TrialRecord(row, arrays)
