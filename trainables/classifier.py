"""The built-in trainable: one model, trained with the settings in its config."""

import math
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

import numpy as np
from ray import tune

from rayx.core.errors import InputError, nearest
from rayx.core.task import Task
from rayx.data import Split, Splits
from rayx.data.split import SPLIT_NAMES
from rayx.models.architecture import seeded
from rayx.models.checkpoints import serialize_weights
from rayx.models.frozen import with_post_hoc
from rayx.models.heads import EndToEnd
from rayx.models.predictor import Predictor
from rayx.models.probe import with_made_up_weights
from rayx.models.reference import (
    Reference,
    afresh,
    example_inputs,
    load_reference,
)
from rayx.models.training import train_epochs
from rayx.settings import TrainSettings
from rayx.trainables.limits import device_note, keep_within
from rayx.trainables.predictions import log_arrays, log_serialized
from rayx.trainables.shipping import Shipment

SEARCHABLE = (
    *("optimizer", "lr", "momentum", "weight_decay", "batch_size", "epochs", "early_stop", "seed"),
    *("head", "hcm_lambda", "hcm_loss", "hcm_power", "mixup", "mixup_target"),
)


class Classifier:
    """A model and its data, checked at once, and ready to be a Tune trainable.

    >>> task = Classifier("mlp", "digits", epochs=5)
    >>> tune.Tuner(task.trainable(), param_space={"lr": tune.loguniform(1e-4, 1e-1)}).fit()

    A config may set optimizer, lr, momentum, weight_decay, batch_size, epochs, early_stop, seed,
    and the settings of the head: head, hcm_lambda, hcm_loss, hcm_power, mixup and mixup_target.
    Each epoch reports train_loss and the loss and metrics on val and test, and the last logs
    predictions. A run that diverges reports NaN and ends. `options` are those of `rayx.train`.
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        val: Any = None,
        test: Any = None,
        ood: Any = None,
        earlier_task: Task | None = None,
        **options: Any,
    ) -> None:
        self.settings = TrainSettings.parse(**options)
        sources = {"data": data, "val": val, "test": test, "ood": ood}
        self.reference = load_reference(
            model, sources, self.settings, retrain=True, task=earlier_task
        )

    @property
    def metrics(self) -> list[str]:
        """What each epoch reports."""
        few = self.reference.splits.val.take(slice(2))
        return ["train_loss", *_judged(self.reference.predictor, few, few)]

    def made_up(self) -> tuple[Any, Any]:
        """Its architecture with weights that depend on no seed, and inputs that it takes."""
        inputs = example_inputs(self.reference.splits.train, self.reference.preprocess)
        return with_made_up_weights(self.reference.model), inputs

    def trainable(self, *, keep_weights: bool = False) -> Callable[[dict[str, Any]], None]:
        """Ray must be running. The data is put in its object store, once."""
        return tune.with_parameters(
            _train, task=Shipment((self.reference, self.settings)), keep_weights=keep_weights
        )


def settings_for(base: TrainSettings, config: Mapping[str, Any]) -> TrainSettings:
    own = {key: value for key, value in config.items() if key != "contender"}
    for key in own.keys() - set(SEARCHABLE):
        raise InputError(
            f"The built-in trainable has no hyperparameter {key!r}. {nearest(key, SEARCHABLE)}"
        )
    return TrainSettings.parse(**{**base.model_dump(), **own})


def _judged(predictor: Predictor, val: Split, test: Split) -> dict[str, float]:
    on_val, on_test = (predictor.outputs(split.inputs, 512) for split in (val, test))
    judge = predictor.task.judge
    return judge(on_val, val, "val") | judge(on_test, test, "test")


class Ending(NamedTuple):
    """What a whole training leaves: arrays by the names of a run folder, and files if asked."""

    arrays: dict[str, np.ndarray]
    weights: bytes | None
    head: bytes | None


def epochs_of(
    reference: Reference, settings: TrainSettings, device: str, *, keep_weights: bool
) -> Generator[tuple[dict[str, float], Ending | None], None, None]:
    """Each epoch's metrics, and with the last its `Ending`, unless the training diverges."""
    splits = reference.splits
    with seeded(settings.seed):
        untrained = afresh(reference, settings)
        untrained.model.to(device)
        for epoch in train_epochs(untrained, splits.train, settings):
            predictor = untrained.calibrated(splits.val)
            metrics = {"train_loss": epoch.loss, **_judged(predictor, splits.val, splits.test)}
            if not all(math.isfinite(metrics[f"{name}_loss"]) for name in SPLIT_NAMES):
                yield dict.fromkeys(metrics, math.nan), None
                return
            yield (
                metrics,
                _ending(predictor, splits, settings, keep_weights) if epoch.last else None,
            )


def _ending(predictor: Predictor, splits: Splits, settings: TrainSettings, keep: bool) -> Ending:
    if settings.post_hoc:
        predictor = with_post_hoc(predictor, splits.train, settings.seed)
    arrays = predictor.logged(splits.held_out)
    if not keep:
        return Ending(arrays, None, None)
    layer = predictor.model.layer if isinstance(predictor.model, EndToEnd) else None
    head = predictor.head.to_bytes() if predictor.head else None
    return Ending(arrays, serialize_weights(predictor.model, {"hcm_layer": layer}), head)


def _train(config: dict[str, Any], task: Shipment, keep_weights: bool) -> None:
    reference, base = task.open()
    resources = tune.get_context().get_trial_resources().required_resources
    device = keep_within(resources.get("CPU", 1), resources.get("GPU", 0))
    labels = {f"{name}_labels": reference.splits[name].labels for name in ("val", "test")}
    settings = settings_for(base, config)
    for metrics, ending in epochs_of(reference, settings, device, keep_weights=keep_weights):
        if ending:
            log_arrays(ending.arrays | labels)
        if ending and ending.weights:
            log_serialized(ending.weights, ending.head)
        tune.report(metrics | device_note(device, resources.get("GPU", 0)))
