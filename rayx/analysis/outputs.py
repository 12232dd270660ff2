"""From whatever a user's model returned to the arrays that are logged."""

from typing import Any

import numpy as np

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import log_normalise
from rayx.analysis.predictions import as_array
from rayx.core.errors import InputError


def arrays_to_log(outputs: Any, labels: Any, hcm: Any) -> dict[str, np.ndarray] | None:
    """By the second half of their names in a run folder. None if they hold NaN."""
    if not hasattr(outputs, "magnitude"):
        arrays = classified(as_array(outputs))
    elif not outputs.prediction.is_floating_point():
        arrays = {"log_probs": log_normalise(as_array(outputs.logits))}
    else:
        arrays = _regressed(outputs, labels)
    samples = len(next(iter(arrays.values())))
    if hcm is not None or hasattr(outputs, "magnitude"):
        arrays["hcm"] = _hcm(outputs if hcm is None else hcm, samples)
    if any(np.isnan(values).any() for values in arrays.values()):
        return None
    arrays = {name: values.astype(np.float32) for name, values in arrays.items()}
    if labels is not None and "log_probs" in arrays:
        arrays["labels"] = Labelled.checked(arrays["log_probs"][None], labels).labels
    return arrays


def classified(outputs: np.ndarray) -> dict[str, np.ndarray]:
    """Rows that are not negative and sum to 1 are probabilities."""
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


def _regressed(output: Any, targets: Any) -> dict[str, np.ndarray]:
    prediction = as_array(output.prediction).reshape(len(output.magnitude), -1)
    sigma = np.broadcast_to(as_array(output.sigma).reshape(len(prediction), -1), prediction.shape)
    arrays = {"prediction": prediction, "sigma": sigma}
    if targets is None:
        return arrays
    if as_array(targets).size != prediction.size:
        raise InputError(
            f"The predictions have shape {prediction.shape}, but the targets "
            f"{as_array(targets).shape}."
        )
    return arrays | {"targets": as_array(targets).reshape(prediction.shape)}


def _hcm(hcm: Any, samples: int) -> np.ndarray:
    pair = (hcm.magnitude, hcm.direction) if hasattr(hcm, "magnitude") else hcm
    if not isinstance(pair, tuple | list) or [len(part) for part in pair] != [samples] * 2:
        raise InputError(f"hcm must be an HCMHead's output, or (R̂, d̂), for the {samples} samples.")
    magnitude, direction = (as_array(part).reshape(samples, -1) for part in pair)
    if magnitude.shape[1] > 1 or (magnitude < 0).any():
        raise InputError("R̂ must be one number for each sample, and not negative.")
    return np.stack([magnitude[:, 0], np.linalg.norm(direction, axis=1)], 1)
