"""What matters on a GPU, as far as a CPU can show it."""

import numpy as np
import pytest
import torch
from torch import nn

import rayx
from rayx import InputError
from rayx.core import device
from rayx.core.feedback import collect_notices
from rayx.data import Preprocess, read_data
from rayx.film import find_sites
from rayx.film.gradients import Gradients
from rayx.film.modulation import unprojected
from rayx.models import checks
from rayx.models.inference import default_device
from rayx.models.predictor import Predictor
from rayx.settings import PoolSettings
from rayx.trainables.resources import Allocation, Machine, allocate
from support import blob_splits

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
TRAIN = read_data(blob_splits()).splits["train"]


@no_gpu
@pytest.mark.parametrize("job", [rayx.train, rayx.rashomon, rayx.contest])
def test_a_gpu_that_is_not_there_is_refused(job, tmp_path):
    with pytest.raises(InputError, match=r"can use no GPU|and 0 GPUs"):
        job("mlp", blob_splits(), tmp_path / "a", device="cuda", epochs=1)
    with pytest.raises(InputError, match="--device 'gpu': should be cpu, cuda or cuda:N"):
        job("mlp", blob_splits(), tmp_path / "a", device="gpu")


def test_the_device_decides_what_evaluators_get():
    nodes = [Machine(4, 1)]
    assert allocate(PoolSettings(device="cpu"), nodes, 9) == Allocation(4, 1, 0)
    assert allocate(PoolSettings(device="cuda"), nodes, 9) == Allocation(1, 4, 1)
    with pytest.raises(InputError, match="or say --device cpu"):
        allocate(PoolSettings(device="cuda"), [Machine(4, 0)], 9)
    with pytest.raises(InputError, match="contradicts"):
        PoolSettings.parse(device=torch.device("cpu"), gpus_per_evaluator=0.5)


@no_gpu
def test_an_unusable_gpu_gets_a_notice(monkeypatch, tmp_path):
    monkeypatch.setattr(device, "_DRIVER", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device.note_unusable_gpu.cache_clear()
    with collect_notices() as notices:
        assert default_device().type == default_device().type == "cpu"
    assert len(notices) == 1 and "torch can use no GPU" in notices[0]


class Offset(nn.Linear):
    def forward(self, x):
        return torch.cat([super().forward(x), torch.zeros(len(x), 1)], 1)


def test_a_model_that_runs_only_on_the_cpu_is_named(monkeypatch):
    monkeypatch.setattr(checks, "default_device", lambda: torch.device("meta"))
    checks.check_on_device(nn.Linear(6, 3), TRAIN, Preprocess())
    with pytest.raises(InputError, match=r"runs on cpu, but not on meta.*device=x\.device"):
        checks.check_on_device(Offset(6, 2), TRAIN, Preprocess())


class Fussy(nn.GRU):
    """As cuDNN is. It can also be short of memory, or broken."""

    most, fault = 1000, None

    def forward(self, x):
        if torch.is_grad_enabled() and x.requires_grad:
            if not self.training:
                raise RuntimeError("cudnn RNN backward can only be called in training mode")
            if self.fault:
                raise RuntimeError(self.fault)
            if x.shape[1] > self.most:
                raise torch.OutOfMemoryError
        return super().forward(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(6, 8), nn.Linear(8, 3)
        self.rnn = Fussy(8, 8, num_layers=2, dropout=0.5)

    def forward(self, x):
        return self.head(self.rnn(self.first(x).relu()[None])[0][0])


def gradient_of(model):
    projection = unprojected(find_sites(model, torch.rand(2, 6)))
    predictor = Predictor(model, Preprocess(), read_data(blob_splits()).task)
    gradients = Gradients(predictor, projection, TRAIN, torch.device("cpu"))
    return gradients(np.arange(50), lambda raw, _: raw[:, 0], torch.zeros(projection.dim))


def test_gradients_pass_an_rnn_also_when_memory_is_short_and_a_fault_is_raised():
    model = Recurrent().eval()
    whole = gradient_of(model)
    assert whole.abs().sum() > 0 and not model.rnn.training
    model.rnn.most = 5
    assert torch.allclose(gradient_of(model), whole, atol=1e-5)
    model.rnn.fault = "CUDA error: an illegal memory access was encountered"
    with pytest.raises(RuntimeError, match="illegal memory"):
        gradient_of(model)


class Failing(nn.Linear):
    def forward(self, x):
        if self.training:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        return super().forward(x)


@pytest.mark.slow
def test_a_device_fault_is_not_laid_at_an_architectures_door(ray_session, tmp_path):
    class Space(rayx.nas.MLPs):
        def build(self, cell, shape, outputs, size):
            return Failing(6, outputs)

    with pytest.raises(InputError, match=r"The GPU kept failing.*ECC"):
        rayx.nes(blob_splits(), tmp_path, space=Space(), budget=4, ensemble_size=2, evaluators=1)
    assert not list(tmp_path.glob("shards/*"))
