"""The Trainable whose trial is a whole round of candidates."""

import math
from statistics import median
from typing import Any

import ray
from ray import tune

from rayx.trainables.channel import Channel
from rayx.trainables.pool import EvaluatorPool


class RoundTrainable(tune.Trainable):
    """Hands the candidates of a `rayx.searchers.Rounds` trial to a pool.

    Its result has `scores`, a dict for each candidate; the round's best value of the metric; and
    for TensorBoard its `min/…`, `median/…` and `max/…`. Arrays never go into the result: with a
    channel, the ObjectRefs of the candidates' outcomes are sent under the number of the round.

    rayx's own jobs leave the candidates out of the config, start them at once, and send the pending
    result on the channel. Tune then logs only the statistics, and its own work costs no time.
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
        if self._channel and "candidates" not in self.config:
            (started,) = self._channel.receive(self.config["round"])
            scores = [outcome.scores for outcome in self._pool.result(started)]
            return {**_statistics(scores, self.config), "done": True}
        outcomes = self._pool.evaluate(self.config["candidates"])
        if self._channel:
            self._channel.send(self.config["round"], outcomes)
        scores = [outcome.scores for outcome in ray.get(outcomes)]
        return {**_statistics(scores, self.config), "done": True, "scores": scores}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """A round has no state. Tune calls this at its end unless `checkpoint_at_end` is off."""


def _statistics(scores: list[dict[str, Any]], config: dict[str, Any]) -> dict[str, float]:
    metric, best = config["metric"], max if config.get("mode") == "max" else min
    values = [score.get(metric) for score in scores]
    finite = [value for value in values if isinstance(value, int | float) and math.isfinite(value)]
    return {
        metric: best(finite, default=math.nan),
        f"min/{metric}": min(finite, default=math.nan),
        f"median/{metric}": median(finite or [math.nan]),
        f"max/{metric}": max(finite, default=math.nan),
        "failed": sum("failure" in score for score in scores),
    }
