"""What `rayx predict` counts as it goes, in a form that adds up over the parts of the data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayx.analysis.drift import Drift
from rayx.core.errors import listing, plural
from rayx.core.feedback import notice
from rayx.core.task import Tally
from rayx.deployment.flags import spoken
from rayx.deployment.observed import Observed
from rayx.deployment.rules import Rules
from rayx.settings import RuleSettings

MOST_COMPARED = 100_000
"""So many of the first samples are compared with the calibration samples."""


@dataclass
class Totals:
    drift: Drift | None
    counts: Any = field(default_factory=Counter)
    more: Counter[str] = field(default_factory=Counter)
    """Of the columns of yes and no that the run adds."""
    causes: Counter[str] = field(default_factory=Counter)
    tally: Tally | None = None
    """Of the samples that had labels."""
    observed: Observed = field(default_factory=Observed)
    digests: list[np.ndarray] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """Those that another process gave."""

    def add_tally(self, tally: Tally | None) -> None:
        self.tally = self.tally + tally if self.tally and tally else self.tally or tally

    def merge(self, later: "Totals") -> None:
        self.digests += later.digests if self.counts["samples"] < MOST_COMPARED else []
        for name in ("counts", "more", "causes"):
            getattr(self, name).update(getattr(later, name))
        if self.drift and later.drift:
            self.drift.merge(later.drift)
        self.add_tally(later.tally)
        self.observed.merge(later.observed)
        self.notices = list(dict.fromkeys([*self.notices, *later.notices]))

    def measures(self, given: Rules, settings: RuleSettings) -> dict[str, Any]:
        """For the summary. It gives the notices that need the totals."""
        rules = given.described(settings)
        counts, tally = self.counts, self.tally.measures() if self.tally else {}
        if "coverage" in rules:
            coverage = rules["coverage"]
            coverage["mean_size"] = counts["size"] / counts["samples"]
            coverage["observed"] = self.observed.coverage
            if classes := coverage["classes"]:
                for row, seen in zip(classes, self.observed.by_class(len(classes)), strict=True):
                    row |= seen
        if "review" in rules:
            rules["review"] |= {"samples": counts["review"], "observed": self.observed.error}
        drift = self.drift.verdict() if self.drift else None
        if drift:
            drift["score"] = drift["score"] and spoken(drift["score"])
        self._warn(given, drift)
        return {
            **{name: counts[name] for name in ("samples", "contested", "unfamiliar")},
            **self.more,
            "unfamiliar_columns": dict(self.causes.most_common()),
            "flagged": counts["flag"],
            "accuracy": None,
            **{name: float(values[0]) for name, values in tally.items()},
            **rules,
            "drift": drift,
        }

    def _warn(self, rules: Rules, drift: dict[str, Any] | None) -> None:
        for message in self.notices:
            notice(message)
        if drift and drift["drifted"]:
            known, lapses = (
                ("calibration", "The guarantee does not hold for them")
                if rules.calibration
                else ("validation", "The model may be worse on them than it was there")
            )
            moved = drift["columns"] or [drift | {"column": drift["score"]}]
            notice(
                f"As a whole, these samples have drifted from the {known} data: the distributions "
                f"of {listing(own['column'] for own in moved)} lie {'up to ' * (len(moved) > 1)}"
                f"{moved[0]['distance']:.0%} apart. {lapses}."
            )
        hashes = rules.calibration and rules.calibration.hashes
        if hashes and hashes.were_copied_to(np.concatenate(self.digests)):
            notice(
                "Some or all of these are the calibration samples themselves, so they cannot test "
                "the guarantee. It is for new samples like them."
            )
        if self.counts["ungrouped"]:
            notice(
                f"{plural(self.counts['ungrouped'], 'sample is', 'samples are')} in a group that "
                "calibration did not see. To keep the promise, their sets or intervals hold "
                "everything."
            )
