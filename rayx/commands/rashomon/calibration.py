"""Finding a first step size at which candidates land near the bound.

A fixed σ₀ that suits one model puts every candidate of a deeper one, or of a larger d, far
outside the bound, where fitness gives CMA-ES nothing to climb.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

# Candidates should go this far towards the bound on average, so that most of them stay inside.
_TARGET = 0.5
_PAIRS = 2
_PASSES = (3, 8)


def calibrate_sigma(
    reach: Callable[[list[list[float]]], Sequence[Sequence[float]]], dim: int, seed: int
) -> float:
    """σ₀, usually from 12 probes. `reach` maps latents to their shares of each allowance of loss.

    The excess loss is about σ² times a constant, plus a term that is odd in z. Mirrored probes
    separate the two: their mean gives the first and their difference the second.
    """
    random = np.random.default_rng([seed, dim])
    sigma = 0.2 / math.sqrt(dim)
    estimates: list[float] = []
    for done in range(1, _PASSES[1] + 1):
        steps = random.normal(size=(_PAIRS, dim))
        steps *= sigma * math.sqrt(dim) / np.linalg.norm(steps, axis=1, keepdims=True)
        shares = np.array(reach([*steps.tolist(), *(-steps).tolist()]), dtype=float)
        out, back = shares[:_PAIRS], shares[_PAIRS:]
        even = np.maximum((out + back).mean(0) / 2, 0)
        odd = np.abs(out - back).mean(0) / 4
        # The factor f with even·f² + odd·f = target, for the allowance that runs out first.
        slowest = float(np.max(odd + np.sqrt(odd**2 + 4 * even * _TARGET)))
        factor = 2 * _TARGET / max(slowest, 1e-9) if math.isfinite(slowest) else 0
        sigma = min(sigma * min(max(factor, 0.05), 4), 1)
        if 1 / 3 < factor < 3:
            estimates.append(math.log(sigma))
        if done >= _PASSES[0] and len(estimates) >= 2:
            break
    # Rounded, so that the last bits of a loss cannot change the whole search.
    return float(f"{math.exp(np.mean(estimates)) if estimates else sigma:.2g}")


def calibrate_rate(reach: Callable[[list[dict[str, float]]], Sequence[float]], power: int) -> float:
    """The dropout rate at which about half the masks meet the bound, from 40 probes. The excess
    loss grows about as the rate to that `power`.
    """
    rate = 0.1 ** (2 / power)
    for done in range(4):
        draws = range(2**31 + 10 * done, 2**31 + 10 * done + 10)
        share = float(np.median(reach([{"rate": rate, "draw": draw} for draw in draws])))
        factor = np.clip(1 / max(share, 1e-3), 0.1, 5) if math.isfinite(share) else 0.1
        rate = min(0.9, rate * factor ** (0.8 / power))
    return float(f"{rate:.2g}")
