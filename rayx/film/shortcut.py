"""Running all that comes before a model's first site once, and from then on only the rest."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.data import Inputs, Preprocess
from rayx.data.split import count_of, map_inputs
from rayx.film.evaluator import AGREEMENT
from rayx.film.sites import Site
from rayx.film.tail import Tail, after
from rayx.film.trace import Call, Node, Trace, record
from rayx.models.architecture import private_copy
from rayx.models.inference import true_fp32
from rayx.models.passes import passed
from rayx.models.predictor import Predictor

Pick = Callable[[torch.Tensor, Inputs], torch.Tensor]
"""From what enters a module, and the batch, to the part of it that reaches the output."""
_ACTIVATION_BYTES = {"cpu": 2**24, "cuda": 2**28}
_USUAL_TOKENS = 32
_LARGE = 2e7
"""Multiplications for a sample. ResNet-20 takes 4e7."""


def _whole(tensor: torch.Tensor, _: Inputs) -> torch.Tensor:
    return tensor


def _first_token(tensor: torch.Tensor, _: Inputs) -> torch.Tensor:
    return tensor[:, :1]


def _last_token(tensor: torch.Tensor, ids: Inputs) -> torch.Tensor:
    return tensor[torch.arange(len(ids)), (ids >= 0).sum(1) - 1][:, None]


@contextmanager
def _entering(model: nn.Module, names: Sequence[str]) -> Iterator[dict[str, torch.Tensor]]:
    """What each module is given at its first call."""
    seen: dict[str, torch.Tensor] = {}
    with ExitStack() as hooks:
        for name in names:

            def keep(_: Any, args: Any, name: str = name) -> None:
                if name not in seen:
                    seen[name] = args[0].clone()

            hooks.enter_context(model.get_submodule(name).register_forward_pre_hook(keep))
        yield seen


@dataclass(frozen=True, eq=False)
class Shortcut:
    whole: Predictor
    tail: Predictor
    """It takes `features`, and gives what the whole model gives, under any FiLM at the sites."""
    module: str
    pick: Pick
    work: float
    """Multiplications for a sample, in the tail."""
    size: int
    """Bytes of a sample's features."""
    batch: int

    def features(self, inputs: Inputs, advance: Callable[[int], object] = id) -> np.ndarray:
        found, every = None, list(self.whole.batches(inputs, self.batch))
        batches = (map_inputs(itemgetter(rows), inputs) for rows in every)
        for rows, own in zip(every, passed(self, batches, len(every)), strict=True):
            if found is None:
                found = np.empty((count_of(inputs), *own.shape[1:]), np.float32)
            found[rows] = own
            advance(len(set(rows)))
        assert found is not None
        return found

    @torch.no_grad()
    @true_fp32()
    def __call__(self, batch: Inputs) -> np.ndarray:
        """The features of one batch. The tail is held to the whole model on every sample."""
        batch = self.whole.prepared(batch)
        with _entering(self.whole.model, [self.module]) as seen:
            raw = self.whole.raw(batch)
        own = self.pick(seen[self.module], batch)
        if not self.whole.task.gap(self.tail.raw(own.clone()), raw) <= AGREEMENT:
            raise InputError(
                f"The model takes another way after {self.module} for some samples, so what "
                "comes before cannot be computed just once. Give --depth all."
            )
        return own.cpu().numpy()

    def on(self, device: str) -> "Shortcut":
        if self.whole.device.type == device:
            return self
        both = nn.ModuleList([self.whole.model, self.tail.model])  # They share modules.
        whole, tail = private_copy(both).to(device).children()
        return replace(
            self, whole=replace(self.whole, model=whole), tail=replace(self.tail, model=tail)
        )


class Shortcuts:
    """The places where one tensor carries all that the rest of a model needs."""

    def __init__(self, predictor: Predictor, inputs: Inputs) -> None:
        """`inputs` are a few stored samples."""
        self._predictor, self._text = predictor, predictor.preprocess.tokens
        self._inputs, self._found = inputs, dict[Node, Shortcut | None]()
        self._entered: dict[str, torch.Tensor] = {}
        self._trace = self._traced(3)
        self._calls = [n for n in self._trace.nodes if isinstance(n.func, Call) and n.varies]
        self.work = sum(map(self._work, self._calls)) * (_USUAL_TOKENS if self._text else 1)
        """Multiplications for a sample, roughly, in the whole model."""
        self.large = self.work >= _LARGE

    def _batch(self, size: int) -> Inputs:
        rows = np.linspace(0, count_of(self._inputs) - 1, size).astype(int)
        return self._predictor.prepared(map_inputs(lambda part: part[rows], self._inputs))

    def _traced(self, size: int) -> Trace:
        """Text is traced on one token, which is all that a tail of a text model gets."""
        batch = self._batch(size)
        batch = batch[:, :1] if self._text else batch
        return record(self._predictor.model, batch, whole_modules=True)

    def _work(self, node: Node) -> float:
        model = self._predictor.model
        module = isinstance(node.func, Call) and model.get_submodule(node.func.module)
        weight = getattr(module, "weight", None)
        if isinstance(module, nn.Embedding) or not torch.is_tensor(weight) or weight.ndim < 2:
            return 0
        channels = node.shape[-1 if weight.ndim == 2 else 1] if node.shape else 1
        return math.prod(node.shape) / 3 / channels * weight.numel()

    def before(self, sites: Sequence[Site]) -> Shortcut | None:
        """The last that leaves all those sites to the tail."""
        places = {node.scope[-1]: at for at, node in reversed(list(enumerate(self._calls)))}
        if any(site.kind == "skip" or site.module not in places for site in sites):
            return None
        first = min(places[site.module] for site in sites)
        for at in range(first, max(0, first - 24), -1):
            if places[(node := self._calls[at]).scope[-1]] == at:
                if node not in self._found:
                    self._found[node] = self._at(node)
                if (found := self._found[node]) and self._holds(found, sites):
                    return found
        return None

    @staticmethod
    def _holds(shortcut: Shortcut, sites: Sequence[Site]) -> bool:
        return {site.module for site in sites} <= dict(shortcut.tail.model.named_modules()).keys()

    @cached_property
    def _twins(self) -> dict[Node, Node]:
        ours, theirs = ([*each.inputs, *each.nodes] for each in (self._trace, self._traced(5)))
        return dict(zip(ours, theirs, strict=True))

    @torch.no_grad()
    @true_fp32()
    def _at(self, call: Node) -> Shortcut | None:
        whole, start, module = self._predictor, call.args[0], call.scope[-1]
        nodes, earlier = after(self._trace, start), set(self._calls[: self._calls.index(call)])
        from_inputs = not self._text and set(nodes) & set(self._trace.inputs)
        if from_inputs or earlier & set(nodes) or start.shape[:1] != (3,):
            return None
        batch = self._batch(4)
        if module not in self._entered:  # Those before it are likely to be asked for next.
            at = self._calls.index(call)
            names = {node.scope[-1] for node in self._calls[max(0, at - 40) : at + 1]}
            with _entering(whole.model, list(names)) as self._entered:
                self._raw = whole.raw(batch)
        entered, raw = self._entered[module], self._raw
        picks: list[Pick] = [_first_token, *[_last_token] * self._text] if entered.ndim == 3 else []
        for pick in picks if picks and self._text else [*picks, _whole]:
            try:
                token = batch[:1, :1] if self._text else None
                model = Tail(whole.model, start, nodes, self._twins, token)
                copy.deepcopy(model._steps)  # Like pickling, which it will have to bear.
                tail = replace(whole, model=model, preprocess=Preprocess())
                own = pick(entered, batch)
                gap = whole.task.gap(tail.raw(own.clone()), raw)
            except Exception:  # A replay that fails is only a shortcut less.
                continue
            if own.is_floating_point() and gap <= AGREEMENT:
                work = sum(map(self._work, nodes)) * own[0].numel() / math.prod(start.shape[1:])
                size = 4 * own[0].numel()
                return Shortcut(whole, tail, module, pick, work, size, self._batch_size)
        return None

    @property
    def _batch_size(self) -> int:
        largest = 4 / 3 * max(math.prod(node.shape) for node in self._calls)
        largest *= _USUAL_TOKENS if self._text else 1
        return int(np.clip(_ACTIVATION_BYTES[self._predictor.device.type] / largest, 4, 512))
