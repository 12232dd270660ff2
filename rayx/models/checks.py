"""Catching a model that does not suit its data, before any time is spent on it."""

import numpy as np
import torch
from torch import nn

from rayx.analysis import cross_entropy, decide
from rayx.data import Preprocess, Split, Splits
from rayx.data.split import SPLIT_NAMES, map_inputs
from rayx.data.splitting import stratified_order
from rayx.errors import InputError, describe, listing
from rayx.feedback import notice
from rayx.models.inference import call_model, class_logits, log_probabilities


def count_outputs(model: nn.Module, splits: Splits, preprocess: Preprocess) -> int:
    """The model's number of logits, once it is seen to classify such samples one by one."""
    inputs = splits.train.take(np.arange(6) % len(splits.train)).inputs
    try:
        with torch.no_grad():
            output = call_model(model, preprocess(inputs))
            again = call_model(model, preprocess(map_inputs(lambda part: part[:3], inputs)))
    except InputError:
        raise
    except Exception as error:
        shape = map_inputs(lambda part: tuple(part.shape[1:]), preprocess(inputs))
        if columns := (splits.schema or {}).get("columns"):
            raise InputError(
                f"The model does not accept {shape[0]} inputs, from the columns "
                f"{listing(columns, 40)}: it raised {describe(error)}. A category takes an input "
                "for each of its values. Name columns that it does not take with --id-column or "
                "--drop."
            ) from error
        raise InputError(
            f"The model does not accept this data: on inputs of shape {shape} for each sample it "
            f"raised {describe(error)}. Check the input shape; --resize changes that of images, "
            "and --data file.py:function can prepare anything else."
        ) from error
    if output.ndim == 0 or len(output) != 6 or sum(size > 1 for size in output.shape[1:]) > 1:
        raise InputError(
            f"For 6 samples the model returned shape {tuple(output.shape)}. "
            "rayx needs logits of shape (samples, classes), or one logit for each sample."
        )
    if not output.isfinite().all():
        raise InputError("The model returns NaN or infinite logits. Check its weights and inputs.")
    if not torch.allclose(output[:3], again, atol=1e-3 * max(1, float(output.abs().max()))):
        raise InputError(
            "The model's output for a sample changes from call to call, or with the rest of the "
            "batch. In eval mode it must use no dropout and no batch statistics."
        )
    if (
        output.numel() > 6
        and output.min() >= 0
        and (output.flatten(1).sum(1) - 1).abs().max() < 1e-4
    ):
        raise InputError("The model returns probabilities. Return the logits: drop its softmax.")
    classes = class_logits(output).shape[1]
    for name in SPLIT_NAMES:
        if splits[name].labels.max() >= classes:
            raise InputError(
                f"The {name} labels are out of range: they reach {splits[name].labels.max()}, but "
                f"the model has {classes} classes (0 to {classes - 1}). Number the classes from 0, "
                "or check --model and --weights."
            )
    return output.numel() // 6


def refuse_one_probability(model: nn.Module, split: Split, preprocess: Preprocess) -> None:
    """A trained model's single logit does not stay within [0, 1]; the output of a sigmoid does."""
    sample = split.take(stratified_order(split.labels, seed=0)[:64])
    output = np.diff(log_probabilities(model, sample, preprocess, batch_size=32))
    if output.min() > -1e-5 and output.max() < 1 + 1e-5 and np.ptp(output) > 0.1:
        raise InputError("The model returns a probability. Return the logit: drop its sigmoid.")


def check_class_numbering(splits: Splits) -> None:
    """Refuse to size a new head by a stray label such as 255."""
    present = len(np.unique(splits.train.labels))
    if present < 2:
        raise InputError(
            "Every training sample has the same label. rayx needs two classes or more."
        )
    if splits.classes > 1.5 * present and not splits.class_names:
        raise InputError(
            f"The labels are out of range: they reach {splits.classes - 1}, but train has only "
            f"{present} classes. Number the classes 0 to {present - 1}."
        )
    if absent := np.setdiff1d(np.arange(splits.classes), splits.train.labels).tolist():
        names = [splits.class_names[at] for at in absent] if splits.class_names else absent
        notice(f"No training sample has the class {listing(names)}, so the model cannot learn it.")


def accuracy_at_chance(model: nn.Module, split: Split, preprocess: Preprocess) -> float | None:
    """The model's accuracy if it is at chance level, else None.

    Chance means that neither its loss nor its balanced accuracy beats guessing from the class
    frequencies. Either alone would wrong a model of a rare class. A model that is clearly better
    is let off after a few samples.
    """
    order = stratified_order(split.labels, seed=0)
    for count, share_of_guessing in ((32, 0.6), (2000, 0.98)):
        sample = split.take(order[:count])
        log_probs = log_probabilities(model, sample, preprocess, batch_size=32)
        classes, counts = np.unique(sample.labels, return_counts=True)
        guessing = -np.sum(counts * np.log(counts / len(sample))) / len(sample)
        if cross_entropy(log_probs, sample.labels) < share_of_guessing * guessing:
            return None
    right = decide(log_probs) == sample.labels
    balanced = np.mean([right[sample.labels == label].mean() for label in classes])
    margin = min(0.15, 3 / len(classes))
    return (
        float(right.mean()) if len(classes) > 1 and balanced < 1 / len(classes) + margin else None
    )
