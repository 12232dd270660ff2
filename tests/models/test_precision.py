"""torch's precision flags, inside rayx's full-precision block and after it."""

from contextlib import suppress

import pytest
import torch
from torch import backends

from rayx.models.inference import true_fp32

OPERATIONS = [
    *(backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn),
    *(backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn),
]
CHOICES = {
    "nothing": lambda: None,
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "old cuBLAS": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "old cuDNN": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "new for all": lambda: setattr(backends, "fp32_precision", "tf32"),
    "new for cuDNN": lambda: setattr(backends.cudnn, "fp32_precision", "ieee"),
    "new for conv": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "new for the CPU": lambda: setattr(backends.mkldnn.matmul, "fp32_precision", "bf16"),
}


def flags():
    """An older flag is left out where torch refuses to read it."""
    found = {at: each.fp32_precision for at, each in enumerate(OPERATIONS)}
    found |= {"all": backends.fp32_precision, "cuda": backends.cudnn.fp32_precision}
    with suppress(RuntimeError):
        found["matmul"] = torch.get_float32_matmul_precision()
    for name, owner in (("cublas", backends.cuda.matmul), ("cudnn", backends.cudnn)):
        with suppress(RuntimeError):
            found[name] = owner.allow_tf32
    return found | {"kernels": (backends.cudnn.deterministic, backends.cudnn.benchmark)}


@pytest.fixture(autouse=True)
def defaults_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in (backends, backends.cudnn, *OPERATIONS):
        each.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("choice", CHOICES)
def test_a_model_may_use_either_kind_of_flag_and_all_are_put_back(choice):
    CHOICES[choice]()
    before, a = flags(), torch.randn(128, 128, generator=torch.Generator().manual_seed(0))
    with true_fp32():
        with backends.cudnn.flags(enabled=False):
            assert (a @ a - a.double() @ a.double()).abs().max() < 1e-4
        inside = flags()
        assert {each.fp32_precision for each in OPERATIONS} == {"ieee"}
        assert (inside["matmul"], inside["cublas"], inside["cudnn"]) == ("highest", False, False)
        for change in CHOICES.values():
            change()
    assert flags() == before


def test_a_flag_that_followed_the_general_one_still_does():
    backends.fp32_precision = "tf32"
    with pytest.raises(KeyError), true_fp32():
        raise KeyError
    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == backends.mkldnn.conv.fp32_precision == "ieee"
