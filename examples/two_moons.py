"""HCM on two moons: u is high along the boundary between the classes.

python examples/two_moons.py moons.png
"""

import sys

import torch
from matplotlib.figure import Figure
from sklearn.datasets import make_moons
from torch import nn

from rayx.hcm import HCMHead, HCMLoss


def fit(points, labels, steps=600):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), HCMHead(64, 2))
    optimizer, loss = torch.optim.Adam(model.parameters()), HCMLoss()
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(points), labels).backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


def moons():
    points, labels = make_moons(1000, noise=0.2, random_state=0)
    return torch.tensor(points).float(), torch.tensor(labels)


if __name__ == "__main__":
    points, labels = moons()
    across, up = torch.meshgrid(
        torch.linspace(-1.6, 2.6, 200), torch.linspace(-1.1, 1.6, 200), indexing="xy"
    )
    u = fit(points, labels)(torch.stack([across, up], 2).reshape(-1, 2)).u.view_as(across)
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    ax = figure.add_subplot()
    figure.colorbar(ax.contourf(across, up, u, 20, cmap="Greys"), label="u")
    ax.scatter(*points.T, c=[f"C{label}" for label in labels.tolist()], s=5)
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "moons.png")
