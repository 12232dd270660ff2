"""The built-in networks. Each takes the shape of one sample and the number of classes."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

Shape = tuple[int, ...]


class MLP(nn.Module):
    """Three hidden layers of 128, as in the DIVERSE paper."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(math.prod(shape), 128)
        self.fc2 = nn.Linear(128, 128)
        self.fc3 = nn.Linear(128, 128)
        self.head = nn.Linear(128, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.reshape(x.shape[0], -1).to(self.fc1.weight.dtype)
        for layer in (self.fc1, self.fc2, self.fc3):
            x = F.relu(layer(x))
        return self.head(x)


class Linear(nn.Module):
    """Logistic regression, or for a regression least squares."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(math.prod(shape), classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(x.reshape(x.shape[0], -1).to(self.head.weight.dtype))


class CNN(nn.Module):
    """Two convolutions and a hidden dense layer: quick enough for a laptop."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(32)
        sides = [math.ceil(side / 4) for side in shape[1:]]
        grid = (min(sides[0], 8), min(sides[1], 8))
        self.pool = nn.Identity() if max(sides) <= 8 else nn.AdaptiveAvgPool2d(grid)
        self.fc = nn.Linear(32 * math.prod(grid), 64)
        self.head = nn.Linear(64, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 2, ceil_mode=True)
        x = F.max_pool2d(F.relu(self.bn2(self.conv2(x))), 2, ceil_mode=True)
        return self.head(F.relu(self.fc(self.pool(x).flatten(1))))


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.padding = (after - before) // 2
        self.conv1 = nn.Conv2d(before, after, 3, 2 if self.padding else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.padding:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return F.relu(branch + x)


class ResNet20(nn.Module):
    """He et al.'s CIFAR ResNet, with shortcuts that subsample and pad and have no weights."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(before, after), _Block(after, after), _Block(after, after))
            for before, after in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(x.mean((2, 3)))


class VGG16(nn.Module):
    """VGG-16 with batch norm and one dense layer, as it is used on CIFAR."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        before = shape[0]
        for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
            for _ in range(depth):
                self.features.extend(
                    [nn.Conv2d(before, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
                )
                before = width
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))
        self.classifier = nn.Linear(512, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


def resnet50(shape: Shape, classes: int) -> nn.Module:
    """torchvision's ResNet-50, untrained. It takes colour images."""
    from torchvision import models

    return models.resnet50(num_classes=classes)


BUILTIN: dict[str, Callable[[Shape, int], nn.Module]] = {
    "linear": Linear,
    "mlp": MLP,
    "cnn": CNN,
    "resnet20": ResNet20,
    "vgg16": VGG16,
    "resnet50": resnet50,
}
