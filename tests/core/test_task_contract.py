"""What every task must do. A new task needs a line in `CASES`, or the first test fails."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rayx
from rayx.analysis.bounds import BOUNDS, loss_bound
from rayx.analysis.tasks import TASKS, load_task
from rayx.core.task import TEMPERATURE
from rayx.settings import TrainSettings

COUNT = 60
RANDOM = np.random.default_rng(0)
CLASSES, AMOUNTS, LABELS = (
    np.arange(COUNT) % 4,
    RANDOM.normal([500, 0], [30, 0.1], (COUNT, 2)),
    RANDOM.integers(2, size=(COUNT, 3)),
)
CASES = {
    "classes": ("classification", CLASSES, {}),
    "two weighted classes": (
        "classification",
        CLASSES // 3,
        {"threshold": 0.3, "class_weight": "balanced"},
    ),
    "gaussians": ("regression", AMOUNTS, {}),
    "squared errors": ("regression", AMOUNTS, {"head": "squared"}),
    "a cut-off": ("regression", AMOUNTS[:, :1], {"head": "squared", "threshold": 510}),
    "labels": ("multilabel", LABELS, {}),
    "weighted labels": ("multilabel", LABELS, {"threshold": 0.7, "class_weight": "balanced"}),
}
every_task = pytest.mark.parametrize("case", CASES)
SEEDS = st.integers(0, 10**6)


def raws(task, seed, models=1):
    """Outputs of the size that a trained model has."""
    noise = torch.randn(models, COUNT, task.width, generator=torch.Generator().manual_seed(seed))
    shift, factor = map(torch.tensor, task.output_scale() or ([0.0], [2.0]))
    return (shift + factor * noise).double()


def made(case):
    name, values, options = CASES[case]
    kind, settings = TASKS[name], TrainSettings.parse(**options)
    task = kind(() if kind.has_classes else kind.numbered(values.shape[1]))
    targets = task.targets(values, "train")
    task = task.for_training({"train": targets}, settings.head)
    task = task.for_model(raws(task, 0)[0], {"train": targets}, settings)
    return task.calibrated(lambda: task.outputs(raws(task, 0)[0]), targets), targets


def test_every_task_is_among_the_cases():
    assert {name for name, _, _ in CASES.values()} == TASKS.keys()
    assert all(kind.name == name for name, kind in TASKS.items())


@every_task
def test_it_comes_back_from_json_as_it_was(case):
    task, targets = made(case)
    again, outputs = load_task(json.loads(json.dumps(task.saved()))), task.outputs(raws(task, 1)[0])
    assert json.dumps(again.saved()) == json.dumps(task.saved())
    assert again.judge(outputs, targets, "val") == task.judge(outputs, targets, "val")


@every_task
def test_shapes_and_words(case):
    task, targets = made(case)
    outputs = np.stack([task.outputs(raw) for raw in raws(task, 1, 3)])
    task.check_outputs(outputs)
    decisions, weights = task.decide(outputs), np.full(3, 1 / 3)
    assert outputs.ndim == 2 + task.axes and task.losses(outputs[0], targets).shape == (COUNT,)
    for each in (decisions, task.followed(outputs, targets), task.log_likelihood(outputs, targets)):
        assert each.shape == (3, *targets.shape)
    assert task.changed(decisions, decisions[0]).shape == (3, COUNT)
    scores = task.uncertainties(outputs, task.combine(outputs, 1, weights), weights)
    assert {task.plain_score, "disagreement"} <= scores.keys()
    for column in (*scores.values(), *task.columns(outputs[0]).values(), task.text(targets)):
        assert column.shape == (COUNT,)
    metrics = task.metrics(outputs[0], targets)
    assert metrics[task.headline] <= 1 and any(map(str.isdigit, task.verdict(metrics)))
    for part in task.parts(decisions, targets):
        assert not part.changed[0].any() and part.changed[1].any() and part.score.shape == (3,)


@every_task
@given(SEEDS)
def test_a_model_differs_from_others_and_not_from_itself(case, seed):
    task, targets = made(case)
    one, other = map(task.outputs, raws(task, seed, 2))
    assert task.difference(one, one, targets) == (0, 0)
    assert all(0 < share <= 1 for share in task.difference(one, other, targets))


@every_task
@given(SEEDS)
def test_the_best_option_changes_just_when_the_decision_does(case, seed):
    task, _ = made(case)
    reference, raw = raws(task, seed, 2)
    before, after = (task.options(each, reference) for each in (reference, raw))
    changed = task.changed(*(task.decide(task.outputs(each)) for each in (raw, reference)))
    assert (before.argmax(1) != after.argmax(1)).tolist() == changed.tolist()
    assert before.isfinite().sum(1).unique().tolist() == [1 + task.rivals]


@every_task
@given(SEEDS)
def test_the_comparison_on_tensors_equals_the_plain_one(case, seed):
    task, targets = made(case)
    reference, raw = raws(task, seed, 2)
    found, outputs = task.comparison(reference.T, targets)(raw.T), task.outputs(raw)
    assert (found.loss, found.tvd, found.disagreement) == pytest.approx(
        (task.loss(outputs, targets), *task.difference(outputs, task.outputs(reference), targets))
    )


@every_task
def test_training_lowers_the_loss_that_is_reported(case):
    task, targets = made(case)
    start, step = raws(task, 1)[0], torch.zeros(COUNT, task.width, requires_grad=True)
    factor = torch.tensor((task.output_scale() or (0, [1.0]))[1])
    optimizer = torch.optim.Adam([step], 0.05)
    for _ in range(100):
        optimizer.zero_grad()
        task.training_loss(start + factor * step, torch.tensor(targets)).backward()
        optimizer.step()
    before, after = task.outputs(start), task.outputs(start + factor * step.detach())
    assert task.loss(after, targets) < task.loss(before, targets) - 0.3
    assert task.at_chance(lambda count: before[:count], targets)
    assert not task.at_chance(lambda count: after[:count], targets)


@pytest.mark.parametrize("case", [case for case in CASES if "weighted" not in case])
def test_probes_have_the_covariance_of_the_losss_curvature(case):
    """Against second differences of the loss, averaged over targets that the model itself draws."""
    task, _ = made(case)
    raw, count = raws(task, 1)[0, :1], 20_000
    probes = task.probe(raw.expand(task.width, -1), torch.eye(task.width).double())
    at = raw if task.output_scale() else raw / TEMPERATURE
    own, random = task.outputs(at)[0], np.random.default_rng(0)
    if task.array == "gaussians":
        targets = random.normal(own[:, 0], own[:, 1], (count, len(own)))
    else:
        targets = (random.random((count, *own.shape[:-1], 1)) > np.exp(own).cumsum(-1)).sum(-1)
    for direction in torch.eye(task.width).double() * 1e-3:
        low, middle, high = (
            task.loss(task.outputs((at + side * direction).expand(count, -1)), targets)
            for side in (-1, 0, 1)
        )
        assert (probes @ direction).square().sum() == pytest.approx(
            low - 2 * middle + high, rel=0.05
        )


@every_task
@given(SEEDS, st.sampled_from([0, 0.3, 0.8, 1]))
def test_a_mean_of_order_0_to_1_is_as_good_as_the_average_member(case, seed, r):
    task, targets = made(case)
    outputs = np.stack([task.outputs(raw) for raw in raws(task, seed, 4)])
    _, (likelihood,) = task.combined(outputs, [r], np.full(4, 0.25), targets)
    assert (likelihood >= task.log_likelihood(outputs, targets).mean(0) - 1e-4).all()


@every_task
@pytest.mark.parametrize("r", [-np.inf, -1, 0, 0.5, 1, 3])
def test_a_deployed_ensemble_is_the_mean_that_was_analyzed(case, r):
    task, _ = made(case)
    members, weights = raws(task, 2, 3), np.full(3, 1 / 3)
    outputs = np.stack([task.outputs(raw) for raw in members])
    returned = load_task(task.saved() | ({"gaussian": True} if task.array == "gaussians" else {}))
    deployed = returned.outputs(task.combine_raw(members, r))
    assert deployed == pytest.approx(task.combine(outputs, r, weights), rel=1e-3, abs=1e-4)
    assert task.combine(outputs[[0, 0, 0]], r, weights) == pytest.approx(
        outputs[0], rel=1e-4, abs=1e-5
    )


@every_task
def test_tallies_add_up_and_the_best_member_is_found(case):
    task, targets = made(case)
    outputs = np.stack([task.outputs(raw) for raw in raws(task, 3, 3)])
    likelihood = task.log_likelihood(outputs, targets)
    first, rest = (
        task.tally(outputs[:, part], likelihood[:, part], targets[part])
        for part in (slice(17), slice(17, None))
    )
    nll = -likelihood.reshape(3, -1).mean(1)
    assert (first + rest).measures()["nll"] == pytest.approx(nll)
    found = rayx.analyze_ensemble((outputs, targets), (outputs, targets), task=task)
    assert found.best_member == nll.argmin()
    assert found.test["ensemble"]["nll"] <= found.test["mixture"]["nll"] + 1e-5 < nll.mean()


@every_task
@pytest.mark.parametrize("name", BOUNDS)
def test_a_bound_is_used_up_at_its_limit(case, name):
    task, targets = made(case)
    reference, other = map(task.outputs, raws(task, 4, 2))
    if BOUNDS[name].obstacle(task):
        with pytest.raises(rayx.InputError, match=f"cannot bound {name}"):
            BOUNDS[name](task, 0.1)
        return
    bound = BOUNDS[name](task, 0.1)
    own, theirs = bound.measure(reference, targets), bound.measure(other, targets)
    if f"_{name}" in (judged := task.judge(reference, targets, "")):
        assert own == pytest.approx(judged[f"_{name}"])
    assert bound.used(reference, reference, targets) == (0, 0)
    assert bound.share(bound.limit(own), own) == pytest.approx(1)
    assert bound.used(other, reference, targets).value == pytest.approx(bound.share(theirs, own))
    assert loss_bound(task, 0.1, "absolute").limit(2) == 2.1
