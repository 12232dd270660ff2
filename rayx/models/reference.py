"""From `--model`, `--weights` and the data to a trained, checked model and its splits."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from rayx.analysis import balanced_weights
from rayx.data import Cut, Data, Inputs, Preprocess, Split, Splits, complete_splits
from rayx.data.columns import fit_encoding
from rayx.data.schema import Reading
from rayx.data.split import map_inputs
from rayx.errors import InputError
from rayx.feedback import notice, progress_bar
from rayx.models.architecture import Architecture, seeded
from rayx.models.checkpoints import Checkpoint, read_checkpoint
from rayx.models.checks import (
    accuracy_at_chance,
    check_class_numbering,
    count_outputs,
    refuse_one_probability,
)
from rayx.models.heads import EndToEnd, loss_for, with_head
from rayx.models.inference import default_device
from rayx.models.training import epochs_for, find_head, fit_head, train_epochs
from rayx.models.weights import build_with_weights
from rayx.settings import InputSettings, TrainSettings


@dataclass(frozen=True)
class Reference:
    """A model with all that is needed to run it and to judge it fairly."""

    architecture: Architecture
    model: nn.Module
    outputs: int
    splits: Splits
    preprocess: Preprocess
    cut: Cut | None
    """What was held out of train, if rayx trained the model."""
    class_weights: np.ndarray | None
    trained: bool

    @property
    def classes(self) -> int:
        return max(2, self.outputs)

    @property
    def origin(self) -> dict[str, Any]:
        """What is saved with the weights, for `prepare` to read when they come back."""
        origin: dict[str, Any] = {
            "preprocess": asdict(self.preprocess),
            "cut": self.cut and asdict(self.cut),
        }
        origin |= {"schema": self.splits.schema} if self.splits.schema else {}
        return origin | (
            {"hcm_layer": self.model.layer} if isinstance(self.model, EndToEnd) else {}
        )


def example_inputs(split: Split, preprocess: Preprocess, count: int = 64) -> Inputs:
    """Samples from all over a split, as they reach the model."""
    return preprocess(split.take(np.linspace(0, len(split) - 1, count).astype(int)).inputs)


def input_shape(split: Split, preprocess: Preprocess) -> Any:
    """The shape in which one sample reaches the model."""
    return map_inputs(lambda part: tuple(part.shape[1:]), example_inputs(split, preprocess, 1))


def prepare(
    model: Any, data: Data, settings: TrainSettings, *, weights: Any = None, retrain: bool = False
) -> Reference:
    """Build and check the model, and cut its splits. Nothing is trained yet: see `fit`.

    A user's own model counts as trained unless `retrain` is set; any other needs `weights`.
    """
    architecture = Architecture.of(model)
    architecture.check_name()
    checkpoint = None if weights is None else read_checkpoint(weights)
    origin = checkpoint.origin if checkpoint else {}
    trained = checkpoint is not None or (architecture.family == "user" and not retrain)
    pretrained = architecture.published and settings.pretrained and not trained
    if trained:
        cut = Cut(**origin["cut"]) if origin.get("cut") else None
    else:
        cut = Cut.for_training(data, settings.split_seed)
    splits = complete_splits(data, cut, settings.split_seed)
    if not trained:
        check_class_numbering(splits)
    preprocess = _choose_preprocess(architecture, settings, origin, published=checkpoint is None)
    preprocess = preprocess if trained else with_encoding(preprocess, splits)
    preprocess.check(splits.train)
    shape = input_shape(splits.train, preprocess)
    with seeded(settings.seed):
        if checkpoint:
            network = rebuild(architecture, shape, splits.classes, checkpoint)
        else:
            network = architecture.build(shape, splits.classes, pretrained=pretrained)
        preprocess = _with_channels_of(network, splits, preprocess)
        outputs = count_outputs(network, splits, preprocess)
        if trained and settings.head == "hcm" and not isinstance(network, EndToEnd):
            raise InputError(
                "--head hcm is for training. A trained model gets a post-hoc head without it."
            )
        if not trained and settings.head == "hcm":
            network = with_head(network, settings, example_inputs(splits.train, preprocess, 2))
            outputs = max(2, outputs)
    if settings.threshold is not None and outputs > 2:
        raise InputError(
            f"--threshold needs two classes, but the model has {outputs}. Leave it out."
        )
    if trained and outputs == 1:
        refuse_one_probability(network, splits.val, preprocess)
    if outputs > max(2, splits.classes):
        notice(f"The model has {outputs} classes, but the labels only {splits.classes}.")
    if trained:
        _refuse_chance(network, splits.val, preprocess, has_weights=checkpoint is not None)
    class_weights = None
    if settings.class_weight == "balanced":
        class_weights = balanced_weights(splits.train.labels, max(2, outputs))
    return Reference(
        architecture, network, outputs, splits, preprocess, cut, class_weights, trained
    )


def reading_for(model: Any, weights: Checkpoint | None, settings: InputSettings) -> Reading:
    """How to read the data for a model that is not to be retrained."""
    trains = weights is None and Architecture.of(model).family != "user"
    return Reading(settings, weights.origin.get("schema") if weights else None, trains)


def with_encoding(preprocess: Preprocess, splits: Splits) -> Preprocess:
    """For a model that rayx is about to train."""
    if not splits.schema or splits.schema["kind"] != "table":
        return preprocess
    return replace(preprocess, table=fit_encoding(splits.train.inputs, splits.schema))


def _with_channels_of(model: nn.Module, splits: Splits, preprocess: Preprocess) -> Preprocess:
    """Whether image files are saved as grey or as RGB says little of how the model was fed them."""
    first = next((m for m in model.modules() if isinstance(m, nn.Conv2d)), None)
    channels = (splits.schema or {}).get("channels"), first and first.in_channels
    return replace(
        preprocess, colour=preprocess.colour or channels == (1, 3), grey=channels == (3, 1)
    )


def rebuild(
    architecture: Architecture, shape: Any, outputs: int, checkpoint: Checkpoint
) -> nn.Module:
    """With the checkpoint's weights, and the HCM head that they were trained with, if any."""

    def build(outputs: int) -> nn.Module:
        model, layer = architecture.build(shape, outputs), checkpoint.origin.get("hcm_layer")
        if layer is not None and layer not in dict(model.named_modules()):
            raise InputError(
                f"The weights in {checkpoint.name} belong to a model with a layer {layer!r}."
            )
        return model if layer is None else EndToEnd(model, layer)

    return build_with_weights(build, outputs, checkpoint)


def describe_inputs(splits: Splits, preprocess: Preprocess) -> dict[str, Any]:
    """What a manifest keeps, to rebuild a model and to feed it."""
    train = splits.train
    example = example_inputs(train, preprocess, 1)
    return {
        "input_shape": input_shape(train, preprocess),
        "input_type": map_inputs(lambda part: str(part.dtype).removeprefix("torch."), example),
        "grey": any(images.shape[1] == 1 for images in preprocess.images_in(train)),
        "preprocess": asdict(preprocess),
        "schema": splits.schema,
    }


def build_untrained(model: Any, data: Data, settings: InputSettings) -> tuple[nn.Module, Inputs]:
    """The model without any weights loaded, and samples that it accepts."""
    architecture = Architecture.of(model)
    architecture.check_name()
    split = next(iter(data.splits.values()))
    splits = Splits(split, split, split, data.class_names, schema=data.schema)
    preprocess = _choose_preprocess(architecture, settings, {}, published=True)
    preprocess = preprocess if architecture.family == "user" else with_encoding(preprocess, splits)
    preprocess.check(split)
    network = architecture.build(input_shape(split, preprocess), splits.classes)
    preprocess = _with_channels_of(network, splits, preprocess)
    count_outputs(network, splits, preprocess)
    return network, example_inputs(split, preprocess)


def _choose_preprocess(
    architecture: Architecture,
    settings: InputSettings,
    origin: Mapping[str, Any],
    *,
    published: bool,
) -> Preprocess:
    """The user's settings, over those saved with the weights or published with a backbone."""
    given = {key: getattr(settings, key) for key in ("mean", "std", "resize")}
    known = origin.get("preprocess", {})
    if published and architecture.published:
        known = architecture.published_preprocessing()
    taken = {key: tuple(known[key]) for key in given if given[key] is None and known.get(key)}
    if taken:
        flags = " ".join(f"--{k} {','.join(f'{n:g}' for n in v)}" for k, v in taken.items())
        notice(f"Using the preprocessing that goes with the weights: {flags}.")
    if (
        architecture.published
        and not published
        and not origin
        and not (settings.mean or settings.std)
    ):
        notice(
            "Images reach the model unnormalised. If it was trained with ImageNet's normalisation, "
            "give --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225."
        )
    colour = architecture.wants_colour or known.get("colour", False)
    layout: dict[str, Any] = {"colour": colour, "reorder": architecture.takes_images}
    return Preprocess(**{**given, **taken}, **layout, table=known.get("table"))


def _refuse_chance(
    model: nn.Module, val: Split, preprocess: Preprocess, *, has_weights: bool
) -> None:
    accuracy = accuracy_at_chance(model, val, preprocess)
    if accuracy is not None:
        causes = [
            "that --weights belong to this data" if has_weights else "that it has its --weights"
        ]
        causes += ["the order of the --classes"]
        causes += [
            "--mean, --std and --resize"
            if preprocess.images_in(val)
            else "the order and scale of the inputs"
        ]
        raise InputError(
            f"The model is at chance level or below on the validation data ({accuracy:.1%} "
            f"correct). Check {'; '.join(causes)}. Or train it with `rayx train`."
        )


def fit(reference: Reference, settings: TrainSettings, *, progress: bool) -> Reference:
    """Train a model that `prepare` left untrained: all of it, or a pretrained backbone's head."""
    if reference.trained:
        return reference
    model, train = reference.model.to(default_device()), reference.splits.train
    task = (train, reference.preprocess, reference.class_weights)
    frozen = reference.architecture.published and settings.pretrained and not settings.finetune
    head = find_head(model, reference.outputs) if frozen and settings.head != "hcm" else None
    if head:
        with progress_bar("Fitting a head", len(train), show=progress) as advance:
            for count in fit_head(model, head, *task):
                advance(count, "samples")
    else:
        epochs = epochs_for(settings, len(train))
        with seeded(settings.seed), progress_bar("Training", epochs, show=progress) as advance:
            for loss in train_epochs(model, *task, settings, loss_for(model, settings)):
                if not math.isfinite(loss):
                    raise InputError("Training diverged. Lower --lr, or scale the inputs.")
                advance(1, f"epochs, loss {loss:.3f}")
    if reference.outputs == 1:
        refuse_one_probability(model, reference.splits.val, reference.preprocess)
    if accuracy_at_chance(model, reference.splits.val, reference.preprocess) is not None:
        notice("After training, the model is still at chance level. Try other --epochs or --lr.")
    return replace(reference, model=model.cpu(), trained=True)
