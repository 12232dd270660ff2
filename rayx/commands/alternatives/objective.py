"""What the searches for a gap and for a reliance share."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.core.device import is_device_fault
from rayx.data.split import Inputs, map_inputs
from rayx.film.modulation import Direct, Modulated
from rayx.jobs.objective import Objective
from rayx.models.inference import for_gradients

Row = dict[str, Any]
"""A model's scores, its z and its arrays."""
_HALVINGS = 7


class PathObjective(Objective[AlternativesSettings]):
    """A config is a whole path of models, and its result holds a row for each."""

    @cached_property
    def _modulated(self) -> Any:
        predictor, sites = self._problem.predictor, self._problem.projection.sites
        model = Modulated(predictor.model, sites).requires_grad_(False).to(self.device)
        for_gradients(model)
        return replace(predictor, model=model)

    @property
    def origin(self) -> Tensor:
        return torch.zeros(self._problem.projection.dim, device=self.device)

    def prepared(self, inputs: Inputs) -> Inputs:
        return self._modulated.prepared(inputs)

    def raw(self, z: Tensor, batch: Inputs) -> Tensor:
        """The raw outputs under `z` on a prepared batch, with gradients if the model gives any."""
        self._modulated.model.follow(cast(Direct, self._problem.projection).film_of(z))
        return self._modulated.raw(map_inputs(torch.clone, batch))

    def gives_gradients(self, batch: Inputs) -> bool:
        z = self.origin.requires_grad_()
        try:
            return bool(torch.autograd.grad(self.raw(z, batch)[:, -1].sum(), z)[0].any())
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or is_device_fault(error):
                raise
            return False

    def share(self, z: np.ndarray) -> float:
        """The share of the bounds that `z` uses on val, or infinity where that is NaN."""
        return float(np.nan_to_num(self._share_of(z), nan=np.inf))

    def edge(self, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """A member on the line between two latents, near where the line leaves the bounds."""
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            within = self.share(middle) <= 1
            inside, outside = (middle, outside) if within else (inside, middle)
        return inside

    def row(self, z: np.ndarray, arrays: dict[str, np.ndarray] | None = None) -> Row:
        """The scores and arrays of `z`, on test data too: non-members make the frontier."""
        arrays = arrays or self._arrays(z, self._problem.splits.held_out)
        row = self._judge(arrays, "val") | self._judge(arrays, "test")
        outputs, reference = self._on(arrays, "val")[0], self._on(self._reference, "val")
        used = [bound.used(outputs, *reference) for bound in self._bounds]
        row["val_share"] = max(each.value for each in used)
        row["val_share_error"] = max(used, key=lambda each: each.value).error
        within = bool(np.isfinite(row["val_loss"]) and row["val_share"] <= 1)
        return {**row, "within": within, "member": within, "z": z.astype(np.float32), **arrays}


def stacked(rows: Iterable[Row]) -> dict[str, Any]:
    """The rows as one result, whose arrays each have an entry for each row."""
    rows = list(rows)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]} | {"models": len(rows)}
