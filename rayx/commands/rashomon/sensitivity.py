"""How much of a member's difference from the reference goes when one site is switched off."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rayx.data import Split
from rayx.film.modulation import unprojected
from rayx.film.outputs import MemberOutputs
from rayx.film.sites import Site
from rayx.models.inference import default_device
from rayx.models.predictor import Predictor

_PROBES, _PROBE_SAMPLES, _PROBE_SIZE = 4, 512, 0.05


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
    predictor: Predictor, sites: Sequence[Site], split: Split, count: int, seed: int
) -> list[Site]:
    """The `count` sites without which a few small random modulations lose most of their TVD."""
    projection, task = unprojected(sites), predictor.task
    few = split.take(np.unique(np.linspace(0, len(split) - 1, _PROBE_SAMPLES).astype(int)))
    arrays = MemberOutputs(predictor, projection, {"few": few.inputs}, device=default_device())

    def outputs(z: Any, off: str | None) -> np.ndarray:
        return arrays(z, ["few"], off)[f"few_{task.array}"]

    reference = outputs(np.zeros(projection.dim), None)
    drops = sensitivity(
        lambda pairs: [task.difference(outputs(*pair), reference, few) for pair in pairs],
        list(np.random.default_rng([seed, 6]).normal(0, _PROBE_SIZE, (_PROBES, projection.dim))),
        [site.name for site in sites],
    )
    top = {drop["site"] for drop in sorted(drops, key=lambda drop: -drop["tvd"])[:count]}
    return [site for site in sites if site.name in top]
