"""A run notices that a model, or its own folder, is not what was recorded."""

import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import rayx
from rayx import InputError
from support import blob_splits

DATA = blob_splits()


def build(activation=nn.ReLU):
    return nn.Sequential(nn.Linear(6, 16), activation(), nn.Linear(16, 3))


EDITED = partial(build, nn.Tanh)


@pytest.fixture(scope="module")
def original(ray_session, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changed")
    weights = rayx.train(build, DATA, folder / "train", samples=False, epochs=20, lr=0.02).out
    options = {"budget": 40, "method": "diverse", "dim": 2, "samples": False, "evaluators": 1}
    rayx.rashomon(build, DATA, folder / "search", weights=weights, sigma=0.5, **options)
    return folder


@pytest.fixture
def runs(original, tmp_path):
    return shutil.copytree(original, tmp_path / "runs")


TAKING_IT_AGAIN = {
    "resume": lambda r, m: rayx.resume(r / "search", model=m, data=DATA, budget=46),
    "predict": lambda r, m: rayx.predict(r / "search", DATA["test"][0], r / "p.csv", model=m),
    "export": lambda r, m: rayx.export(r / "train", r / "m.pt2", model=m),
    "load": lambda r, m: rayx.open_run(r / "search").members[0].load(m),
    "uncertainty": lambda r, m: rayx.uncertainty(r / "train", DATA, model=m),
    "weights": lambda r, m: rayx.contest(m, DATA, r / "new", weights=r / "train", limit=1),
}


@pytest.mark.parametrize("command", TAKING_IT_AGAIN)
def test_an_edited_activation_is_noticed(command, runs):
    with pytest.raises(InputError, match="does not reproduce the outputs"):
        TAKING_IT_AGAIN[command](runs, EDITED)
    assert TAKING_IT_AGAIN[command](runs, build)


@pytest.mark.slow
def test_a_sweep_notices_it_too(ray_session, tmp_path):
    def sweep(activation, **options):
        def model():
            return build(activation)

        contenders = {"A": {"lr": 0.01}, "B": {"lr": 0.02}}
        spec = {"model": model, "data": DATA, "contenders": contenders, "train": {"epochs": 1}}
        spec |= {"metric": "val_loss", "mode": "min", "k": 1, "r": 2, "kappa": 1}
        return rayx.sweep(spec, tmp_path, resume_if_exists=True, **options)

    assert sweep(nn.ReLU).trials == sweep(nn.ReLU, check=True).trials == 4
    with pytest.raises(InputError, match="does not reproduce the outputs"):
        sweep(nn.Tanh, check=True)


@pytest.mark.parametrize("name", ["weights", "film", "heads/reference"])
def test_a_replaced_file_is_noticed(name, runs):
    file = runs / "search" / f"{name}.safetensors"
    save_file({key: value * 2 for key, value in load_file(file).items()}, runs / "other")
    shutil.move(runs / "other", file)
    with pytest.raises(InputError, match=rf"{name}\.safetensors has changed"):
        TAKING_IT_AGAIN["predict"](runs, build)


@pytest.mark.parametrize("place", [0, -1])
def test_a_lost_shard_is_noticed(place, runs):
    shutil.rmtree(sorted((runs / "search" / "shards").iterdir())[place])
    for command in (lambda r, _: rayx.analyze(r / "search"), *list(TAKING_IT_AGAIN.values())[:2]):
        with pytest.raises(InputError, match=r"lost a shard: it holds \d+ of its"):
            command(runs, build)


def test_the_best_member_has_the_number_that_member_takes(original):
    run, found = rayx.open_run(original / "search"), rayx.analyze(original / "search").ensemble
    losses = [member.val_loss for member in run.members]
    assert len(losses) < len(run.trials)
    assert found.best_member == found.selection[0] == losses.index(min(losses))


class Ending(nn.Sequential):
    def __init__(self, end):
        super().__init__(*build())
        self.end = end

    def forward(self, x):
        return self.end(self[2](hidden := self[1](self[0](x))), hidden)

    def __getitem__(self, at):
        return list(self.children())[at]


@pytest.mark.parametrize(
    "end",
    [
        lambda logits, _: logits.sigmoid(),
        lambda logits, _: torch.softmax(logits, 1),
        lambda logits, _: logits.exp() / logits.exp().sum(1, keepdim=True),
    ],
)
def test_probabilities_give_the_result_of_their_logits(end, original, tmp_path):
    save_file(load_file(original / "train" / "weights.safetensors"), tmp_path / "w.safetensors")
    options = {"weights": tmp_path / "w.safetensors", "limit": 4}
    plain = rayx.contest(build, DATA, tmp_path / "a", **options)
    found = rayx.contest(partial(Ending, end), DATA, tmp_path / "b", **options)
    assert "returns probabilities" in found.notices[0]
    first, second = (rayx.open_run(each.out) for each in (plain, found))
    assert second.reference.outputs() == pytest.approx(first.reference.outputs(), abs=1e-4)
    assert list(second.cases["flip_cost"]) == pytest.approx(
        list(first.cases["flip_cost"]), abs=0.01
    )
    predicted = rayx.predict(found.out, DATA, tmp_path / "p.csv", model=partial(Ending, end))
    assert predicted.accuracy > 0.7


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda logits, hidden: (hidden, logits), "element 2 has the 3 that the labels need"),
        (lambda logits, _: logits.half(), "half precision"),
        (lambda logits, _: logits.sigmoid() ** 2, "seems to return probabilities"),
    ],
)
def test_outputs_that_are_no_logits_are_named(end, message, original, tmp_path):
    save_file(load_file(original / "train" / "weights.safetensors"), tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=message):
        rayx.contest(partial(Ending, end), DATA, tmp_path / "a", weights=tmp_path / "w.safetensors")
