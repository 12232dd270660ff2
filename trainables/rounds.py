"""The Trainable whose trial is a whole round of candidates."""

import math
from typing import Any

import ray
from ray import tune

from rayx.trainables.channel import Channel
from rayx.trainables.pool import EvaluatorPool

_BOOKKEEPING = ("evaluator", "started")


class RoundTrainable(tune.Trainable):
    """Hands the candidates of a `rayx.searchers.Rounds` trial to a pool.

    Its result has `scores`, a dict for each candidate, and the round's `min/…`, `mean/…` and
    `max/…` of each number, for TensorBoard. Arrays never go into the result: with a channel, a
    list of each candidate's arrays is sent under the number of the round.
    """

    @classmethod
    def on(cls, pool: EvaluatorPool, channel: Channel | None = None) -> Any:
        """The trainable for a Tuner, which should set `reuse_actors=True`.

        It takes no CPU and stays on this node, so the loss of another loses only evaluators.
        """
        node = ray.get_runtime_context().get_node_id()
        here = tune.PlacementGroupFactory(
            [{"memory": 1}], bundle_label_selector=[{"ray.io/node-id": node}]
        )
        return tune.with_resources(tune.with_parameters(cls, pool=pool, channel=channel), here)

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], pool: EvaluatorPool, channel: Channel | None
    ) -> None:
        self._pool, self._channel = pool, channel

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        outcomes = self._pool.map(self.config["candidates"])
        if self._channel:
            self._channel.send(self.config["round"], [outcome.arrays for outcome in outcomes])
        scores = [outcome.scores for outcome in outcomes]
        return {"done": True, "scores": scores, **_statistics(scores)}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """A round has no state. Tune calls this at its end unless `checkpoint_at_end` is off."""


def _statistics(scores: list[dict[str, Any]]) -> dict[str, float]:
    columns: dict[str, list[float]] = {}
    for score in scores:
        for name, value in score.items():
            if isinstance(value, int | float) and math.isfinite(value) and name not in _BOOKKEEPING:
                columns.setdefault(name, []).append(float(value))
    return {
        f"{statistic}/{name}": value
        for name, values in columns.items()
        for statistic, value in (
            ("min", min(values)),
            ("mean", sum(values) / len(values)),
            ("max", max(values)),
        )
    }
