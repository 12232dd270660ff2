"""Simulations of samples that come in clusters, whose true rates are known. Each function returns
a rate over some repeats; benchmarks/guarantees.py runs them with more.
"""

import numpy as np
from scipy.special import ndtr

from rayx.analysis import fairness, guarantees
from rayx.analysis.drift import Drift
from rayx.analysis.overlap import were_copied
from rayx.analysis.proportions import share_and_size, wilson_interval
from rayx.core.outcomes import Outcomes


def visits(random, patients, alike):
    """Each visit's patient, and a standard normal value of whose variance that share is the
    patient's. A patient has 1 to 30 visits.
    """
    patient = np.repeat(np.arange(patients), random.integers(1, 31, patients))
    shared, own = random.normal(size=patients)[patient], random.normal(size=len(patient))
    return patient, alike**0.5 * shared + (1 - alike) ** 0.5 * own


def coverage(repeats, patients, alike, grouped=True):
    """Promised: at least 90%."""
    random = np.random.default_rng(0)
    drawn = (visits(random, patients, alike) for _ in range(repeats))
    limits = [guarantees.conformal_limit(v, 0.9, p if grouped else None) for p, v in drawn]
    return ndtr(limits).mean()


def broken_error_limits(repeats, patients, alike, grouped=True):
    """How often more than 10% of the answers are wrong (promised: at most 5%), and the share that
    is answered. A score is uniform, and a visit is wrong with a chance of 0.3 times its score.
    """
    random, limits = np.random.default_rng(0), []
    for _ in range(repeats):
        patient, luck = visits(random, patients, alike)
        scores = random.random(patients)[patient]
        wrong, clusters = ndtr(luck) < 0.3 * scores, patient if grouped else None
        on_val = np.linspace(0, 1, 101)
        limits.append(guarantees.answering_limit(on_val, scores, wrong, 0.1, 0.95, clusters))
    limits = np.clip(limits, 0, 1)
    return np.mean(0.15 * limits > 0.1), limits.mean()


def missed_shares(repeats, patients, alike, grouped=True):
    """How often the 95% interval of a share misses it."""
    random, missed = np.random.default_rng(0), 0
    for _ in range(repeats):
        patient, value = visits(random, patients, alike)
        share, size = share_and_size(
            value < -1, Outcomes(value, None, patient if grouped else None)
        )
        low, high = wilson_interval(share * size, size)
        missed += not low <= ndtr(-1) <= high
    return missed / repeats


def false_gaps(repeats, patients, alike, grouped=True):
    """Of two groups and two models that all have one rate: how often the test finds a gap, and how
    often the 95% interval for the change of the rate misses 0.
    """
    random, found = np.random.default_rng(0), []
    for _ in range(repeats):
        patient, value = visits(random, patients, alike)
        truth, clusters = random.random(len(value)) < 0.5, patient if grouped else None
        paired = fairness.counted(
            patient % 2, 2, truth, value > 0.5, value < -0.5, clusters=clusters
        )
        judged = fairness.judged_in(paired.sum(-1).sum(-1))
        low, high = fairness.changes(paired, judged)["selection_rate"]["interval"]
        found.append((fairness.is_real(paired.sum(-1), judged, "parity"), not low <= 0 <= high))
    return np.mean(found, 0)


def false_drifts(repeats, patients, alike, grouped=True):
    """Promised: at most 0.1%."""
    random, drifted = np.random.default_rng(0), 0
    for _ in range(repeats):
        (patient, known), (other, new) = (visits(random, patients, alike) for _ in range(2))
        drift = Drift({"score": known}, patient if grouped else None)
        drift.add({"score": new}, other if grouped else None)
        drifted += drift.verdict()["drifted"]
    return drifted / repeats


def overlap_alarms(repeats, kinds, copied):
    """How often 1,000 rows, of which some are `copied` from 3,000 known ones, raise the alarm. Rows
    are of so many `kinds`, some far commoner than others.
    """
    random, alarms = np.random.default_rng(0), 0
    for _ in range(repeats):
        known, new = np.split((kinds * random.random(4000) ** 2).astype(int), [3000])
        alarms += were_copied(np.concatenate([known[:copied], new[copied:]]), known)
    return alarms / repeats
