"""From stored samples to the tensors that a model takes."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from rayx.core.errors import InputError, plural
from rayx.data.sparse import SparseRows
from rayx.data.split import Inputs, Split, channels_first, count_of, map_inputs, parts_of
from rayx.data.spool import Rows

_LUMINANCE = (0.299, 0.587, 0.114)


def _read(part: Any) -> Any:
    return np.asarray(part) if isinstance(part, Rows | SparseRows) else part


def to_tensors(inputs: Inputs, device: torch.device | str = "cpu") -> Inputs:
    """Arrays as tensors, sharing memory on the CPU. They must not be written to."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return map_inputs(lambda part: torch.as_tensor(_read(part)).to(device), inputs)


@dataclass(frozen=True)
class Preprocess:
    """Scales uint8 images to [0, 1], then resizes, repeats grey channels and normalises.

    A table that rayx trains on is encoded; anything else passes unchanged. The result is always a
    copy, so a model that works in place cannot spoil the data.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    resize: tuple[int, int] | None = None
    colour: bool = False
    """Repeat a single channel three times, for backbones that were made for colour."""
    table: dict[str, list[Any]] | None = None
    """For each column of a table: its `centre`, `scale`, whether it has `gaps`, and its `levels` if
    it holds categories.
    """
    reorder: bool = False
    """Put the channels of float images first, for networks that are known to take them so."""
    grey: bool = False
    """Reduce three channels to their luminance."""
    tokens: bool = False
    """Each sample is the numbers of a text's tokens, and then −1s."""

    def order(self, inputs: Inputs) -> np.ndarray:
        """In which to run the samples. Texts of about one length share a batch, and its padding."""
        if not self.tokens:
            return np.arange(count_of(inputs))
        return np.argsort(np.asarray((inputs >= 0).sum(1)), kind="stable")

    def images_in(self, split: Split) -> list[np.ndarray]:
        """The first sample of each input that holds images."""
        parts = [_read(part[:1]) for part in parts_of(split.inputs)]
        parts = list(map(channels_first, parts)) if self.reorder else parts
        return [part for part in parts if part.ndim == 4]

    def __call__(self, inputs: Inputs) -> Inputs:
        return map_inputs(self._one, inputs)

    def _one(self, x: torch.Tensor | np.ndarray) -> torch.Tensor:
        tensor: torch.Tensor = x if isinstance(x, torch.Tensor) else to_tensors(x)
        if tensor.dtype == torch.uint8:
            tensor = tensor.float().div_(255) if tensor.ndim > 2 else tensor.float()
        else:
            tensor = tensor.clone()
        if self.table:
            return _encoded(tensor, self.table)
        if self.reorder and (moved := channels_first(tensor)) is not tensor:
            tensor = moved.clone(memory_format=torch.contiguous_format)
        if tensor.ndim != 4 or not tensor.is_floating_point():
            return tensor
        # An exported program must hold for every size, so it cannot ask which this is.
        if self.resize and (torch.compiler.is_exporting() or tensor.shape[2:] != (*self.resize,)):
            tensor = F.interpolate(tensor, self.resize, mode="bilinear", antialias=True)
        if self.grey and tensor.shape[1] == 3:
            tensor = (tensor * tensor.new_tensor(_LUMINANCE)[:, None, None]).sum(1, keepdim=True)
        if self.colour and tensor.shape[1] == 1:
            tensor = tensor.repeat(1, 3, 1, 1)
        if self.mean:
            tensor -= tensor.new_tensor(self.mean)[:, None, None]
        if self.std:
            tensor /= tensor.new_tensor(self.std)[:, None, None]
        return tensor

    def check(self, split: Split) -> None:
        images = self.images_in(split)
        if not images and (self.mean or self.std or self.resize):
            raise InputError(
                "--mean, --std and --resize apply to N × C × H × W images, but a sample has shape "
                f"{split.sample_shape}. Prepare other inputs in --data file.py:function."
            )
        for image in images:
            channels = 3 if self.colour and image.shape[1] == 1 else image.shape[1]
            channels = 1 if self.grey else channels
            for name, values in (("--mean", self.mean), ("--std", self.std)):
                if values and len(values) not in (1, channels):
                    raise InputError(
                        f"{name} has {len(values)} numbers, but the images have "
                        f"{plural(channels, 'channel')}. Give one number, or one for each channel."
                    )


def _encoded(rows: torch.Tensor, table: dict[str, list[Any]]) -> torch.Tensor:
    """Standardised numbers with 0 in their gaps, a mark for each gap, and one-hot categories."""
    centre, scale = rows.new_tensor(table["centre"]), rows.new_tensor(table["scale"])
    standard = ((rows - centre) / scale).nan_to_num(0)
    numbers = [at for at, levels in enumerate(table["levels"]) if not levels]
    gaps = [at for at in numbers if table["gaps"][at]]
    column = [at for at, levels in enumerate(table["levels"]) for _ in range(levels)]
    level = [level for levels in table["levels"] for level in range(levels)]
    one_hot = rows[:, column] == rows.new_tensor(level)
    return torch.cat([standard[:, numbers], rows[:, gaps].isnan(), one_hot], 1)
