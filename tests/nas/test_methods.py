import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
from ray.tune.search import Searcher
from scipy.stats import kendalltau

import rayx
from rayx.analysis.tasks import Classification
from rayx.nas import AccuracySurrogate, Darts
from rayx.nas.assessment import assess
from rayx.nas.features import encode
from rayx.nas.methods import METHODS
from rayx.nas.search import Trained
from rayx.nas.selection import by_predictions, greedy
from rayx.nas.surrogates import similarity, triplet_loss
from rayx.nas.training import Training
from rayx.searchers import EnsembleSearcher
from simulation import LABELS, SPACE, outputs, simulate

SMALL = {"budget": 13, "ensemble_size": 3, "candidates": 100}


@pytest.mark.parametrize("final", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_spends_the_budget_and_trains_nothing_twice(method, final):
    finding, done = simulate(method=method, final=final, **SMALL)
    assert len(done) == (3 if method == "random" else 13)
    assert len(
        {(SPACE.graph(t.training.cell).key, t.training.repeat, t.training.final) for t in done}
    ) == len(done)
    members = [done[number].training for number in finding.members]
    assert len(set(members)) == 3
    assert all(member.final and SPACE.graph(member.cell).connected for member in members)
    if method == "deep-ensemble":
        best = max(done[: 10 if final else 11], key=lambda t: np.log(t.true_probs).mean())
        assert {member.cell for member in members} == {best.training.cell}


def test_the_papers_selection_takes_untrained_cells():
    finding, done = simulate(selection="predicted", **SMALL)
    assert finding.members == [10, 11, 12]
    assert len({trained.training.cell for trained in done}) == 13


@pytest.mark.parametrize("method", ["surrogate", "nes-re", "nes-rs"])
def test_a_pool_limits_the_candidates(method):
    pool = [trained.training.cell for trained in simulate(method="nes-rs", budget=40, seed=5)[1]]
    assert {t.training.cell for t in simulate(pool, method=method, **SMALL)[1]} <= set(pool)


def test_surrogates_find_better_cells_than_chance_and_know_it():
    finding, done = simulate(budget=48, candidates=500, assessed=True)
    accuracies = [trained.accuracy for trained in done]
    assert np.mean(accuracies[15:44]) > np.mean(accuracies[:15]) + 0.1
    assert finding.surrogates["kendall_tau"] > 0.5
    assert finding.surrogates["spearman"] < -0.5
    assert (
        finding.surrogates["accuracy_beats_chance"] and finding.surrogates["diversity_beats_chance"]
    )


def test_poor_proxies_are_stopped_and_never_become_members():
    finding, done = simulate(early=True, final=False, **SMALL | {"budget": 39})
    stopped = [own for own in done if own.stopped]
    assert stopped and not {own.number for own in stopped} & set(finding.members)
    assert all(own.accuracy < 1 - own.training.bar for own in stopped)


def test_the_first_cells_are_those_that_score_best_untrained():
    def convolutions(cell):
        return np.array([SPACE.graph(cell).operations.count("nor_conv_3x3")])

    first = [
        simulate(scores=own, method="accuracy-only", **SMALL)[1][:4] for own in (convolutions, None)
    ]
    guided, blind = (np.mean([convolutions(t.training.cell) for t in own]) for own in first)
    assert guided > blind


def test_surrogates_of_pure_noise_are_called_chance():
    random = np.random.default_rng(0)
    results = [
        Trained.of(n, Training(SPACE.sample(random)), random.normal(size=(600, 4)), LABELS)
        for n in range(21)
    ]
    quality = assess(SPACE, results, 0)
    assert not quality["accuracy_beats_chance"] and not quality["diversity_beats_chance"]


def test_the_accuracy_surrogate_beats_the_published_figure(outside_data):
    table = pd.read_csv(outside_data / "nas" / "nb201_cifar10.csv").sample(1156, random_state=0)
    graphs = [SPACE.graph(cell) for cell in table["arch"]]
    accuracy = table["cifar10_val"].to_numpy()
    predicted = AccuracySurrogate(graphs[:156], accuracy[:156]).predict(graphs[156:])
    assert kendalltau(predicted, accuracy[156:]).statistic > 0.76


def test_similarity_of_outside_models(outside_data):
    predicted = np.load(outside_data / "nas" / "darts_cifar100_predictions.npz")["predictions"]
    assert np.allclose(similarity(predicted)[:9], (predicted[:9, None] == predicted).mean(2))


def test_path_features_match_an_enumeration_of_paths():
    graph = Darts().graph(Darts().sample(np.random.default_rng(1)))
    names = sorted(set(graph.operations))

    def paths(node):
        sources = [start for start, end in graph.edges if end == node]
        return [[*path, node] for source in sources for path in paths(source)] or [[node]]

    features = encode([graph], names).nodes[0].expm1()
    kinds = len(names) + 1
    for node in range(len(graph.operations)):
        met = np.array(
            [
                [*([graph.operations[n] for n in p].count(name) for name in names), len(p)]
                for p in paths(node)
            ]
        )
        expected = [len(met), *met.min(0), *met.mean(0), *met.max(0)]
        assert np.allclose(features[node, kinds + 2 : 4 * kinds + 3], expected, atol=1e-4)


def test_the_triplet_loss_is_the_formula():
    torch.manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(6, 3))
    positive, negative = torch.rand(2, 6, 6) < 0.4
    terms = [
        max(0, (points[a] - points[p]).square().sum() - (points[a] - points[n]).square().sum() + 1)
        for a, p, n in itertools.product(range(6), repeat=3)
        if positive[a, p] and negative[a, n]
    ]
    assert float(triplet_loss(points, positive, negative)) == pytest.approx(
        np.mean(terms), rel=1e-5
    )


def test_selections_on_known_cases():
    accuracy, line = np.array([0.7, 0.9, 0.8, 0.6]), np.array([[0.0], [1], [1.2], [5]])
    assert greedy(accuracy, line, 3, gamma=0) == [1, 2, 0]
    assert greedy(accuracy, line, 3, gamma=1) == [1, 3, 0]
    true_probs = np.array([[0.9, 0.3], [0.85, 0.3], [0.2, 0.9]])
    assert by_predictions(true_probs, 3) == [0, 2, 1]
    assert by_predictions(true_probs, 3, replace=True) == [0, 2, 0]


@pytest.mark.parametrize("r", [-np.inf, -3, -1e-12, 0, 0.5, 1, 40, np.inf])
def test_the_torch_mean_is_the_numpy_mean(r):
    log_probs = (
        torch.randn(4, 30, 5, generator=torch.Generator().manual_seed(0)).mul(8).log_softmax(2)
    )
    assert np.allclose(
        Classification().combine_raw(log_probs, r), rayx.generalized_mean(log_probs, r), atol=1e-4
    )


def drive(searcher, trained, at_once, stop_after=None):
    """Finish the latest trial first, as an uneven cluster might."""
    running, ids = {}, (f"{stop_after}-{n}" for n in itertools.count())
    while len(trained) != stop_after:
        trial = next(ids)
        config = searcher.suggest(trial) if len(running) < at_once else None
        if config == Searcher.FINISHED:
            return searcher.finding
        if config:
            running[trial] = config
            continue
        trial, config = running.popitem()
        assert config["number"] not in trained
        trained[config["number"]] = Training(config["cell"], config["repeat"], config["final"])
        searcher.on_trial_complete(trial, {"done": True})


@pytest.fixture(scope="module")
def simulated():
    return simulate(**SMALL)


@pytest.mark.parametrize(("at_once", "stop_after"), [(1, 5), (4, 7), (16, 11)])
def test_the_searcher_gives_one_result_on_any_cluster_and_across_a_restore(
    at_once, stop_after, simulated, tmp_path
):
    expected, done = simulated
    trained = {}
    first = EnsembleSearcher(SPACE, LABELS, lambda n: outputs(trained[n]), **SMALL)
    drive(first, trained, at_once, stop_after)
    first.save(tmp_path / "state")
    assert len(json.loads((tmp_path / "state").read_text())["finished"]) == stop_after
    second = EnsembleSearcher(SPACE, LABELS, lambda n: outputs(trained[n]))
    second.restore(tmp_path / "state")
    assert drive(second, trained, at_once).members == expected.members
    assert [trained[n] for n in range(13)] == [each.training for each in done]
