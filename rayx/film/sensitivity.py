"""How much of a member's difference from the reference goes when one site is switched off."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import nn

from rayx.analysis.predictions import decide
from rayx.data import Preprocess, Split
from rayx.film.modulation import Direct
from rayx.film.outputs import MemberOutputs
from rayx.film.sites import Site
from rayx.models.heads import Scorer
from rayx.models.inference import default_device

_PROBES, _PROBE_SAMPLES, _PROBE_SIZE = 4, 512, 0.05


def difference(
    log_probs: np.ndarray, reference: np.ndarray, threshold: float | None
) -> tuple[float, float]:
    """TVD and disagreement. (samples, classes) each."""
    tvd = np.abs(np.exp(log_probs) - np.exp(reference)).sum(1).mean() / 2
    return float(tvd), float(np.mean(decide(log_probs, threshold) != decide(reference, threshold)))


def sensitivity(
    differences: Callable[[list[tuple[Any, str | None]]], Sequence[tuple[float, float]]],
    latents: Sequence[Any],
    names: Sequence[str],
) -> list[dict[str, Any]]:
    """Each site's mean drops. `differences` takes pairs of a latent and the site that is off."""
    found = np.reshape(
        differences([(z, off) for z in latents for off in (None, *names)]), (len(latents), -1, 2)
    )
    drops = (found[:, :1] - found[:, 1:]).mean(0)
    return [
        {"site": name, "tvd": tvd, "disagreement": share}
        for name, (tvd, share) in zip(names, drops.tolist(), strict=True)
    ]


def most_sensitive(
    model: nn.Module,
    sites: Sequence[Site],
    split: Split,
    preprocess: Preprocess,
    count: int,
    seed: int,
) -> list[Site]:
    """Before any search: by the drop in TVD under a few small random modulations."""
    projection = Direct(sites)
    few = split.take(np.unique(np.linspace(0, len(split) - 1, _PROBE_SAMPLES).astype(int)))
    outputs = MemberOutputs(
        Scorer(model), projection, {"few": few.inputs}, preprocess, device=default_device()
    )
    reference = outputs(np.zeros(projection.dim), "few")["log_probs"]
    drops = sensitivity(
        lambda pairs: [
            difference(outputs(z, "few", off)["log_probs"], reference, None) for z, off in pairs
        ],
        list(np.random.default_rng([seed, 6]).normal(0, _PROBE_SIZE, (_PROBES, projection.dim))),
        [site.name for site in sites],
    )
    top = {drop["site"] for drop in sorted(drops, key=lambda drop: -drop["tvd"])[:count]}
    return [site for site in sites if site.name in top]
