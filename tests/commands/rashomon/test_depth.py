"""A search on the end of a model must give members of the whole model."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import rayx
from rayx.analysis.tasks import Classification
from rayx.data import Preprocess, read_data, spool
from rayx.film.modulation import Modulated, unprojected
from rayx.film.shortcut import Shortcuts
from rayx.film.sites import find_sites
from rayx.models.builtin import BUILTIN
from rayx.models.predictor import Predictor


def vit():
    timm = pytest.importorskip("timm")
    return timm.models.VisionTransformer(16, 4, num_classes=3, embed_dim=16, depth=2, num_heads=2)


class Flattening(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.last = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.Linear(4, 3)
        self.gain = nn.Parameter(torch.rand(4))

    def forward(self, x):
        h = self.b(self.a(x).relu_()).view(len(x) * 4, -1).mean(1).view(len(x), 4)
        return self.last(h * self.gain)


@pytest.mark.parametrize(
    ("build", "count", "size"),
    [
        (lambda: BUILTIN["resnet20"]((3, 16, 16), 3), 2, 64 * 4 * 4),
        (vit, 2, 16),
        (vit, 3, 17 * 16),
        (Flattening, 1, 4 * 14 * 14),
    ],
)
def test_a_tail_gives_what_the_whole_model_gives_under_film(build, count, size):
    torch.manual_seed(0)
    model, x = build().eval(), torch.randn(11, 3, 16, 16)
    sites = find_sites(model, x)[-count:]
    whole = Predictor(model, Preprocess(), Classification(("a", "b", "c")))
    shortcut = Shortcuts(whole, x.numpy()).before(sites)
    projection = unprojected(sites)
    film = projection.film(np.random.default_rng(0).normal(0, 0.5, projection.dim))
    features = torch.tensor(shortcut.features(x.numpy()))
    assert features[0].numel() == size
    ours = Modulated(shortcut.tail.model, sites).set(film)(features)
    torch.testing.assert_close(ours, Modulated(model, sites).set(film)(x), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(ours, model(x), atol=1e-3)


def test_a_model_that_branches_after_the_cut_is_caught():
    class Branching(Flattening):
        def forward(self, x):
            return super().forward(x) * (3 if x.max() > 50 else 1)

    model, x = Branching().eval(), torch.randn(6, 3, 16, 16)
    whole = Predictor(model, Preprocess(), Classification(("a", "b", "c")))
    shortcut = Shortcuts(whole, x.numpy()).before(find_sites(model, x)[-1:])
    with pytest.raises(rayx.InputError, match="--depth all"):
        shortcut.features(100 * x.numpy())


def test_a_transformer_encoder_with_a_padding_mask_has_sites():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.words, self.layers = nn.Embedding(9, 8), nn.TransformerEncoder(layer, 2)
            self.last = nn.Linear(8, 2)

        def forward(self, ids):
            return self.last(self.layers(self.words(ids), src_key_padding_mask=ids == 0)[:, 0])

    ids = np.random.default_rng(0).integers(1, 9, (40, 6))
    ids[::2, 4:] = 0
    names = [site["name"] for site in rayx.sites(Encoder(), (ids, np.arange(40) % 2)).sites]
    assert names == [f"layers.layers.{n}.linear{m}" for n in (0, 1) for m in (1, 2)]


@pytest.mark.slow
def test_a_search_by_the_clock_records_its_budget_and_goes_on(ray_session, trained, tmp_path):
    options = {"weights": trained, "depth": 1, "evaluators": 1}
    timed = rayx.rashomon("mlp", "digits", tmp_path / "timed", minutes=0.001, **options)
    count = len(rayx.open_run(timed.out).trials)
    assert rayx.open_run(timed.out).record.about.settings["budget"] == count < 100
    rayx.resume(timed.out, budget=2 * count, evaluators=1)
    plain = rayx.rashomon("mlp", "digits", tmp_path / "plain", budget=2 * count, **options)
    first, second = (rayx.open_run(each.out) for each in (timed, plain))
    np.testing.assert_array_equal(first.record.stack("z")[:], second.record.stack("z")[:])

    test = read_data("digits").splits["test"]
    rayx.predict(plain.out, "digits", tmp_path / "new.csv", member=len(second.members) - 1)
    member = second.members[-1]
    logits = member.load()(second.preprocess(test.inputs)).detach()
    np.testing.assert_allclose(logits.softmax(1), np.exp(member.log_probs()), atol=1e-4)
    assert list(pd.read_csv(tmp_path / "new.csv").prediction) == logits.argmax(1).tolist()


def test_a_dataset_in_a_temporary_file_gives_the_same_model(monkeypatch, tmp_path):
    digits = read_data("digits").splits["train"]

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return len(digits)

        def __getitem__(self, at):
            image = torch.tensor(digits.inputs[at]).float().view(8, 8, 1)
            return image / image.max() + 0.01 * torch.randn(8, 8, 1), digits.labels[at]

    held = rayx.train("cnn", Noisy(), tmp_path / "held", epochs=2)
    monkeypatch.setattr(spool, "MOST_BYTES", 2**12)
    assert isinstance(read_data(Noisy()).splits["train"].inputs, spool.Rows)
    spooled = rayx.train("cnn", Noisy(), tmp_path / "spooled", epochs=2)
    first, second = (rayx.open_run(each.out).record.about for each in (held, spooled))
    assert first.data == second.data and first.model.fingerprint == second.model.fingerprint
