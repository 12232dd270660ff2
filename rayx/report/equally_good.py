"""What "equally good" came to, in the measures that people go by."""

from collections.abc import Mapping
from typing import Any

from rayx.report.provenance import bounds_in_words
from rayx.report.section import Table, measure_name, measure_text, sentence_list
from rayx.runs import Record


def _rows(measures: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        (
            measure_name(name),
            *(measure_text(name, own[k]) for k in ("reference", "lowest", "highest")),
        )
        for name, own in measures.get("member_ranges", {}).items()
    ]


def range_tables(measures: Mapping[str, Any]) -> list[Table]:
    caption = "How the equally good models do on test data."
    rows = _rows(measures)
    return [Table(caption, ["measure", "your model", "lowest", "highest"], rows)] if rows else []


def range_findings(measures: Mapping[str, Any]) -> list[str]:
    rows, findings = _rows(measures), []
    rows = [row for row in rows if row[0] != "loss"] or rows
    if rows:
        spans = (
            f"{name} {low if low == high else f'from {low} to {high}'} (yours: {own})"
            for name, own, low, high in rows
        )
        findings.append(f"On test data the equally good models have {sentence_list(spans)}.")
    if (share := measures.get("cut_off_ambiguity")) is not None:
        findings.append(
            f"Merely shifting your model's cut-off, within the same bound, changes {share:.1%} of "
            f"the decisions on {'these cases' if 'cases' in measures else 'test data'}."
        )
    return findings


def meaning_of_bounds(record: Record) -> str:
    return f"Equally good means {bounds_in_words(record)}."
