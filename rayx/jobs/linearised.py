"""The chance that retraining changes a decision, estimated from the one model.

The model is taken to be linear in its weights or leaves. With g the gradient of a case's margin, H
the Gauss–Newton matrix of the loss on train, and M the covariance of that loss's gradient over
samples of train, the margin's variance over refits is the sandwich gᵀ(H + λ)⁻¹ M (H + λ)⁻¹ g.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from rayx.analysis.stability import chance_outside
from rayx.core.device import is_device_fault
from rayx.core.errors import InputError
from rayx.core.task import TEMPERATURE, Task
from rayx.data import Inputs, Split
from rayx.data.sparse import entries_of
from rayx.data.split import map_inputs
from rayx.film.shortcut import Shortcuts
from rayx.film.sites import last_layer_site
from rayx.jobs.depth import Depth
from rayx.models.architecture import private_copy
from rayx.models.inference import call_like, default_device, for_gradients, logits_in, true_fp32
from rayx.models.movables.additive import Additive, Leaves, Weighted
from rayx.models.predictor import Predictor
from rayx.models.reference import Reference

_SKETCH = 2039
"""A longer gradient is hashed to this length. It is prime, so that no layer's rows line up."""
_MOST_WEIGHTS = 2**20
"""Of a network with more, only the last layer moves."""
_LEAST_ROWS, _MOST_ROWS = 2000, 10**5
_MOST_HASHED, _MOST_UNHASHED, _MOST_WORK = 2**24, 2**31, 4e10
"""Numbers in all of train's gradients, and multiplications in a pass over it: a second or two."""
_BATCH, _BATCH_NUMBERS = 256, 2**23
_DAMPING = {"trees": 0.75, "regression trees": 0.4, "network": 0.5, "last layer": 0.03}
"""λ: for trees in units of H's trace per sample, and otherwise of its mean eigenvalue. These were
chosen on the development problems of benchmarks/stability_models.py.
"""

CAVEATS = {
    "linear": "It leaves out the refitting of any steps before the linear model.",
    "trees": "It moves the trees' leaves, and only roughly allows for other splits and seeds.",
    "network": "It moves all the weights a little, and only roughly allows for other seeds. For "
    "convolutional and very small networks, real refits have changed about twice as many "
    "decisions.",
    "last layer": "It moves only the last layer. If the layers before that were trained on this "
    "data too, retraining changes more decisions.",
}
"""For each kind of model, a sentence on what the estimate leaves out."""
_BEYOND_A_TOLERANCE = (
    "Do not rely on it here. A prediction moves beyond the tolerance by large, rare changes, such "
    "as other splits, and for boosted trees this estimate has missed nearly all of those."
)


class _Gradients:
    """Of single samples' outputs, hashed: each entry is added, with a random sign, to one of at
    most `_SKETCH` sums. Such a count sketch keeps inner products on average.
    """

    def __init__(self, predictor: Predictor, layer: str, seed: int) -> None:
        """The weights in the module `layer` move. '' is the whole model."""
        self._predictor, self._vectorised, model = predictor, True, predictor.model
        self.sparse = isinstance(model, Leaves) or (isinstance(model, Weighted) and model.sparse)
        named = model.get_submodule(layer).named_parameters(layer)
        self._weights = {name: each.detach() for name, each in named}
        self.count = sum(each.numel() for each in self._weights.values())
        self.dim = min(self.count, _SKETCH)
        shape = math.ceil(self.count / self.dim), self.dim
        signs = np.random.default_rng([seed, 11]).choice([-1.0, 1.0], shape)
        self._signs = torch.tensor(signs, dtype=torch.float32, device=predictor.device)

    def __call__(self, split: Split, rows: np.ndarray, directions: Tensor) -> Iterator[Tensor]:
        """In batches, the gradient of direction · raw outputs at each of the split's `rows`.
        (rows, width) -> (rows, dim)
        """
        size = int(np.clip(_BATCH_NUMBERS // self.count, 1, _BATCH))
        size, hashed = (_BATCH, self._sparse) if self.sparse else (size, self._dense)
        for start in range(0, len(rows), size):
            batch = self._predictor.prepared(split.take(rows[start : start + size]).inputs)
            along = directions[start : start + size].to(self._signs)
            yield hashed(batch, along).nan_to_num(0, 0, 0)

    def _sparse(self, batch: Tensor, along: Tensor) -> Tensor:
        """A single logit is the last of two raw outputs."""
        if isinstance(model := self._predictor.model, Leaves):
            places, entries = batch.long(), along[:, -model.outputs.shape[1] :] @ model.outputs.T
        else:
            assert isinstance(model, Weighted)
            intercept = batch.new_tensor([model.features, 1]).expand(len(batch), 2)
            columns, amounts = entries_of(torch.cat([batch, intercept], 1), model.features + 1)
            places = (columns[..., None] * model.width + torch.arange(model.width)).flatten(1)
            entries = (amounts[..., None] * along[:, None, -model.width :]).flatten(1)
        hashed = batch.new_zeros(len(batch), self.dim)
        return hashed.scatter_add_(1, places % self.dim, entries * self._signs.flatten()[places])

    def _dense(self, batch: Inputs, along: Tensor) -> Tensor:
        each = [part.reshape(len(along), -1) for part in self._by_weight(batch, along)]
        flat = nn.functional.pad(torch.cat(each, 1), (0, self._signs.numel() - self.count))
        return (flat.view(-1, *self._signs.shape) * self._signs).sum(1)

    def _by_weight(self, batch: Inputs, along: Tensor) -> list[Tensor]:
        """A model that vmap cannot run, such as one that branches on its data, gets one sample at a
        time, and that twice over: many models end in squeeze().
        """
        model, task = self._predictor.model, self._predictor.task
        if type(model) is nn.Linear and batch.ndim == 2:  # torch.func takes over a second to load.
            along = along[:, -model.out_features :]
            return [along[:, :, None] * batch[:, None], along][: len(self._weights)]

        def score(weights: dict[str, Tensor], sample: Inputs, along: Tensor, copies: int) -> Tensor:
            given = map_inputs(lambda part: torch.stack([part] * copies), sample)
            output = call_like(model, lambda *a, **k: functional_call(model, weights, a, k), given)
            return task.raw(logits_in(output).reshape(copies, -1))[0].float() @ along

        if self._vectorised:
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = vmap(grad(score), (None, 0, 0, None))(self._weights, batch, along, 1)
                return list(found.values())
            except Exception as error:
                if is_device_fault(error):
                    raise
                self._vectorised = False
        weights = {name: own.detach().requires_grad_() for name, own in self._weights.items()}
        every = [own.new_zeros(len(along), *own.shape) for own in weights.values()]
        with torch.enable_grad():
            for at in range(len(along)):
                value = score(weights, map_inputs(itemgetter(at), batch), along[at], 2)
                if value.requires_grad:
                    parts = torch.autograd.grad(value, [*weights.values()], materialize_grads=True)
                    for whole, part in zip(every, parts, strict=True):
                        whole[at] = part
        return every


class Linearised:
    """Built once from a trained model's train and validation splits, it serves any cases.

    A search that already runs a large model's tail on stored features gives that as `reference`,
    and the model itself as `whole`. Its cases are then features too.
    """

    @true_fp32()
    def __init__(self, reference: Reference, seed: int = 0, whole: Reference | None = None) -> None:
        model, splits, self._task = reference.model, reference.splits, reference.predictor.task
        if not isinstance(model, Additive):  # Their sums are quick, and only the CPU's repeat.
            model = private_copy(model).requires_grad_(False).to(default_device())
            for_gradients(model)
        predictor = replace(reference.predictor, model=model)
        is_tail = whole is not None and whole.model is not reference.model
        self.kind, self._depth, most = _moving_part(predictor, splits.train, is_tail)
        self.caveat = CAVEATS[self.kind]
        if self.kind != "linear" and not (self._task.takes_logits or self._task.has_cut_off):
            self.caveat = _BEYOND_A_TOLERANCE
        self._predictor = self._depth.shortcut.tail if self._depth.shortcut else predictor
        layer = self._depth.sites[0].module if self._depth.sites else ""
        self._gradients = _Gradients(self._predictor, layer, seed)
        self._type = torch.float64 if self.kind == "linear" else torch.float32
        train, val = (
            self._depth.features(self._depth.train_of(replace(splits, train=own), most, seed))
            for own in (splits.train, splits.val)
        )
        raw, on_val = self._raw(train), self._raw(val)
        curvature, middle = self._sums(train, raw, seed)
        if not curvature.trace() > 0:
            raise InputError(
                "The model gives no gradients, so the chance that retraining changes a decision "
                "cannot be estimated from it alone. Remove any no_grad(), detach() or NumPy from "
                "its forward pass, or let `rayx stability` refit it."
            )
        trace = float(curvature.trace())
        damping: Tensor | float
        if self.kind == "linear":
            damping = _penalty(model, self._task, raw, train, curvature.diag())
        elif self.kind == "trees":
            # Each tree adds to H. A classifier's curvature is too small where its trees overfit.
            factor = _DAMPING["regression trees"]
            if self._task.takes_logits:
                overfit = _dispersion(self._task, on_val, replace(val, groups=None))
                factor = _DAMPING["trees"] * overfit
            outputs = next(m.outputs.shape[1] for m in model.modules() if isinstance(m, Leaves))
            damping = factor * trace / len(train) / outputs
        else:
            damping = _DAMPING[self.kind] * trace / self._gradients.count
        share = len(train) / len((whole or reference).splits.train)
        self._middle = middle * (share * _dispersion(self._task, on_val, val))
        curvature.diagonal().mul_(1 + (1e-10 if self.kind == "linear" else 1e-4)).add_(damping)
        self._factor = torch.linalg.cholesky(curvature)

    @true_fp32()
    def estimate(self, cases: Split) -> tuple[np.ndarray, np.ndarray]:
        """Each case's chance, (cases,), and the σ of the task's margins, (cases, margins)."""
        task, cases = self._task, self._depth.features(cases)
        own = task.outputs(raw := self._raw(cases))
        slopes = _slopes(task, raw, lambda outputs: task.margins(outputs, own))
        rows, variances = np.arange(len(cases)).repeat(slopes.shape[1]), []
        for part in self._gradients(cases, rows, torch.tensor(slopes).flatten(0, 1)):
            solved = torch.cholesky_solve(part.T.to(self._type), self._factor)
            variances.append((solved * (self._middle @ solved)).sum(0).clamp(min=0))
        sigma = torch.cat(variances).view(len(cases), -1).double().sqrt().cpu().numpy()
        return chance_outside(task.margins(own, own), sigma, task.margin_limits(own)), sigma

    def _raw(self, split: Split) -> Tensor:
        shortcut, predictor = self._depth.shortcut, self._predictor
        batch = 16 if self._depth.sites and not shortcut else _BATCH
        return (
            predictor.run(predictor.scorer, split.inputs, batch)[:, : self._task.width]
            .cpu()
            .double()
        )

    def _sums(self, train: Split, raw: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """H, and M for outcomes that scatter as the model expects. Both have a term for each sample
        and each column of its Hessian's root. If those are too many, some are drawn, with chances
        by their size, and count for more (Horvitz and Thompson 1952).
        """
        gradients, task, dim = self._gradients, self._task, self._gradients.dim
        amounts = task.weighted(train).shares * len(train)
        sizes = torch.stack([root.square().sum(1) for root in _roots(task, raw)], 1).numpy()
        sizes = (sizes * amounts[:, None]).ravel()
        most = _MOST_ROWS if gradients.sparse else _MOST_UNHASHED // gradients.count
        most = np.clip(min(most, max(_MOST_HASHED // dim, len(raw) // 4)), _LEAST_ROWS, _MOST_ROWS)
        chances = np.minimum(1, most * sizes / (sizes.sum() or 1))
        passed = np.floor(chances.cumsum() + np.random.default_rng([seed, 12]).random())
        drawn = np.flatnonzero(np.diff(passed, prepend=0))
        rows, columns = np.divmod(drawn, raw.shape[1])
        directions = _root(task, raw[rows], torch.eye(raw.shape[1])[columns])
        directions *= torch.tensor(amounts[rows] / chances[drawn]).sqrt()[:, None]
        curvature = torch.zeros(dim, dim).to(self._predictor.device, self._type)
        middle, done = curvature.clone() if np.ptp(amounts) else curvature, 0
        for part in gradients(train, rows, directions):
            part, done = part.to(self._type), done + len(part)
            curvature.addmm_(part.T, part)
            if middle is not curvature:
                middle.addmm_(
                    part.T * part.new_tensor(amounts[rows[done - len(part) : done]]), part
                )
        return curvature, middle


def _moving_part(
    predictor: Predictor, train: Split, is_tail: bool
) -> tuple[str, Depth, int | None]:
    """The kind of model; its last layer, if only that moves; and the most samples to run it on."""
    modules = list(predictor.model.modules())
    if any(isinstance(each, Leaves) for each in modules):
        return "trees", Depth([]), None
    owners = [type(each) for each in modules if list(each.parameters(recurse=False))]
    if not is_tail and (owners == [nn.Linear] or any(isinstance(m, Weighted) for m in modules)):
        return "linear", Depth([]), None
    few = train.take(np.linspace(0, len(train) - 1, 8).astype(int)).inputs
    shortcuts, count = Shortcuts(predictor, few), sum(w.numel() for w in modules[0].parameters())
    most = max(_LEAST_ROWS, int(_MOST_WORK / max(shortcuts.work, 1)))
    large = is_tail or shortcuts.large or count > _MOST_WEIGHTS
    if large and (last := last_layer_site(predictor.model, predictor.prepared(few))):
        return "last layer", Depth([last], shortcuts.before([last])), most
    return "network", Depth([]), most


def _penalty(model: nn.Module, task: Task, raw: Tensor, train: Split, diagonal: Tensor) -> Tensor:
    """λ for a linear model, shaped like H's `diagonal`. Where loss + λ‖w‖²/2 is least, the loss's
    gradient is −λw, and so λ can be read from it. Intercepts have none, unless they are hashed.
    """
    values, intercepts = list[Tensor](), list[Tensor]()
    for layer in model.modules():
        if isinstance(layer, Weighted):
            values.append(own := layer.values.weight)
            intercepts.append(torch.arange(len(own)) >= len(own) - layer.width)
        elif isinstance(layer, nn.Linear):
            values += [own.flatten() for own in layer.parameters()]
            intercepts += [torch.full([w.numel()], w is layer.bias) for w in layer.parameters()]
    weights, penalised = torch.cat(values).detach().to(diagonal), ~torch.cat(intercepts)
    along = -np.sum(_loss_gradient(task, raw, train) * (raw - raw.mean(0)).numpy())
    penalty = max(0, float(along)) / (float(weights[penalised].square().sum()) or math.inf)
    if len(weights) > len(diagonal):
        least = _DAMPING["network"] * diagonal.median() * len(diagonal) / len(weights)
        return least.clamp(min=penalty) + (diagonal == 0)
    return penalty * penalised.to(diagonal) + (diagonal == 0)


def _root(task: Task, raw: Tensor, vectors: Tensor) -> Tensor:
    """R · vector for each sample, where RRᵀ is the Hessian of its loss in its raw outputs."""
    return task.probe(raw * TEMPERATURE if task.takes_logits else raw, vectors.to(raw))


def _roots(task: Task, raw: Tensor) -> Iterator[Tensor]:
    """The columns of those R, (samples, width) each."""
    return (_root(task, raw, unit.expand_as(raw)) for unit in torch.eye(raw.shape[1]))


def _slopes(task: Task, raw: Tensor, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The derivatives of a function of the outputs in each raw output, along a new last axis."""
    steps = 1e-4 * torch.eye(raw.shape[1], dtype=raw.dtype)
    rises = [function(task.outputs(raw + s)) - function(task.outputs(raw - s)) for s in steps]
    return np.stack(rises, -1) / 2e-4


def _loss_gradient(task: Task, raw: Tensor, split: Split) -> np.ndarray:
    """(samples, width): of each sample's weighted loss in its raw outputs. The mean weight is 1."""
    amounts = task.weighted(split).shares[:, None] * len(split)
    return amounts * _slopes(task, raw, lambda outputs: task.losses(outputs, split.labels))


def _dispersion(task: Task, raw: Tensor, val: Split) -> float:
    """The variance of the loss's gradient on held-out samples, over what the model expects. It
    holds a regression's noise, a classifier's overconfidence, and the likeness within clusters.
    """
    outcomes = task.weighted(val)
    seen = [np.square(outcomes.by_cluster(own)).sum() for own in _loss_gradient(task, raw, val).T]
    diagonal = sum(root.square().numpy() for root in _roots(task, raw))
    return float(np.sum(seen) / (np.square(outcomes.shares * len(val)) @ diagonal).sum())
