import argparse
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from networks import small_mlp
from rayx import InputError
from rayx.core.feedback import collect_notices
from rayx.models.builtin import MLP
from rayx.models.checkpoints import read_checkpoint
from rayx.models.weights import build_with_weights

SAVED = small_mlp()


class AttributeDict(dict):
    """Lightning keeps its hyperparameters in one of these."""


def prefixed(prefix, model=SAVED):
    return {prefix + key: value for key, value in model.state_dict().items()}


def load(path, build=small_mlp):
    return build_with_weights(build, 3, read_checkpoint(path))


@pytest.mark.parametrize(
    "content",
    [
        prefixed(""),
        prefixed("module."),
        (prefixed(""), {"losses": deque([1.0])}),
        {"model": prefixed("_orig_mod.module."), "epoch": 3, "best": np.float64(0.9)},
        {"ema": prefixed("", small_mlp()), "model": prefixed("")},
        {
            "state_dict": prefixed("net."),
            "hyper_parameters": AttributeDict(lr=0.1, root=Path("data")),
            "args": argparse.Namespace(lr=0.1),
        },
    ],
    ids=["plain", "DataParallel", "tuple", "compiled", "with an average", "Lightning"],
)
def test_checkpoints_as_people_save_them(tmp_path, content):
    torch.save(content, tmp_path / "w.ckpt")
    torch.testing.assert_close(load(tmp_path / "w.ckpt").state_dict(), SAVED.state_dict())


def test_ignored_keys_are_listed(tmp_path):
    save_file({**prefixed("model."), "criterion.weight": torch.ones(3)}, tmp_path / "w.bin")
    with collect_notices() as notices:
        load(tmp_path / "w.bin")
    assert "criterion.weight" in notices[0]


def test_the_state_of_training_is_passed_over_in_silence():
    optimizer = torch.optim.Adam(SAVED.parameters())
    state = {**optimizer.state_dict(), "state": {0: {"exp_avg": torch.ones(3)}}}
    with collect_notices() as notices:
        load({"model": SAVED.state_dict(), "optimizer": state, "opt_state": state})
    assert notices == []


def test_the_weights_of_a_deeper_network_are_refused():
    def network(depth):
        return torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in range(depth)))

    with pytest.raises(InputError, match=r"more layers than the model: net\.2\.weight"):
        load({"net": network(3).state_dict()}, lambda _: network(2))


@pytest.mark.parametrize("outputs", [1, 7, 128])
def test_the_class_count_is_detected(outputs):
    state = MLP((6,), outputs).state_dict()
    assert load(state, lambda n: MLP((6,), n)).head.out_features == outputs


def test_wrong_weights_are_named(tmp_path):
    with pytest.raises(InputError, match=r"6 of its 6 tensors are missing .*fc1.weight"):
        load(MLP((6,), 3).state_dict())
    with pytest.raises(InputError, match=r"fc1.weight is \(128, 9\) there and \(128, 6\)"):
        load(MLP((9,), 3).state_dict(), lambda n: MLP((6,), n))
    (tmp_path / "w.pt").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="cannot be read"):
        load(tmp_path / "w.pt")


def test_code_in_a_checkpoint_never_runs(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"model": prefixed(""), "extra": Touches()}, tmp_path / "w.pt")
    torch.testing.assert_close(load(tmp_path / "w.pt").state_dict(), SAVED.state_dict())
    assert not (tmp_path / "touched").exists()
    torch.save(SAVED, tmp_path / "whole.pt")
    with pytest.raises(InputError, match="state_dict"):
        load(tmp_path / "whole.pt")
