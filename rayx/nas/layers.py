"""The operations that cells are made of."""

import torch
import torch.nn.functional as F
from torch import nn

from rayx.core.errors import InputError


def stem(shape: tuple[int, ...], width: int, stride: int) -> nn.Module:
    if len(shape) != 3 or shape[2] <= 4 < shape[0]:
        raise InputError(
            f"Cell networks take images of shape (channels, height, width), but a sample has shape "
            f"{tuple(shape)}. Reshape the data, or give --space mlp."
        )
    return nn.Sequential(
        nn.Conv2d(shape[0], width, 2 * stride + 1, stride, stride, bias=False),
        nn.BatchNorm2d(width),
    )


def relu_conv_bn(before: int, after: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(nn.ReLU(), convolution, nn.BatchNorm2d(after))


def depthwise(channels: int, kernel: int, stride: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, channels, kernel, stride, padding, dilation, channels, bias=False),
        nn.Conv2d(channels, channels, 1, bias=False),
        nn.BatchNorm2d(channels),
    )


def average_pool(stride: int = 1) -> nn.Module:
    return nn.AvgPool2d(3, stride, 1, count_include_pad=False)


class FactorizedReduce(nn.Module):
    """Halves the sides with two 1 × 1 convolutions, on the even and on the odd pixels."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.even = nn.Conv2d(before, after - after // 2, 1, bias=False)
        self.odd = nn.Conv2d(before, max(1, after // 2), 1, bias=False)
        self.bn = nn.BatchNorm2d(after)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.relu(x)
        shifted = F.pad(x, (0, 1, 0, 1))[:, :, 1::2, 1::2]
        return self.bn(torch.cat([self.even(x[:, :, ::2, ::2]), self.odd(shifted)], 1))
