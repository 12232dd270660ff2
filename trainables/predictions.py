"""`rayx.log_predictions`: a trial's outputs, from any node to its folder in the Tune results."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import ray
from pyarrow import fs
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayx.analysis.outputs import arrays_to_log
from rayx.cluster import internals
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.runs import layout
from rayx.trials.logged_predictions import SPLITS, write_logged

_driver_node = cache(internals.driver_node)


def log_predictions(
    outputs: Any,
    labels: Any = None,
    split: str = "val",
    *,
    hcm: Any = None,
    task: str | None = None,
    sigma: Any = None,
) -> None:
    """Log a trial's predictions, for `rayx analyze` to combine the trials and judge their errors.

    >>> def train(config):
    ...     ...
    ...     rayx.log_predictions(model(x_val), y_val, split="val")
    ...     rayx.log_predictions(model(x_test), y_test, split="test")
    ...     tune.report({"loss": loss})

    Call it inside a function or class trainable, before the last report. All trials must use the
    same samples in the same order. A later call for a split replaces the earlier one. No shared
    disk is needed: the arrays travel through Ray to the node that runs the Tuner.

    Args:
        outputs: Logits, log-probabilities or probabilities, (samples, classes); for two classes one
            logit for each sample; or what an `HCMHead` returned, for classes or for regression.
            Outputs with NaN are not logged.
        labels: The true classes, (samples,), or the targets of a regression. None for 'ood'.
        split: 'val', 'test', or 'ood' for samples of another kind.
        hcm: Beside logits, what an `HCMHead` returned, or the pair (R̂, d̂) or (R̂, ‖d̂‖).
        task: 'multilabel' if `outputs` are a logit for each label, and `labels` are 0 or 1.
        sigma: For regression, where `outputs` are the predictions: the standard deviation of each,
            or one for all, such as the validation RMSE.
    """
    if split not in (*SPLITS, "ood"):
        raise InputError(f"split must be 'val', 'test' or 'ood', not {split!r}.")
    _trial_folder()
    if labels is None and split != "ood":
        raise InputError(f"Give the labels of the {split} samples too.")
    arrays = arrays_to_log(outputs, None if split == "ood" else labels, hcm, task, sigma)
    if arrays is None:
        notice(f"The {split} outputs hold NaN or infinite logits, and are not logged.")
        return
    log_arrays({f"{split}_{name}": values for name, values in arrays.items()})


def log_weights(model: Any) -> None:
    """Keep a trial's weights beside its predictions, for `rayx predict` and `rayx export`.

    >>> rayx.log_weights(model)

    Call it wherever `log_predictions` is called. Unlike a Tune checkpoint, it needs no shared disk.
    """
    from rayx.models.checkpoints import serialize_weights  # Imports torch.

    log_serialized(serialize_weights(model, {}))


def log_serialized(weights: bytes, head: bytes | None = None) -> None:
    files = {layout.WEIGHTS: weights} | ({layout.TRIAL_HEAD: head} if head else {})
    _on_the_driver(_write_files, files)


def _write_files(folder: Location, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / layout.PREDICTIONS / name).write(content)


def log_arrays(arrays: dict[str, np.ndarray]) -> None:
    """Write arrays, named as in a run folder, into the folder of the running trial."""
    _on_the_driver(write_logged, arrays)


def _on_the_driver(write: Callable[[Location, Any], None], content: Any) -> None:
    folder, here = _trial_folder(), ray.get_runtime_context().get_node_id()
    if folder is None:
        return
    if folder.filesystem or (_driver_node() or here) == here:
        write(folder, content)
        return
    there = NodeAffinitySchedulingStrategy(_driver_node(), soft=False)
    task = ray.remote(write).options(num_cpus=0, scheduling_strategy=there)
    ray.get(task.remote(folder, content))


def _trial_folder() -> Location | None:
    """None if this Ray does not tell."""
    trials = internals.running_trials()
    if trials == []:
        raise InputError(
            "rayx.log_predictions must be called inside a Tune trial. "
            "For arrays at hand, use rayx.analyze_ensemble."
        )
    for path, filesystem in trials or ():
        return Location(path, None if isinstance(filesystem, fs.LocalFileSystem) else filesystem)
    return None
