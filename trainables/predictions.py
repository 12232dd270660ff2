"""`rayx.log_predictions`: a trial's outputs, from any node to its folder in the Tune results."""

from functools import cache
from typing import Any

import numpy as np
import ray
from pyarrow import fs
from ray.tune import Trainable
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayx.analysis.outputs import arrays_to_log
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.trials.logged_predictions import SPLITS, write_logged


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
    _trial_storage()
    if labels is None and split != "ood":
        raise InputError(f"Give the labels of the {split} samples too.")
    arrays = arrays_to_log(outputs, None if split == "ood" else labels, hcm, task, sigma)
    if arrays is None:
        notice(f"The {split} outputs hold NaN or infinite logits, and are not logged.")
        return
    log_arrays({f"{split}_{name}": values for name, values in arrays.items()})


def log_arrays(arrays: dict[str, np.ndarray]) -> None:
    """Write arrays, named as in a run folder, into the folder of the running trial."""
    storage = _trial_storage()
    local = isinstance(storage.storage_filesystem, fs.LocalFileSystem)
    folder = Location(storage.trial_fs_path, None if local else storage.storage_filesystem)
    if not local or _driver_node() == ray.get_runtime_context().get_node_id():
        write_logged(folder, arrays)
        return
    there = NodeAffinitySchedulingStrategy(_driver_node(), soft=False)
    ray.get(
        ray.remote(write_logged)
        .options(num_cpus=0, scheduling_strategy=there)
        .remote(folder, arrays)
    )


def _trial_storage() -> Any:
    """Tune has no public way to a trial's results folder, for functions and classes alike."""
    actors = getattr(ray._private.worker.global_worker, "actors", {})
    for actor in actors.values():
        if isinstance(actor, Trainable) and actor._storage:
            return actor._storage
    raise InputError(
        "rayx.log_predictions must be called inside a Tune trial. "
        "For arrays at hand, use rayx.analyze_ensemble."
    )


@cache
def _driver_node() -> str:
    job = ray.get_runtime_context().get_job_id()
    worker: Any = ray._private.worker.global_worker
    found = worker.gcs_client.get_all_job_info(
        job_or_submission_id=job,
        skip_submission_job_info_field=True,
        skip_is_running_tasks_field=True,
    )
    return next(iter(found.values())).driver_address.node_id.hex()
