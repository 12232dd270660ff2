"""The built-in trainable: one classifier, trained with the settings in its config."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from ray import tune

from rayx.analysis.predictions import judge
from rayx.data import read_data
from rayx.data.foreign import add_foreign
from rayx.data.schema import Reading
from rayx.errors import InputError, nearest
from rayx.models.architecture import seeded
from rayx.models.heads import Scorer, fit_post_hoc, loss_for, with_head
from rayx.models.inference import log_probabilities
from rayx.models.reference import Reference, example_inputs, input_shape, prepare
from rayx.models.training import epochs_for, train_epochs
from rayx.settings import TrainSettings
from rayx.trainables.limits import keep_within
from rayx.trainables.predictions import log_arrays
from rayx.trainables.shipping import Shipment

SEARCHABLE = (
    "optimizer",
    "lr",
    "momentum",
    "weight_decay",
    "batch_size",
    "epochs",
    "seed",
    "head",
    "hcm_lambda",
    "hcm_loss",
    "hcm_power",
    "mixup",
    "mixup_target",
)
METRICS = ("train_loss", "val_loss", "val_accuracy", "test_loss", "test_accuracy")


class Classifier:
    """A model and its data, checked at once, and ready to be a Tune trainable.

    >>> task = Classifier("mlp", "digits", epochs=5)
    >>> tune.Tuner(task.trainable(), param_space={"lr": tune.loguniform(1e-4, 1e-1)}).fit()

    A config may set optimizer, lr, momentum, weight_decay, batch_size, epochs, seed, and the
    settings of an HCM head: head, hcm_lambda, hcm_loss, hcm_power, mixup and mixup_target.
    Each epoch reports train_loss and the loss and accuracy on val and test, and the last logs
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
        **options: Any,
    ) -> None:
        self.settings = TrainSettings.parse(**options)
        reference = prepare(
            model,
            read_data(data, val=val, test=test, reading=Reading(self.settings)),
            self.settings,
            retrain=True,
        )
        self.reference = replace(reference, splits=add_foreign(reference.splits, ood))

    def trainable(self) -> Callable[[dict[str, Any]], None]:
        """Ray must be running. The data is put in its object store, once."""
        return tune.with_parameters(_train, task=Shipment((self.reference, self.settings)))


def settings_for(base: TrainSettings, config: Mapping[str, Any]) -> TrainSettings:
    own = {key: value for key, value in config.items() if key != "contender"}
    for key in own.keys() - set(SEARCHABLE):
        raise InputError(
            f"The built-in trainable has no hyperparameter {key!r}. {nearest(key, SEARCHABLE)}"
        )
    return TrainSettings.parse(**{**base.model_dump(), **own})


def _train(config: dict[str, Any], task: Shipment) -> None:
    reference: Reference
    reference, base = task.open()
    settings, splits = settings_for(base, config), reference.splits
    resources = tune.get_context().get_trial_resources().required_resources
    device = keep_within(resources.get("CPU", 1), resources.get("GPU", 0))
    with seeded(settings.seed):
        shape = input_shape(splits.train, reference.preprocess)
        pretrained = reference.architecture.published and settings.pretrained
        model = reference.architecture.build(shape, reference.outputs, pretrained=pretrained)
        model = with_head(model, settings, example_inputs(splits.train, reference.preprocess, 2))
        model.to(device)
        epochs = train_epochs(
            model,
            splits.train,
            reference.preprocess,
            reference.class_weights,
            settings,
            loss_for(model, settings),
        )
        for epoch, loss in enumerate(epochs, 1):
            outputs = {
                name: log_probabilities(model, splits[name], reference.preprocess, batch_size=512)
                for name in ("val", "test")
            }
            if not (math.isfinite(loss) and all(np.isfinite(o).all() for o in outputs.values())):
                tune.report(dict.fromkeys(METRICS, math.nan))
                return
            metrics = {"train_loss": loss}
            for name, log_probs in outputs.items():
                metrics |= judge(
                    log_probs,
                    splits[name].labels,
                    reference.class_weights,
                    settings.threshold,
                    name,
                )
            if epoch == epochs_for(settings, len(splits.train)):
                head = (
                    fit_post_hoc(model, splits.train, reference.preprocess, settings.seed)
                    if settings.post_hoc
                    else None
                )
                labels = {f"{name}_labels": splits[name].labels for name in outputs}
                log_arrays(
                    Scorer(model, head).logged(splits.held_out, reference.preprocess) | labels
                )
            tune.report(metrics)
