"""The Trainable that trains one cell's network."""

import time
from typing import Any

from ray import tune

from rayx.nas.training import Trainer, Training
from rayx.trainables.channel import Channel
from rayx.trainables.limits import device_note, keep_within
from rayx.trainables.shipping import Shipment


class ArchitectureTrainable(tune.Trainable):
    """Trains the config {'number', 'cell', 'repeat', 'final'}, and reports each epoch.

    The `Product`, with predictions and weights, is sent on the channel under `number`, so no disk
    is shared. A network that diverges or does not fit in memory ends with a `failure`.
    """

    @classmethod
    def on(cls, task: Trainer, channel: Channel, *, cpus: float = 1, gpus: float = 0) -> Any:
        """The trainable for a Tuner, which should set `reuse_actors=True`."""
        trainable = tune.with_parameters(cls, task=Shipment(task), channel=channel)
        return tune.with_resources(trainable, {"cpu": cpus, "gpu": gpus})

    def setup(self, config: dict[str, Any], task: Shipment, channel: Channel) -> None:  # type: ignore[override]
        self._task: Trainer = task.open()
        self._channel = channel
        resources = self.trial_resources.required_resources if self.trial_resources else {}
        self._device = keep_within(resources.get("CPU", 1), resources.get("GPU", 0))
        self._note = device_note(self._device, resources.get("GPU", 0))
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._epochs = self._task.train(Training.of(new_config), self._device)
        self._started = time.time()
        return True

    def step(self) -> dict[str, Any]:
        try:
            return next(self._epochs)
        except StopIteration as end:
            product = end.value
        product.scores.update(eval_started=self._started, eval_seconds=time.time() - self._started)
        self._channel.send(self.config["number"], product)
        return {**product.scores, **self._note, "done": True}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Weights go by the channel. Tune calls this unless `checkpoint_at_end` is off."""
