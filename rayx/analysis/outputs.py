"""From whatever a user's model returned to the arrays that are logged."""

from typing import Any

import numpy as np
from scipy.special import log_expit

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import log_normalise
from rayx.analysis.predictions import as_array
from rayx.analysis.tasks import Classification, MultiLabel, Regression, task_named
from rayx.core.errors import InputError, blaming


def arrays_to_log(
    outputs: Any, labels: Any, hcm: Any, task: str | None, sigma: Any
) -> dict[str, np.ndarray] | None:
    """The arrays, named as in a run folder but without the split. None if they hold NaN."""
    kind = task_named(task or ("classification" if sigma is None else "regression"))
    if hasattr(outputs, "magnitude"):
        hcm = outputs if hcm is None else hcm
        if outputs.prediction.is_floating_point():
            kind, outputs, sigma = Regression, outputs.prediction, outputs.sigma
        else:
            kind = Classification if outputs.prediction.ndim == 1 else MultiLabel
            outputs = outputs.targets.as_raw(outputs)
            outputs = outputs.log_softmax(1) if kind is Classification else outputs
    outputs = as_array(outputs)
    readers: dict[Any, Any] = {Classification: classified, MultiLabel: _of_labels}
    arrays = readers[kind](outputs) if kind in readers else _regressed(outputs, sigma)
    if hcm is not None:
        arrays["hcm"] = _hcm(hcm, len(outputs))
    if any(np.isnan(values).any() for values in arrays.values()):
        return None
    arrays = {name: values.astype(np.float32) for name, values in arrays.items()}
    if labels is not None:
        arrays["labels"] = Labelled.checked(arrays[kind.array][None], labels, kind()).labels
    return arrays


def classified(outputs: np.ndarray) -> dict[str, np.ndarray]:
    """`log_probs` and any `energy`, from logits or from rows of probabilities."""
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
    log_probs = log_normalise(outputs)
    with np.errstate(invalid="ignore"):
        energy = log_probs.max(1) - outputs.max(1)
    return {"log_probs": log_probs, **({} if np.abs(energy).max() < 0.02 else {"energy": energy})}


def _of_labels(logits: np.ndarray) -> dict[str, np.ndarray]:
    logits = logits.reshape(len(logits), -1).astype(float)
    if logits.min() >= 0 and logits.max() <= 1:
        raise InputError("These outputs all lie between 0 and 1. Pass the labels' logits.")
    return {"log_probs": log_expit(np.stack([-logits, logits], -1))}


def _regressed(prediction: np.ndarray, sigma: Any) -> dict[str, np.ndarray]:
    if sigma is None:
        raise InputError(
            "Give each prediction's sigma too. If the model has none, give its validation RMSE."
        )
    mean = prediction.reshape(len(prediction), -1)
    sigma = as_array(sigma).astype(float)
    with blaming(f"sigma does not go with predictions of shape {prediction.shape}"):
        by_sample = sigma.shape[:1] == mean.shape[:1]
        sigma = np.broadcast_to(sigma.reshape(len(mean), -1) if by_sample else sigma, mean.shape)
    if (sigma < 0).any():
        raise InputError("sigma is a standard deviation, and cannot be negative.")
    gaussians = np.stack([mean, np.maximum(sigma, 1e-12)], -1)
    return {"gaussians": np.where(np.isfinite(gaussians), gaussians, np.nan)}


def _hcm(hcm: Any, samples: int) -> np.ndarray:
    pair = (hcm.magnitude, hcm.direction) if hasattr(hcm, "magnitude") else hcm
    if not isinstance(pair, tuple | list) or [len(part) for part in pair] != [samples] * 2:
        raise InputError(f"hcm must be an HCMHead's output, or (R̂, d̂), for the {samples} samples.")
    magnitude, direction = (as_array(part).reshape(samples, -1) for part in pair)
    if magnitude.shape[1] > 1 or (magnitude < 0).any():
        raise InputError("R̂ must be one number for each sample, and not negative.")
    return np.stack([magnitude[:, 0], np.linalg.norm(direction, axis=1)], 1)
