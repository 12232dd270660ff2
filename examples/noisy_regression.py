"""HCM on a curve whose noise varies along x: σ̂ against the true noise, and beyond the data.

python examples/noisy_regression.py regression.png
"""

import sys

import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from torch import nn

from rayx.hcm import Arc, Doubled, HCMHead, HCMLoss


def noise(x):
    return 0.3 + 0.2 * torch.sin(1.3 * x + 1)


def fit(embedding, shift=0, seed=0, steps=1500):
    """`embedding` makes the head's targets from the training values."""
    torch.manual_seed(seed)
    x = torch.rand(4000) * 6 - 3
    y = torch.sin(1.5 * x) + noise(x) * torch.randn(len(x)) + shift
    model = nn.Sequential(
        nn.Linear(1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), HCMHead(64, embedding(y))
    )
    optimizer, loss = torch.optim.Adam(model.parameters()), HCMLoss()
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, steps)
    for _ in range(steps):
        rows = torch.randint(len(x), (512,))
        optimizer.zero_grad()
        loss(model(x[rows, None]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False), x, y


def correlation(model):
    x = torch.linspace(-3, 3, 500)
    return spearmanr(model(x[:, None]).sigma, noise(x)).statistic


if __name__ == "__main__":
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    grid = torch.linspace(-4, 4, 400)
    right.plot(grid, noise(grid), "k--", label="true noise")
    for name, embedding in (("Arc", Arc), ("Doubled", lambda _: Doubled())):
        for shift in (0, 10):
            model, x, y = fit(embedding, shift)
            print(f"{name}, targets shifted by {shift}: Spearman {correlation(model):.2f}")
        output = model(grid[:, None])
        right.plot(grid, output.sigma, label=f"σ̂, {name}")
        if name == "Arc":
            left.plot(x, y, ".", color="0.7", markersize=2)
            left.plot(grid, output.prediction, label="prediction")
            band = (output.prediction + sign * 2 * output.sigma for sign in (-1, 1))
            left.fill_between(grid, *band, alpha=0.3, zorder=2, label="± 2σ̂")
    for ax, label, limits in ((left, "y", (7, 13)), (right, "standard deviation", (0, 1.2))):
        ax.axvspan(-3, 3, color="0.96", zorder=0)
        ax.set(xlabel="x (shaded: the training range)", ylabel=label, ylim=limits)
        ax.legend(loc="upper center", ncols=3, fontsize=8)
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "regression.png")
