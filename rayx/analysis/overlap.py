"""Whether some samples were copied from known ones, where equal samples also occur by chance."""

import numpy as np
from scipy.special import bdtrc, chdtr

_LEVEL = 1e-4
"""Of each test below. Together they raise a false alarm less than once in a thousand times."""
_MOST_REPEATS, _FEWEST_VALUES, _COMMON = 9, 20, 10
_NEGLIGIBLE = 0.005


def were_copied(new: np.ndarray, known: np.ndarray) -> bool:
    """From a key for each sample, such as a hash. Unequal samples may share a key.

    If both are fresh draws from one source, the samples with one key fall on either side like coin
    tosses, however often keys repeat. Copies put a key on both sides more often than that.
    """
    keys, places = np.unique(np.concatenate([new, known]), return_inverse=True)
    sides = np.split(places, [len(new)])
    in_new, in_known = (np.bincount(side, minlength=len(keys)) for side in sides)
    return _too_many_shared(in_new, in_known) or _too_alike(in_new, in_known)


def _too_many_shared(in_new: np.ndarray, in_known: np.ndarray) -> bool:
    """A binomial test among the keys that occur twice in all, one for three times, and so on."""
    totals, shared = in_new + in_known, (in_new > 0) & (in_known > 0)
    for count in range(2, _MOST_REPEATS + 1):
        if not (found := shared[totals == count].sum()):
            continue
        # Samples from another population may have more than their share of the rare keys.
        share = in_new[totals <= count].sum() / totals[totals <= count].sum()
        chance, keys = 1 - share**count - (1 - share) ** count, (totals == count).sum()
        matters = found - chance * keys > _NEGLIGIBLE * in_new.sum()
        if matters and bdtrc(found - 1, keys, chance) < _LEVEL:
            return True
    return False


def _too_alike(in_new: np.ndarray, in_known: np.ndarray) -> bool:
    """Where no key is rare, a copy of most samples shows in counts that agree too well: the lower
    tail of Pearson's test.
    """
    common = in_new + in_known >= _COMMON
    counts, totals = in_new[common], (in_new + in_known)[common]
    if len(totals) < _FEWEST_VALUES or not 1 / 3 < (share := counts.sum() / totals.sum()) < 2 / 3:
        return False
    statistic = ((counts - share * totals) ** 2 / totals).sum() / (share * (1 - share))
    return bool(chdtr(len(totals) - 1, statistic) < _LEVEL)
