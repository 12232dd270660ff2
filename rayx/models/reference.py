"""From `--model`, `--weights` and the data to a trained, checked model and its splits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from rayx.analysis.tasks import Classification, load_task
from rayx.core.device import chosen_device
from rayx.core.errors import InputError
from rayx.core.feedback import notice, progress_bar
from rayx.core.task import Task
from rayx.data import Cut, Data, Inputs, Preprocess, Split, Splits, complete_splits, read_data
from rayx.data.absent import check_classes
from rayx.data.columns import fit_encoding
from rayx.data.numbering import from_one, renumbered, schema_of
from rayx.data.ood import with_ood
from rayx.data.schema import ReadContext
from rayx.data.split import SPLIT_NAMES, map_inputs
from rayx.models.architecture import Architecture, seeded
from rayx.models.checkpoints import Checkpoint, read_checkpoint
from rayx.models.checks import (
    at_chance,
    check_on_device,
    checked_output,
    refuse_probabilities,
)
from rayx.models.frozen import features_of, fit_last_layer
from rayx.models.heads import EndToEnd
from rayx.models.inference import default_device
from rayx.models.kinds import model_of
from rayx.models.model import Model
from rayx.models.normalising import likeliest_normalisation
from rayx.models.predictor import Predictor
from rayx.models.probabilities import return_logits, way_taken, way_to_logits
from rayx.models.probe import take_probe
from rayx.models.training import epochs_for, train_epochs
from rayx.models.weights import build_with_weights
from rayx.runs import upgrade
from rayx.settings import InputSettings, TrainSettings

_HURRIED = 10
"""A head that had only this many seconds is not held to be better than chance."""


@dataclass(frozen=True)
class Reference:
    """A model with all that is needed to run it and to judge it fairly."""

    architecture: Architecture
    predictor: Predictor
    outputs: int
    """The width with which its architecture is built."""
    splits: Splits
    cut: Cut | None
    """What was held out of train, if rayx trained the model."""
    trained: bool
    entering: tuple[str, Split] | None = None
    """If rayx has just fitted its last layer: that layer, and what entered it from train."""

    @property
    def model(self) -> nn.Module:
        return self.predictor.model

    @property
    def preprocess(self) -> Preprocess:
        return self.predictor.preprocess

    @property
    def origin(self) -> dict[str, Any]:
        """What is saved with the weights, for `prepare` to read when they come back."""
        return {
            "preprocess": asdict(self.preprocess),
            "cut": self.cut and asdict(self.cut),
            "schema": self.splits.schema,
            "task": self.predictor.task.saved(),
            "logits_by": way_taken(self.model),
            "probe": take_probe(self.model, example_inputs(self.splits.train, self.preprocess)),
            "hcm_layer": self.model.layer if isinstance(self.model, EndToEnd) else None,
        }


def example_inputs(split: Split, preprocess: Preprocess, count: int = 64) -> Inputs:
    """Samples from all over a split, as they reach the model."""
    return preprocess(split.take(np.linspace(0, len(split) - 1, count).astype(int)).inputs)


def input_shape(split: Split, preprocess: Preprocess) -> Any:
    """The shape in which one sample reaches the model."""
    return map_inputs(lambda part: tuple(part.shape[1:]), example_inputs(split, preprocess, 1))


def load_reference(
    model: Any,
    sources: Mapping[str, Any],
    settings: TrainSettings,
    *,
    retrain: bool = False,
    in_sample: bool = False,
    goes_on: bool = False,
    task: Task | None = None,
    withheld: Sequence[str] = (),
) -> Reference:
    """`prepare`, from the `data`, `val`, `test`, `ood` and `weights` that a job was given.

    With `in_sample`, two splits may be the very same data. If a run `goes_on`, `task` may be
    its own. A model that rayx trains is not given the `withheld` columns.
    """
    architecture = model_of(model, settings.seed, settings.text)
    weights = sources.get("weights")
    if retrain and architecture.encoder:
        raise InputError(
            f"rayx trains no {architecture.name}, nor anything behind a preprocessor. "
            "Give the fitted model to rashomon, contest or alternatives."
        )
    weights = None if weights is None else read_checkpoint(weights)
    if retrain:
        context = ReadContext(settings, task=task, withheld=withheld)
    else:
        context = replace(read_context(architecture, weights, settings), withheld=withheld)
    if weights is None and settings.pretrained and not settings.resize and architecture.recipe:
        context = replace(context, framing=architecture.recipe.framing)
    val, test, ood = map(sources.get, ("val", "test", "ood"))
    data = read_data(sources["data"], val=val, test=test, context=context)
    data = replace(data, in_sample=in_sample, goes_on=goes_on or task is not None)
    if architecture.is_only_outputs:
        given = data.splits.get("test") or data.splits["train"]
        data = replace(data, splits=dict.fromkeys(SPLIT_NAMES, given), unsplit=False, goes_on=True)
    reference = prepare(architecture, data, settings, weights=weights, retrain=retrain)
    return replace(reference, splits=with_ood(reference.splits, ood, context.encoder))


def prepare(
    model: Any, data: Data, settings: TrainSettings, *, weights: Any = None, retrain: bool = False
) -> Reference:
    """Build and check the model, and cut its splits. Nothing is trained yet: see `fit`.

    A user's own model counts as trained unless `retrain` is set; any other needs `weights`.
    """
    architecture = model_of(model, settings.seed)
    checkpoint = None if weights is None else read_checkpoint(weights)
    origin = checkpoint.origin if checkpoint else {}
    trained = checkpoint is not None or (architecture.comes_trained and not retrain)
    pretrained = architecture.published and settings.pretrained and not trained
    if trained:
        cut = Cut(**origin["cut"]) if origin.get("cut") else None
    else:
        cut = Cut.for_training(data, settings.split_seed)
    splits = complete_splits(data, cut, settings.split_seed, unseen=settings.unseen)
    task = splits.task if trained else splits.task.for_training(splits.targets, settings.head)
    width = task.width or splits.classes
    preprocess = _choose_preprocess(architecture, settings, origin, published=checkpoint is None)
    preprocess = preprocess if trained else with_encoding(preprocess, splits)
    preprocess.check(splits.train)
    shape = input_shape(splits.train, preprocess)
    with seeded(settings.seed):
        if checkpoint:
            network = rebuild(architecture, shape, width, checkpoint, task)
        else:
            network = architecture.build(shape, width, pretrained=pretrained)
        preprocess = _with_channels_of(network, splits, preprocess)
        check_on_device(network, splits.train, preprocess)
        if trained and settings.head == "hcm" and not isinstance(network, EndToEnd):
            raise InputError(
                "--head hcm is for training. A trained model gets a post-hoc head without it."
            )
        if trained and not origin:
            splits = _numbered_for(network, splits, preprocess)
            task = splits.task
        if trained and isinstance(architecture, Model) and task.takes_logits:
            task = _as_fitted(task, architecture, splits.train)
        predictor, width = _checked(Predictor(network, preprocess, task), splits, settings)
    if checkpoint and not (origin or settings.mean or settings.std) and architecture.recipe:
        predictor = likeliest_normalisation(predictor, architecture.recipe, splits.train)
    if not data.goes_on:
        check_classes(splits, predictor.task)
    reference = Reference(architecture, predictor, width, splits, cut, trained)
    if trained and (verdict := _at_chance(reference)):
        raise InputError(
            f"The model is at chance level or below on the validation data ({verdict}). "
            f"Check {'; '.join(_causes_of_chance(reference, checkpoint))}."
        )
    return reference


def _causes_of_chance(reference: Reference, checkpoint: Checkpoint | None) -> list[str]:
    causes = ["the order of the --classes"] * reference.predictor.task.has_classes
    if reference.architecture.is_only_outputs:
        second = reference.predictor.task.names[-1]
        return [
            f"that the scores are the probability of {second}; if not, put their class last in "
            "--classes"
        ]
    if reference.architecture.encoder:
        return [*causes, "the --label column", "that the columns are as they were in fitting"]
    weights = "that --weights belong to this data" if checkpoint else "that it has its --weights"
    images = reference.preprocess.images_in(reference.splits.val)
    inputs = "--mean, --std and --resize" if images else "the order and scale of the inputs"
    return [weights, *causes, f"{inputs}. Or train it with `rayx train`"]


def _as_fitted(task: Task, model: Model, train: Split) -> Task:
    """With the model's own rule and class weights. The user's settings may still replace them."""
    labels = train.labels.reshape(len(train), -1)
    amounts = None if train.weights is None else train.weights.repeat(labels.shape[1])
    count = len(task.names) if task.has_classes else 2
    rows, sums = (np.bincount(labels.ravel(), own, count) for own in (None, amounts))
    if (weights := model.class_weights(rows, sums)) is not None:
        by_label = np.broadcast_to(weights, (*train.labels.shape[1:], len(weights)))
        task = replace(task, class_weights=tuple(by_label.tolist()))
    return replace(task, threshold=model.rule.threshold, positive=model.rule.positive)


def _numbered_for(model: nn.Module, splits: Splits, preprocess: Preprocess) -> Splits:
    """Labels that run from 1 to the number of a model's classes are those classes in order."""
    if splits.schema or not splits.task.has_classes:
        return splits
    labels = np.concatenate([own.labels for own in splits.targets.values()])
    width = checked_output(model, splits, preprocess).shape[1]
    if (labels.min(), labels.max()) != (1, max(2, width)):
        return splits
    classes = from_one(int(labels.max()))
    notice(
        f"The labels run from 1 to {classes[-1]}, and are taken as the model's outputs in order."
    )
    moved: Any = {name: renumbered(splits[name], classes) for name in splits.targets}
    task = replace(splits.task, names=splits.class_names or tuple(classes))
    return replace(splits, **moved, schema=schema_of(classes), task=task)


def _checked(
    predictor: Predictor, splits: Splits, settings: TrainSettings
) -> tuple[Predictor, int]:
    """With the head that `settings` ask for, and the task fitted to it. Also the model's width."""
    output = checked_output(predictor.model, splits, predictor.preprocess)
    example = example_inputs(splits.train, predictor.preprocess, 8)
    if predictor.task.takes_logits and (way := way_to_logits(predictor.model, example)):
        source = "their logarithms" if way == "log" else "the input of its last softmax or sigmoid"
        notice(f"The model returns probabilities, so rayx takes {source} as the logits.")
        output = checked_output(return_logits(predictor.model, way), splits, predictor.preprocess)
    predictor = replace(predictor, task=predictor.task.for_model(output, splits.targets, settings))
    if settings.head == "hcm" and not predictor.has_hcm:
        predictor = predictor.with_hcm(splits.train)
        wrapped = checked_output(predictor.model, splits, predictor.preprocess)
        task = predictor.task.for_model(wrapped, splits.targets, settings)
        predictor = replace(predictor, task=task)
    return predictor, output.shape[1]


def afresh(reference: Reference, settings: TrainSettings) -> Predictor:
    """Another untrained model of its architecture, for other `settings`."""
    architecture, splits = reference.architecture, reference.splits
    task = splits.task.for_training(splits.targets, settings.head)
    shape = input_shape(splits.train, reference.preprocess)
    pretrained = architecture.published and settings.pretrained
    model = architecture.build(shape, task.width, pretrained=pretrained)
    return _checked(Predictor(model, reference.preprocess, task), splits, settings)[0]


def read_context(model: Any, weights: Checkpoint | None, settings: InputSettings) -> ReadContext:
    """How to read the data for a model that is not to be retrained."""
    architecture = model_of(model)
    trains = weights is None and not architecture.comes_trained
    origin = weights.origin if weights else {}
    task = upgrade.task_of_weights(origin)
    task = task and load_task(task).as_trained()
    return ReadContext(settings, origin.get("schema"), trains, task, encoder=architecture.encoder)


def with_encoding(preprocess: Preprocess, splits: Splits) -> Preprocess:
    """The preprocessing with a table's encoding, fitted on train, for a model to be trained."""
    if not splits.schema or splits.schema["kind"] != "table":
        return preprocess
    return replace(preprocess, table=fit_encoding(np.asarray(splits.train.inputs), splits.schema))


def _with_channels_of(model: nn.Module, splits: Splits, preprocess: Preprocess) -> Preprocess:
    """Whether image files are saved as grey or as RGB says little of how the model was fed them."""
    first = next((m for m in model.modules() if isinstance(m, nn.Conv2d)), None)
    channels = (splits.schema or {}).get("channels"), first and first.in_channels
    colour = preprocess.colour or channels == (1, 3)
    return replace(preprocess, colour=colour, grey=channels == (3, 1))


def rebuild(
    architecture: Architecture, shape: Any, outputs: int, checkpoint: Checkpoint, task: Task
) -> nn.Module:
    """The network with the checkpoint's weights, and the HCM head that they were trained with, if
    any.
    """

    def build(outputs: int) -> nn.Module:
        model, layer = architecture.build(shape, outputs), checkpoint.origin.get("hcm_layer")
        return_logits(model, checkpoint.origin.get("logits_by"))
        if layer is None:
            return model
        if layer not in dict(model.named_modules()):
            raise InputError(
                f"The weights in {checkpoint.name} belong to a model with a layer {layer!r}."
            )
        sized = task if task.names else replace(task, names=("",) * max(2, outputs))
        return EndToEnd(model, layer, sized)

    return build_with_weights(build, outputs, checkpoint) if checkpoint.tensors else build(outputs)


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
    architecture = model_of(model)
    split = next(iter(data.splits.values()))
    task = data.task or Classification()
    splits = Splits(split, split, split, data.class_names, schema=data.schema, task=task)
    preprocess = _choose_preprocess(architecture, settings, {}, published=True)
    preprocess = preprocess if architecture.comes_trained else with_encoding(preprocess, splits)
    preprocess.check(split)
    network = architecture.build(input_shape(split, preprocess), task.width or splits.classes)
    preprocess = _with_channels_of(network, splits, preprocess)
    checked_output(network, splits, preprocess)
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
    recipe = architecture.recipe if not origin else None
    if recipe and published:
        sized = recipe.fixed or getattr(settings, "pretrained", False)
        known = {"mean": recipe.mean, "std": recipe.std, "resize": sized and recipe.size}
    elif recipe and recipe.fixed:
        known = {"resize": recipe.size}
    taken = {key: tuple(known[key]) for key in given if given[key] is None and known.get(key)}
    if taken:
        flags = " ".join(f"--{k} {','.join(f'{n:g}' for n in v)}" for k, v in taken.items())
        notice(f"Using the preprocessing that goes with the weights: {flags}.")
    colour = architecture.wants_colour or known.get("colour", False)
    layout: dict[str, Any] = {"colour": colour, "reorder": architecture.takes_images}
    layout["tokens"] = bool(architecture.encoder and architecture.encoder.tokens)
    return Preprocess(**{**given, **taken}, **layout, table=known.get("table"))


def _at_chance(reference: Reference) -> str | None:
    predictor, val = reference.predictor, reference.splits.val
    if predictor.task.takes_logits and not isinstance(predictor.model, EndToEnd):
        refuse_probabilities(predictor, val)
    return at_chance(predictor, val)


def fit(
    reference: Reference, settings: TrainSettings, *, progress: bool, seconds: float = math.inf
) -> Reference:
    """Train a model that `prepare` left untrained: all of it, or a pretrained backbone's head. That
    head learns from as many samples as take `seconds`.
    """
    predictor, train = reference.predictor, reference.splits.train
    if not reference.trained:
        predictor.model.to(default_device())
        if (chosen_device().name or "cpu") != "cpu" and predictor.device.type == "cpu":
            notice(
                "This node has no GPU, so it trains the model on its CPU, for lack of --weights."
            )
        frozen = reference.architecture.published and settings.pretrained and not settings.finetune
        if frozen and not predictor.has_hcm and (layer := predictor.last_layer(train)):
            with progress_bar("Fitting a head", len(train), show=progress) as advance:
                seen = features_of(
                    predictor, layer, train, seconds, lambda n: advance(n, "samples")
                )
            if len(seen) < len(train):
                notice(f"To save time, the head is fitted on {len(seen):,} samples of train.")
            fit_last_layer(predictor, layer, seen)
            reference = replace(reference, entering=(layer, seen))
        else:
            epochs, done = epochs_for(settings, train), 0
            with seeded(settings.seed), progress_bar("Training", epochs, show=progress) as advance:
                for epoch in train_epochs(predictor, train, settings):
                    if not math.isfinite(epoch.loss):
                        raise InputError("Training diverged. Lower --lr, or scale the inputs.")
                    now, remark = epochs if epoch.last else epoch.number, f"loss {epoch.loss:.3f}"
                    stopped = f"stopped early, at {epoch.number}"
                    advance(now - done, f"epochs, {remark}" if now == epoch.number else stopped)
                    done = now
        if (seconds > _HURRIED or not reference.entering) and _at_chance(reference):
            notice(
                "After training, the model is still at chance level. Try other --epochs or --lr."
            )
        predictor.model.cpu()
    return replace(reference, predictor=predictor.calibrated(reference.splits.val), trained=True)
