"""`--by`: multiplicity within groups of test samples."""

from typing import Any

from rayx.analysis.audit import wilson_interval
from rayx.runs.grouping import groups_of_samples
from rayx.runs.rashomon import RashomonSet


def by_sample_group(found: RashomonSet, source: Any) -> list[dict[str, Any]]:
    """The intervals are for the sampling of the test data, with the members as they are."""
    groups = groups_of_samples(found.record, source)
    changed = found.predicted != found.reference_predicted
    rows = []
    for name in sorted(set(groups)):
        own = groups == name
        count, total = int(changed[:, own].any(0).sum()), int(own.sum())
        rows.append(
            {
                "group": name,
                "samples": total,
                "ambiguity": count / total,
                "interval": wilson_interval(count, total),
                "discrepancy": float(changed[:, own].mean(1).max(initial=0)),
                "vpr": float(found.viable_range[own].mean()),
            }
        )
    return sorted(rows, key=lambda row: -row["ambiguity"])
