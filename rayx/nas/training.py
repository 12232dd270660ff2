"""Training one cell's network."""

import math
import zlib
from collections.abc import Generator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from rayx.core.device import is_device_fault
from rayx.core.errors import describe
from rayx.core.task import Task
from rayx.data import Preprocess, Splits
from rayx.data.splitting import stratified_order
from rayx.models.architecture import seeded
from rayx.models.checkpoints import serialize_weights
from rayx.models.frozen import with_post_hoc
from rayx.models.predictor import Predictor
from rayx.models.probe import take_probe
from rayx.models.reference import example_inputs, input_shape
from rayx.models.training import train_epochs
from rayx.nas.product import Product
from rayx.nas.recipes import Recipe
from rayx.nas.space import Size, Space
from rayx.nas.zero_cost import zero_cost_scores
from rayx.settings import TrainSettings


@dataclass(frozen=True)
class Training:
    """What to train."""

    cell: str
    repeat: int = 0
    """Which of the cell's seeds."""
    final: bool = False
    """As a member, whose weights and test outputs are kept; otherwise as a proxy."""
    bar: float | None = field(default=None, compare=False)
    """It is stopped after a quarter of its steps if its `early_loss` is above this."""

    def stops_at(self, early_loss: float | None) -> bool:
        return self.bar is not None and early_loss is not None and early_loss > self.bar

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Training":
        return cls(config["cell"], config["repeat"], config["final"], config.get("bar"))


@dataclass(frozen=True)
class Trainer:
    """All that the trainings of a search share."""

    space: Space
    splits: Splits
    preprocess: Preprocess
    proxy: Recipe
    final: Recipe
    seed: int
    post_hoc: bool = False

    @property
    def task(self) -> Task:
        return self.splits.task

    def build(self, training: Training) -> nn.Module:
        recipe = self.final if training.final else self.proxy
        shape = input_shape(self.splits.train, self.preprocess)
        size = Size(recipe.width, recipe.depth, recipe.stride)
        return self.space.build(training.cell, shape, self.task.width, size)

    def zero_cost(self, cell: str) -> np.ndarray:
        """A cell that cannot be built or run scores lowest."""
        try:
            with seeded(self.seed):
                inputs = example_inputs(self.splits.train, self.preprocess, 32)
                return zero_cost_scores(self.build(Training(cell)), inputs)
        except Exception:  # Its training would record the cause.
            return np.full(2, -np.inf)

    def train(
        self, training: Training, device: str = "cpu"
    ) -> Generator[dict[str, float], None, Product]:
        """Yields the metrics of each epoch but the last. Whatever goes wrong, such as divergence or
        a lack of memory, is the product's `failure`; a fault of the device is raised. It seeds
        torch's global generator.
        """
        try:
            return (yield from self._train(training, device))
        except Exception as error:
            if is_device_fault(error):
                raise
            failure = describe(error)
        if device != "cpu":
            torch.cuda.empty_cache()
        return Product({"failure": failure}, {})

    def product(self, training: Training, device: str = "cpu") -> Product:
        """What `train` ends with."""
        epochs = self.train(training, device)
        while True:
            try:
                next(epochs)
            except StopIteration as end:
                return end.value

    def _train(self, training: Training, device: str) -> Generator[dict[str, float], None, Product]:
        recipe = self.final if training.final else self.proxy
        # Cells must not share an order of samples, or they would share their errors too.
        key = zlib.crc32(self.space.graph(training.cell).key.encode())
        seed = int(np.random.default_rng([self.seed, key, training.repeat]).integers(2**31))
        torch.manual_seed(seed)
        model = self.build(training).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        train = self.splits.train
        if recipe.samples < len(train):
            train = train.take(stratified_order(train.labels, seed)[: recipe.samples])
        own = {k: v for k, v in asdict(recipe).items() if k in TrainSettings.model_fields}
        settings = TrainSettings.parse(**own | {"samples": False, "seed": seed})
        val, task = self.splits.val, self.task
        predictor = Predictor(model, self.preprocess, task)
        changed: Any = {}
        if recipe.augment != "none":
            changed["augment"] = partial(augment, full=recipe.augment == "full")
        early: dict[str, Any] = {}

        def hopeless(loss: float) -> bool:
            early.update(early_loss=loss, stopped=training.stops_at(loss))
            return bool(early["stopped"])

        for epoch in train_epochs(predictor, train, settings, hopeless=hopeless, **changed):
            outputs = predictor.outputs(val.inputs)
            scores = {"train_loss": epoch.loss, **task.judge(outputs, val.labels, "val")}
            if not math.isfinite(epoch.loss + scores["val_loss"]):
                return Product({"failure": f"it diverged in epoch {epoch.number}"}, {})
            if not epoch.last:
                yield scores
        scores |= early
        scores["parameters"] = sum(parameter.numel() for parameter in model.parameters())
        if not training.final:
            return Product(scores, {f"val_{task.array}": outputs})
        predictor = with_post_hoc(predictor, train, seed) if self.post_hoc else predictor
        arrays = predictor.logged(self.splits.held_out)
        scores |= task.judge(arrays[f"test_{task.array}"], self.splits.test.labels, "test")
        probe = take_probe(model, example_inputs(train, self.preprocess))
        head = predictor.head.to_bytes() if predictor.head else None
        return Product(scores, arrays, serialize_weights(model, {"probe": probe}), head)


def augment(images: torch.Tensor, *, full: bool) -> torch.Tensor:
    """Shift each image by up to an eighth of its sides. `full` also mirrors half of them, and
    blanks a square of half the side. (N, C, H, W) -> the same.
    """
    count, _, height, width = images.shape
    pad = max(1, min(height, width) // 8)

    def places(side: int, offsets: int) -> torch.Tensor:
        return (torch.arange(side) + torch.randint(offsets, (count, 1))).to(images.device)

    rows, columns = places(height, 2 * pad + 1), places(width, 2 * pad + 1)
    if full:
        mirrored = torch.rand(count, 1).to(images.device) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    padded = F.pad(images, (pad,) * 4).permute(0, 2, 3, 1)
    images = padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]
    if full:
        down, across = ((places(n, n) - n + 1).abs() < n / 4 for n in (height, width))
        images = images.masked_fill((down[:, :, None] & across[:, None])[..., None], 0)
    return images.permute(0, 3, 1, 2)
