"""Runs one model under many latents, on data that stays on the device."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from rayx.analysis.tasks import Classification
from rayx.core.device import is_device_fault
from rayx.core.errors import describe
from rayx.core.task import Task
from rayx.data import Inputs, Preprocess
from rayx.data.preprocess import to_tensors
from rayx.data.split import map_inputs, parts_of
from rayx.film.modulation import Film, Projection
from rayx.film.program import FastPath, Path, PlainPath, Unreplayable
from rayx.film.trace import leaves, record
from rayx.models.architecture import private_copy
from rayx.models.inference import equal_batches, true_fp32

AGREEMENT = 1e-4
"""The fast path is used if its outputs, for classes as probabilities, are this close."""

# The most that one evaluator keeps of what comes before the first site.
CACHE_BYTES = 2**30
# A batch is sized so that its largest activation is about this big: on a CPU, to stay in the
# cache; on a GPU, to keep it busy.
_ACTIVATION_BYTES = {"cpu": 2**20, "cuda": 2**26}
_SMALLEST_BATCH = 4
_TEXTS = {"cpu": 32, "cuda": 256}
_RESHAPES = {"view", "reshape", "flatten", "to", "float"}


class Evaluator:
    """`logits(z, split)` for named splits of inputs.

    It takes the fast path if that agrees with the plain one on a batch of each split.
    Otherwise `fallback` says why not.
    """

    @torch.no_grad()
    @true_fp32()
    def __init__(
        self,
        model: nn.Module,
        projection: Projection,
        inputs: Mapping[str, Inputs],
        preprocess: Preprocess,
        *,
        device: torch.device | str = "cpu",
        fast: bool = True,
        bf16: tuple[str, ...] = (),
        task: Task | None = None,
    ) -> None:
        """`bf16` names the splits that are run in bfloat16."""
        self.device, self._task = torch.device(device), task or Classification()
        self._projection = projection
        self._counts = {name: len(parts_of(split)[0]) for name, split in inputs.items()}
        self._dtypes = {name: torch.bfloat16 if name in bf16 else torch.float32 for name in inputs}
        orders = {name: preprocess.order(own) for name, own in inputs.items() if preprocess.tokens}
        self._places = {name: order.argsort() for name, order in orders.items()}
        self._inputs = {
            name: to_tensors(own[orders[name]] if orders else own, self.device)
            for name, own in inputs.items()
        }
        self._model, self._preprocess = private_copy(model).to(self.device).eval(), preprocess
        self.batch_size = self._choose_batch_size(self._model, preprocess)
        self._plain = PlainPath(self._model, projection.sites, preprocess)
        self._wants_fast, self._cache_bytes = fast and not preprocess.tokens, CACHE_BYTES
        self._path: Path | None = None
        self._staged: dict[str, list[Any]] = {}
        self.fallback: str | None = None
        self.unmapped: str | None = None
        """Why `logits_of_many` runs them one by one."""
        self._within_memory(lambda _: None)

    def _choose_path(self) -> Path:
        try:
            return self._checked_fast_path() if self._wants_fast else self._plain
        except torch.OutOfMemoryError:
            raise
        except Unreplayable as reason:
            self.fallback = str(reason)
        except Exception as error:
            self.fallback = f"its replay raised {describe(error)}"
        return self._plain

    def _within_memory(self, work: Callable[[Path], Any]) -> Any:
        """When memory runs out, the batch and the cache are halved and the work is done again."""
        while True:
            try:
                self._path = self._path or self._choose_path()
                return work(self._path)
            except torch.OutOfMemoryError:
                if self.batch_size <= 2:
                    raise
            self._path, self._staged = None, {}
            self.batch_size = max(2, self.batch_size // 2)
            self._cache_bytes //= 2
            if self.device.type == "cuda":
                torch.cuda.empty_cache()

    @property
    def fast(self) -> bool:
        return self._path is not self._plain

    @property
    def cached_bytes(self) -> int:
        if not (isinstance(self._path, FastPath) and self._path.cached):
            return 0
        return sum(value.nbytes for value in leaves(self._staged) if torch.is_tensor(value))

    @torch.no_grad()
    @true_fp32()
    def logits(self, z: ArrayLike, split: str, off: str | None = None) -> torch.Tensor:
        """Raw outputs, (width, samples), in fp32 on the device. The site `off` is not modulated."""
        film = dict(self._projection.film(z, self.device))
        if off is not None:
            film[off] = (torch.ones_like(film[off][0]), torch.zeros_like(film[off][1]))
        return self._within_memory(lambda path: self._logits(path, film, split))

    @torch.no_grad()
    @true_fp32()
    def logits_of_many(self, latents: Sequence[ArrayLike], split: str) -> torch.Tensor:
        """(latents, width, samples). Each layer runs once for all, through hooks and `vmap`."""
        films = [self._projection.film(z, self.device) for z in latents]
        stacked: Any = {
            site: tuple(torch.stack([film[site][side] for film in films]) for side in (0, 1))
            for site in films[0]
        }

        def run(film: Film) -> torch.Tensor:
            batches = equal_batches(self._inputs[split], self.batch_size)
            return self._joined(self._plain.run(film, list(batches), self._dtypes[split]), split)

        if not self.unmapped:
            try:
                return self._within_memory(lambda _: torch.vmap(run)(stacked))
            except RuntimeError as error:
                if is_device_fault(error):
                    raise
                self.unmapped = describe(error)
        return torch.stack([self.logits(z, split) for z in latents])

    def _logits(self, path: Path, film: Film, split: str) -> torch.Tensor:
        dtype = self._dtypes[split]
        if split not in self._staged:
            batches = equal_batches(self._inputs[split], self.batch_size)
            self._staged[split] = [path.stage(batch, dtype) for batch in batches]
        return self._joined(path.run(film, self._staged[split], dtype), split)

    def _joined(self, outputs: Iterable[torch.Tensor], split: str) -> torch.Tensor:
        logits = torch.cat([self._task.raw(output).T for output in outputs], 1)
        return logits[:, self._places.get(split, slice(self._counts[split]))].float()

    def _batch(self, size: int, split: str | None = None) -> Inputs:
        """The first samples of the first split, or the last samples of `split`."""
        name = split or next(iter(self._inputs))
        rows = (-1 - np.arange(size) if split else np.arange(size)) % self._counts[name]
        return map_inputs(lambda part: part[rows], self._inputs[name])

    def _choose_batch_size(self, model: nn.Module, preprocess: Preprocess) -> int:
        if preprocess.tokens:
            return _TEXTS[self.device.type]
        trace = record(model, preprocess(self._batch(2)))
        # Reshaped inputs are not counted: they are read once, or not at all if the cache is on.
        made = [node for node in trace.nodes if node.varies and node.name not in _RESHAPES]
        per_sample = max((math.prod(node.shape) for node in made), default=2) * 4 / 2
        size = max(_SMALLEST_BATCH, int(_ACTIVATION_BYTES[self.device.type] / per_sample))
        # Every batch is full, so choose the size near that which wastes least on filling up.
        sizes = {math.ceil(n / math.ceil(n / size)) for n in self._counts.values()}
        overhead = size / 16

        def work(batch: int) -> float:
            return sum(math.ceil(n / batch) * (batch + overhead) for n in self._counts.values())

        return max(2, min(sorted(sizes), key=work))

    def _checked_fast_path(self) -> FastPath:
        batches = sum(math.ceil(count / self.batch_size) for count in self._counts.values())
        sites, example = self._projection.sites, self._batch(self.batch_size)
        path = FastPath(self._model, sites, self._preprocess, example, self._cache_bytes / batches)
        dim, random = self._projection.dim, np.random.default_rng(0)
        for split in self._inputs:
            other = self._batch(self.batch_size, split)
            staged = path.stage(other, torch.float32)
            z = random.normal(0, self._projection.small_step, dim)
            film = self._projection.film(z, self.device)
            (ours,) = path.run(film, [staged], torch.float32)
            (theirs,) = self._plain.run(film, [other], torch.float32)
            gap = self._task.gap(self._task.raw(ours), self._task.raw(theirs))
            if not gap <= AGREEMENT:
                raise Unreplayable(f"its replay differs from it by {gap:.1e}")
        return path
