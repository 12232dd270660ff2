"""The equally good models that rely least and most on a column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from rayx.commands.alternatives.objective import PathObjective, Row, stacked
from rayx.commands.alternatives.settings import ALL, AlternativesSettings
from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes
from rayx.data import Split, Splits
from rayx.data.own_cells import own_cells
from rayx.data.preprocess import to_tensors
from rayx.data.schema import Encoder
from rayx.data.split import SPLIT_NAMES
from rayx.jobs.objective import Problem
from rayx.models.training import weights_of
from rayx.tables.names import find_column

ENDS = ("reference", "least", "greatest")
"""The models of a column's result, in order."""
_ROWS, _MOST_SHUFFLES = 8192, 16
"""A small split is shuffled several times over, to about that many rows."""
_ROUNDS, _STIFFNESS = 3, 10.0


def columns_named(wanted: Sequence[str], splits: Splits) -> tuple[list[str], list[str]]:
    """All of the model's columns, and those that are wanted. An array's are numbered from 0."""
    if splits.task.array != "log_probs":
        raise InputError(f"--reliance is for classifiers, and this task is {splits.task.name}.")
    shape = splits.train.sample_shape
    if not (isinstance(shape, tuple) and len(shape) == 1 and isinstance(shape[0], int)):
        raise InputError(
            f"--reliance needs a table or rows of numbers, not samples of shape {shape}."
        )
    names = (splits.schema or {}).get("columns") or list(map(str, range(shape[0])))
    if list(wanted) == [ALL]:
        return names, names
    found = (find_column(name, names, "--reliance column", "the model's inputs") for name in wanted)
    return names, list(dict.fromkeys(found))


def cells_by_split(splits: Splits, encoder: Encoder | None) -> dict[str, Any]:
    """Each split's cells, for an estimator, whose columns are shuffled before it encodes them."""
    if not (encoder and splits.schema):
        return {}
    return {s: own_cells(splits[s].cells, splits.schema, encoder, s).cells for s in SPLIT_NAMES}


@dataclass(frozen=True, eq=False)
class RelianceProblem(Problem[AlternativesSettings]):
    names: list[str]
    encoder: Encoder | None
    cells: dict[str, Any]

    def shuffled(self, split: str, column: str) -> tuple[Split, Split]:
        """Samples as they are, and with that column from samples drawn by their weights."""
        whole, random = self.splits[split], np.random.default_rng([self.settings.seed, 11])
        order = random.permutation(np.flatnonzero(Outcomes.of(whole).amounts))
        order = order[: 2 * _ROWS if split != "train" else _ROWS]
        turns = 1 + np.arange(min(-(-_ROWS // len(order)), _MOST_SHUFFLES, len(order) - 1))
        rows = np.tile(order, len(turns))
        donors = np.concatenate([np.roll(order, n) for n in turns])
        if whole.weights is not None:
            donors = Outcomes.of(whole).drawn(len(rows), random)
        mixed = whole.take(rows)
        if self.encoder:
            cells = self.cells[split]
            given = cells.iloc[rows].assign(**{column: cells[column].iloc[donors].array})
            mixed = replace(mixed, inputs=self.encoder(given.reset_index(drop=True)))
        else:
            at = self.names.index(column)
            mixed.inputs[:, at] = whole.inputs[donors, at]
        return whole.take(order), mixed


class RelianceObjective(PathObjective):
    _problem: RelianceProblem

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        pairs = {split: self._problem.shuffled(split, config["column"]) for split in SPLIT_NAMES}
        if not self.gives_gradients(self.prepared(pairs["train"][0].take(slice(8)).inputs)):
            raise InputError("--reliance needs a model that gives gradients, and this gives none.")
        origin = self.origin.cpu().numpy()
        rows = [self._measured(origin, pairs) | {"member": False}]
        for sign in (1, -1):
            tried = [self._measured(z, pairs) for z in self._towards(sign, pairs["train"])]
            within = [row for row in (rows[0], *tried) if row["within"]]
            best = min(within, key=lambda row: sign * row["val_reliance"])
            rows.append(best | {"member": True})
        return stacked(rows)

    @torch.no_grad()
    def _measured(self, z: np.ndarray, pairs: Mapping[str, tuple[Split, Split]]) -> Row:
        """The row of `z` with its reliance, and the standard error of that ratio of means."""
        row = self.row(z)
        for split in ("val", "test"):
            plain, mixed = (self._losses(z, each) for each in pairs[split])
            mixed = mixed.reshape(-1, len(plain)).mean(0)
            outcomes = self._task.weighted(pairs[split][0])
            loss = max(float(outcomes.mean(plain)), 1e-30)
            row[f"{split}_reliance"] = ratio = float(outcomes.mean(mixed)) / loss
            row[f"{split}_reliance_error"] = outcomes.error(mixed - ratio * plain) / loss
        return row

    def _losses(self, z: np.ndarray, samples: Split) -> np.ndarray:
        raw = self.raw(self.origin.new_tensor(z), self.prepared(samples.inputs))
        return self._task.losses(self._task.outputs(raw), samples.labels).astype(float)

    def _towards(self, sign: int, train: tuple[Split, Split]) -> list[np.ndarray]:
        """Latents that lower the reliance, or for `sign` −1 raise it. The divergence on train has a
        budget, which each round corrects by the share of the bound that the last used on val.
        """
        cost, budget = self._cost(sign, *train), self._room
        z, found = self.origin.cpu().numpy().astype(float), []
        scale, linear = self._scale(train[0]), self._problem.projection.sites[0].kind == "last"
        options = {"maxiter": self._settings.steps * (10 if linear else 2), "ftol": 1e-7}
        for _ in range(_ROUNDS):

            def both(x: np.ndarray, budget: float = budget) -> tuple[float, np.ndarray]:
                latent = self.origin.new_tensor(x * scale).requires_grad_()
                value = cost(latent, budget)
                slope = torch.autograd.grad(value, latent)[0].nan_to_num(0, 0, 0).cpu().numpy()
                return value.nan_to_num(1e9).item(), slope.astype(float) * scale

            z = scale * minimize(both, z / scale, jac=True, method="L-BFGS-B", options=options).x
            share = self.share(z)
            found.append(self.edge(0 * z, z) if share > 1 else z)
            budget /= float(np.clip(share, 0.4, 4))
        if share < 1 < self.share(1.2 * z):
            found.append(self.edge(z, 1.2 * z))
        return found

    def _scale(self, samples: Split) -> float:
        """The unit of z in which a step of length 1, which L-BFGS tries first, fills the bound."""
        z, batch = self.origin.requires_grad_(), self.prepared(samples.take(slice(512)).inputs)
        raw = self.raw(z, batch)
        step = torch.nn.functional.normalize(torch.autograd.grad(raw[:, -1].sum(), z)[0], dim=0)
        with torch.no_grad():
            excess = self._task.excess(self.raw(0.01 * step, batch), raw).mean().item()
        return 0.01 * (self._room / max(excess, 1e-12)) ** 0.5

    def _cost(self, sign: int, plain: Split, mixed: Split) -> Callable[[Tensor, float], Tensor]:
        task, batches = self._task, [self.prepared(each.inputs) for each in (plain, mixed)]
        labels = [to_tensors(each.labels, self.device) for each in (plain, mixed)]
        weights = [weights_of(each, self.device) for each in (plain, mixed)]
        shares = self.origin.new_tensor(task.weighted(plain).shares)
        with torch.no_grad():
            reference = self.raw(self.origin, batches[0])

        def cost(z: Tensor, budget: float) -> Tensor:
            raws = [self.raw(z, batch) for batch in batches]
            own, shuffled = map(task.training_loss, raws, labels, weights)
            over = (task.excess(raws[0], reference) @ shares / budget - 1).clamp(min=0)
            return sign * shuffled / own.abs() + _STIFFNESS * budget / own.detach().abs() * over**2

        return cost
