"""`rayx.log_predictions`: a trial's outputs, from any node to its folder in the Tune results."""

from functools import cache
from typing import Any

import numpy as np
import ray
from pyarrow import fs
from ray.tune import Trainable
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import log_normalise
from rayx.analysis.predictions import as_array
from rayx.errors import InputError
from rayx.feedback import notice
from rayx.runs.location import Location
from rayx.runs.logged_predictions import SPLITS, write_predictions


def log_predictions(outputs: Any, labels: Any, split: str = "val") -> None:
    """Log a trial's predictions, so that `rayx analyze` can combine the trials into an ensemble.

    >>> def train(config):
    ...     ...
    ...     rayx.log_predictions(model(x_val), y_val, split="val")
    ...     rayx.log_predictions(model(x_test), y_test, split="test")
    ...     tune.report({"loss": loss})

    Call it inside a function or class trainable, before the last report. All trials must use the
    same samples in the same order. A later call for a split replaces the earlier one. No shared
    disk is needed: the arrays travel through Ray to the node that runs the Tuner.

    Args:
        outputs: Logits, log-probabilities or probabilities, (samples, classes); or for two
            classes one logit for each sample. Outputs with NaN are not logged.
        labels: The true classes, (samples,).
        split: 'val' or 'test'.
    """
    if split not in SPLITS:
        raise InputError(f"split must be 'val' or 'test', not {split!r}.")
    storage = _trial_storage()
    log_probs = as_log_probs(as_array(outputs))
    if np.isnan(log_probs).any():
        notice(f"The {split} outputs hold NaN or infinite logits, and are not logged.")
        return
    checked = Labelled.checked(log_probs[None], as_array(labels))
    local = isinstance(storage.storage_filesystem, fs.LocalFileSystem)
    folder = Location(storage.trial_fs_path, None if local else storage.storage_filesystem)
    arguments = (folder, split, log_probs, checked.labels)
    if not local or _driver_node() == ray.get_runtime_context().get_node_id():
        write_predictions(*arguments)
        return
    there = NodeAffinitySchedulingStrategy(_driver_node(), soft=False)
    ray.get(
        ray.remote(write_predictions)
        .options(num_cpus=0, scheduling_strategy=there)
        .remote(*arguments)
    )


def as_log_probs(outputs: np.ndarray) -> np.ndarray:
    """(samples, classes) in fp32. Rows that are not negative and sum to 1 are probabilities."""
    if outputs.ndim not in (1, 2) or outputs.dtype.kind != "f" or not outputs.size:
        raise InputError(
            f"outputs must be floats of shape (samples, classes), not {outputs.dtype} of shape "
            f"{outputs.shape}. Pass the logits, not the predicted labels."
        )
    outputs = outputs.reshape(len(outputs), -1).astype(np.float64)
    within = bool(((outputs >= 0) & (outputs <= 1)).all())
    if outputs.shape[1] == 1:
        if within:
            raise InputError(
                "One output for each sample, all between 0 and 1, may be logits or probabilities. "
                "Pass two columns: (0, logit) or (1 − p, p)."
            )
        outputs = np.hstack([np.zeros_like(outputs), outputs])
    elif within and np.allclose(outputs.sum(1), 1, atol=1e-2):
        with np.errstate(divide="ignore"):
            outputs = np.log(outputs)
    return log_normalise(outputs).astype(np.float32)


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
