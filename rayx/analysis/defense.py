"""Does "A beats B" hold up? The vote and the (K, R) split of Cooper et al., NeurIPS 2021.

A naive rule concludes from any log. A defense concludes only what many sub-logs agree on.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc, betaincinv

RULES = ("mean", "best", "paired")
Rule = str | Callable[[np.ndarray, np.ndarray], bool]
"""One of RULES, or `rule(a, b)`: whether these values of A beat those of B."""

BETTER, NOT_BETTER, UNDECIDED = "better", "not-better", "undecided"
DRAWS = 10_000


@dataclass(frozen=True, eq=False)
class Matchup:
    """Two contenders' finite values. If `paired`, a[i] and b[i] are always drawn together."""

    a: np.ndarray
    b: np.ndarray
    paired: bool = False
    mode: str = "max"

    @property
    def size(self) -> int:
        return min(len(self.a), len(self.b))

    @property
    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The values, turned so that higher is better."""
        return (self.a, self.b) if self.mode == "max" else (-self.a, -self.b)

    def sample(self, choose: Callable[[int], np.ndarray]) -> "Matchup":
        """The trials at `choose(number of trials)`."""
        rows = choose(len(self.a))
        return replace(self, a=self.a[rows], b=self.b[rows if self.paired else choose(len(self.b))])


def beats(matchup: Matchup, rule: Rule) -> np.ndarray:
    """The naive conclusion from each sub-log; ties are not wins. (..., trials) -> (...)."""
    if callable(rule):
        a, b = np.atleast_2d(matchup.a), np.atleast_2d(matchup.b)
        said = [bool(rule(*pair)) for pair in zip(a, b, strict=True)]
        return np.array(said).reshape(matchup.a.shape[:-1])
    a, b = matchup.scores
    if rule == "paired":
        return (a > b).sum(-1) > a.shape[-1] / 2
    if rule == "best":
        return a.max(-1) > b.max(-1)
    # Equal means that were summed in another order must not count as a win.
    return a.mean(-1) - b.mean(-1) > 1e-13 * np.abs(a).mean(-1)


def is_exact(rule: Rule) -> bool:
    return rule in ("best", "paired")


def share(matchup: Matchup, rule: Rule, kappa: int, seed: int = 0, draws: int = DRAWS) -> float:
    """The share of subsamples of κ trials, drawn with replacement, in which A beats B."""
    a, b = matchup.scores
    if rule == "paired":
        return _majority(float(np.mean(a > b)), kappa)
    if rule == "best":
        return _best_share(a, b, kappa, matchup.paired)
    random = np.random.default_rng(seed)
    subsamples = matchup.sample(lambda n: random.integers(n, size=(draws, kappa)))
    return float(beats(subsamples, rule).mean())


def _majority(win_rate: float, kappa: int) -> float:
    """P(Binomial(κ, win_rate) > κ/2)."""
    return float(bdtrc(kappa // 2, kappa, win_rate))


def _best_share(a: np.ndarray, b: np.ndarray, kappa: int, paired: bool) -> float:
    """Σ over A's values v of P(all a ≤ v, all b < v) − P(all a < v, all b < v)."""
    values = np.unique(a)

    def below(sample: np.ndarray, inclusive: bool = False) -> np.ndarray:
        return np.sort(sample).searchsorted(values, "right" if inclusive else "left")

    if paired:
        strictly = below(np.maximum(a, b)) / len(a)
        at_most = strictly + (below(a[b < a], inclusive=True) - below(a[b < a])) / len(a)
    else:
        strictly = below(a) / len(a) * below(b) / len(b)
        at_most = below(a, inclusive=True) / len(a) * below(b) / len(b)
    return float(np.clip(np.sum(at_most**kappa - strictly**kappa), 0, 1))


def share_interval(matchup: Matchup, rule: Rule, kappa: int, seed: int = 0) -> tuple[float, float]:
    """A 95% interval for the share that an endless log of the same search would give.

    For the paired rule it is Clopper and Pearson's on the rate of wins; otherwise a percentile
    bootstrap over trials. It is far wider than the error of drawing only 10,000 subsamples.
    """
    if rule == "paired":
        a, b = matchup.scores
        wins, losses = int(np.sum(a > b)), int(np.sum(a <= b))
        low = betaincinv(wins, losses + 1, 0.025) if wins else 0
        high = betaincinv(wins + 1, losses, 0.975) if losses else 1
        return _majority(low, kappa), _majority(high, kappa)
    random = np.random.default_rng([seed, 1])
    draws = 200 if callable(rule) else 2000
    shares = [
        share(matchup.sample(lambda n: random.integers(n, size=n)), rule, kappa, again, draws)
        for again in range(200)
    ]
    low, high = np.quantile(shares, [0.025, 0.975])
    return float(low), float(high)


def vote(share: float, delta: float) -> str:
    """A conclusion needs a share of at least 1 − δ, for it or against it."""
    if share >= 1 - delta - 1e-12:
        return BETTER
    return NOT_BETTER if share <= delta + 1e-12 else UNDECIDED


def split(matchup: Matchup, rule: Rule, k: int, r: int, seed: int = 0) -> np.ndarray:
    """The naive conclusion in each of R random, disjoint groups of K trials. (R,)."""
    random = np.random.default_rng([seed, 2])
    return beats(matchup.sample(lambda n: random.permutation(n)[: k * r].reshape(r, k)), rule)


def unanimous(verdicts: Iterable[str]) -> str:
    distinct = set(verdicts)
    return distinct.pop() if len(distinct) == 1 else UNDECIDED


def verdict_of(wins: bool) -> str:
    return BETTER if wins else NOT_BETTER
