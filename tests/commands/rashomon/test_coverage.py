"""Where the coverage search starts, and how near to the bound it goes."""

from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rayx
from support import blobs

EPSILON = 0.05
DATA = {name: blobs(1500, seed=seed) for seed, name in enumerate(("train", "val", "test"))}
X, Y = map(torch.tensor, DATA["val"])


def build():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))


@pytest.fixture(scope="module")
def overconfident():
    """A fitted network, with its logits doubled."""
    torch.manual_seed(0)
    model, (x, y) = build(), map(torch.tensor, DATA["train"])
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    for weights in model.requires_grad_(False)[-1].parameters():
        weights *= 2
    return model.requires_grad_(True).eval()


@pytest.fixture(scope="module")
def search(overconfident, ray_session, tmp_path_factory):
    """From a search's options to the validation logits of the model, and of each aimed member."""

    @cache
    def logits(caution, temperature_scaling):
        out = tmp_path_factory.mktemp("coverage")
        options = {"caution": caution, "temperature_scaling": temperature_scaling}
        options |= {"epsilon": EPSILON, "budget": 20, "evaluators": 1, "cpus_per_evaluator": 1}
        run = rayx.open_run(rayx.rashomon(overconfident, DATA, out, **options).out)
        aimed = set(run.trials.dropna(subset="aim")["trial"])
        members = [member.load(build) for member in run.members if member.trial in aimed]
        assert len(members) >= 8
        with torch.no_grad():
            return overconfident(X), torch.stack([member(X) for member in members])

    return logits


@pytest.mark.parametrize("caution", [0, 0.5, 1000])
def test_members_stay_so_many_standard_errors_inside_the_bound(caution, search):
    """The error is that of the difference from fresh data of the same size, so √2 times that of the
    mean. The margin is at most half the room. A few steps find no such length in their four passes.
    """
    reference, members = search(caution, False)
    losses = F.cross_entropy(reference, Y, reduction="none")
    excess = torch.stack([F.cross_entropy(own, Y, reduction="none") for own in members]) - losses
    room = EPSILON * losses.mean()
    margins = (caution * excess.std(1) * (2 / len(Y)) ** 0.5).clamp(max=room / 2)
    used = ((excess.mean(1) + margins) / room).numpy()
    assert np.mean(used < 1.001) >= 0.8 and np.median(used) > 0.8


def test_temperature_scaling_shrinks_the_logits_and_leaves_room_for_more_changes(search):
    def scale_and_changes(reference, members):
        reference, members = (own - own.mean(-1, keepdim=True) for own in (reference, members))
        slopes = (members * reference).sum((1, 2)) / reference.square().sum()
        return slopes.median().item(), (members.argmax(2) != reference.argmax(1)).sum(1).median()

    scale, changes = scale_and_changes(*search(0, True))
    plain_scale, plain_changes = scale_and_changes(*search(0, False))
    assert plain_scale == pytest.approx(1, abs=0.15) and 0.4 < scale < 0.8
    assert changes > 1.5 * plain_changes
