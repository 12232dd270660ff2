"""The methods of ensemble search. Each returns members: cells to train, or finished trainings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from rayx.nas.assessment import assess
from rayx.nas.search import Search, Steps, Trained
from rayx.nas.selection import greedy
from rayx.nas.surrogates import AccuracySurrogate, DiversitySurrogate, evidence

Members = Sequence[str | Trained]

_RANDOM_SHARE = 1 / 3
_ROUNDS = 3
_BEST_SHARE = 0.1
_DRAWN_FOR_EACH = 2
"""Zero-cost scores weed out poor cells, but hardly tell the good ones apart."""
_WORTH_OF_ZERO_COST = 40
"""They count as much as a surrogate that has seen this many cells."""
_UNSTOPPED, _GOING_ON = 4, 0.5
"""The first proxies all run to their end. After them, those among this share of the best do. An
early loss ranks cells only loosely, so a smaller share throws away more than it saves.
"""


@dataclass(frozen=True)
class Finding:
    members: list[int]
    """The numbers of their trainings."""
    surrogates: dict[str, Any] | None
    """How they do on held-out cells, for the methods that have them."""


def run_method(
    search: Search, *, assessed: bool = True, earlier: Sequence[int] = ()
) -> Steps[Finding]:
    """`earlier` are the budgets that the search had before it was extended. Each extension is a
    further search, which knows the proxies so far and ends with members of its own.
    """
    settings = search.settings
    for total in (*earlier, settings.budget):
        search.settings = settings.model_copy(update={"budget": total - len(search.asked)})
        finding = yield from _stage(search, assessed and total == settings.budget)
    return finding


def _stage(search: Search, assessed: bool) -> Steps[Finding]:
    method = METHODS[search.settings.method]
    members = yield from method(search)
    pool = search.proxies
    cells = [member for member in members if isinstance(member, str)]
    new = yield from search.train(cells, ahead=len(cells), final=True)
    assessed = assessed and method is _guided
    quality = assess(search.space, pool, search.settings.seed) if assessed else None
    yield from search.train([])
    return Finding([*(m.number for m in members if isinstance(m, Trained)), *new], quality)


def _selected(search: Search) -> Members:
    """Forward selection. A cell that it picks twice is trained in full under two seeds."""
    if not search.settings.final:
        return search.best_together(search.sound)
    return [t.training.cell for t in search.best_together(search.sound, replace=True)]


def _search_budget(search: Search) -> int:
    """The trainings that a baseline may spend before it selects among them."""
    settings = search.settings
    return settings.budget - settings.ensemble_size * settings.final


def _random(search: Search) -> Steps[Members]:
    yield from search.train([])
    return search.random_cells(search.settings.ensemble_size)


def _deep_ensemble(search: Search) -> Steps[Members]:
    """The best cell of a random search, under several seeds."""
    settings = search.settings
    further = settings.ensemble_size - (not settings.final)
    yield from search.train(search.random_cells(settings.budget - further))
    best = min(search.sound, key=lambda trained: -np.log(trained.true_probs + 1e-30).mean())
    return [*([] if settings.final else [best]), *[best.training.cell] * further]


def _nes_rs(search: Search) -> Steps[Members]:
    yield from search.train(search.random_cells(_search_budget(search)))
    return _selected(search)


def _nes_re(search: Search) -> Steps[Members]:
    """Regularised evolution, with parents from forward selection (Zaidi et al. 2021)."""
    budget = len(search.asked) + _search_budget(search)
    population = min(50, math.ceil(budget * _RANDOM_SHARE))
    brood = max(1, population // 5)
    yield from search.train(search.random_cells(0 if search.asked else population))
    while room := min(brood, budget - len(search.asked)):
        parents = search.best_together(search.sound[-population:])
        children = []
        for at in search.random.integers(len(parents), size=room):
            if child := search.candidates.near(parents[at].training.cell):
                search.candidates.take(child)
                children.append(child)
        if not children:
            break
        yield from search.train(children, ahead=brood)
    yield from search.train([])
    return _selected(search)


def _guided(search: Search) -> Steps[Members]:
    """A random pool, then rounds that the surrogates propose, then the selection."""
    settings = search.settings
    first = min(settings.proxies, max(4, round(settings.proxies * _RANDOM_SHARE)))
    first = 0 if search.asked else first
    parts = np.array_split(range(settings.proxies - first), _ROUNDS)
    rounds = [len(part) for part in parts if len(part)]
    cells = _promising(search, first)
    if settings.stop_early and first > 2 * _UNSTOPPED:
        yield from search.train(cells[: 2 * _UNSTOPPED], ahead=_UNSTOPPED)
        cells = cells[2 * _UNSTOPPED :]
    yield from search.train(cells, ahead=_ahead(search, first, 6), bar=_bar(search))
    for number, size in enumerate(rounds, 1):
        again: list[str] = []
        if number == len(rounds) and settings.selection == "measured" and not settings.stop_early:
            again = [t.training.cell for t in search.best_together(search.sound)][: size // 2]
        cells = [*_proposed(search, size - len(again)), *again]
        yield from search.train(cells, ahead=_ahead(search, size, 4), bar=_bar(search))
    yield from search.train([])
    if settings.selection == "measured":
        return _selected(search)
    return _proposed(search, settings.ensemble_size) or _selected(search)


def _ahead(search: Search, size: int, part: int) -> int:
    """How many of a round still train while the next is proposed. Stopped proxies end quickly."""
    return size // 2 if search.settings.stop_early else size // part


def _bar(search: Search) -> float | None:
    """The early loss above which a proxy is stopped."""
    known = [own.early_loss for own in search.proxies if own.early_loss is not None]
    needed = 0 if search.settings.final else search.settings.ensemble_size
    enough = len(known) >= _UNSTOPPED and len(search.sound) >= needed
    return float(np.quantile(known, _GOING_ON)) if search.settings.stop_early and enough else None


def _zero_cost_ranks(search: Search, cells: Sequence[str]) -> np.ndarray:
    """Each cell's mean rank by its zero-cost scores, from 1 for the worst."""
    assert search.zero_cost
    return rankdata([search.zero_cost(cell) for cell in cells], axis=0).mean(1)


def _promising(search: Search, count: int) -> list[str]:
    """Cells to begin with: the better half of a random draw, by their zero-cost scores."""
    if not (search.zero_cost and count):
        return search.random_cells(count)
    cells = search.candidates.draw(_DRAWN_FOR_EACH * count, at_least=count)
    best = np.argsort(-_zero_cost_ranks(search, cells), kind="stable")[:count]
    return [cells[at] for at in sorted(best)]


def _shortlist(
    search: Search, cells: list[str], accuracy: np.ndarray, size: int, known: int
) -> tuple[list[str], np.ndarray]:
    """The cells that are predicted to be best, with their merit. While the surrogate has seen few,
    it only weeds out the worst, and the scores of the untrained networks count for more.
    """
    trust = _WORTH_OF_ZERO_COST / (known + _WORTH_OF_ZERO_COST) if search.zero_cost else 0
    kept = max(2 * size, int(len(cells) * max(_BEST_SHARE, trust)))
    best = np.argsort(-accuracy, kind="stable")[:kept]
    if not search.zero_cost:
        return [cells[at] for at in best], accuracy[best]
    best = np.sort(best)[: 3 * _DRAWN_FOR_EACH * size]  # The cells came in a random order.
    merit = (1 - trust) * rankdata(accuracy[best])
    merit += trust * _zero_cost_ranks(search, [cells[at] for at in best])
    order = np.argsort(-merit, kind="stable")[: _DRAWN_FOR_EACH * size]
    return [cells[at] for at in best[order]], merit[order]


def _proposed(search: Search, size: int) -> list[str]:
    """The paper's greedy selection among untrained candidates."""
    settings, seed = search.settings, int(search.random.integers(2**31))
    graphs, accuracies, alike = evidence(search.space, search.sound)
    if len(graphs) < 3:
        return _promising(search, size)
    cells = search.candidates.draw(max(size, settings.candidates), at_least=size)
    if len(cells) <= size:
        return cells
    gamma = {"accuracy-only": 0, "diversity-only": 1}.get(settings.method, settings.gamma)
    accuracy = np.zeros(len(cells))
    if settings.method != "diversity-only":
        # All that is known of a stopped proxy is that it was among the worse.
        stopped = [search.space.graph(own.training.cell) for own in search.proxies if own.stopped]
        poor = [np.quantile(accuracies, 0.1)] * len(stopped)
        surrogate = AccuracySurrogate([*graphs, *stopped], [*accuracies, *poor], seed=seed)
        accuracy = surrogate.predict(map(search.space.graph, cells))
        cells, accuracy = _shortlist(search, cells, accuracy, size, len(graphs))
    embedding = np.zeros((len(cells), 1))
    if gamma:
        diversity = DiversitySurrogate(graphs, alike, seed=seed)
        embedding = diversity.embed(map(search.space.graph, cells))
    return [cells[at] for at in greedy(accuracy, embedding, size, gamma)]


METHODS: dict[str, Callable[[Search], Steps[Members]]] = {
    "surrogate": _guided,
    "accuracy-only": _guided,
    "diversity-only": _guided,
    "nes-rs": _nes_rs,
    "nes-re": _nes_re,
    "deep-ensemble": _deep_ensemble,
    "random": _random,
}
