"""Which answers, sections and cases a study's report has, and in what order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rayx.commands.alternatives.results import alternatives_in
from rayx.commands.alternatives.sections import alternatives_section
from rayx.commands.contest.sections import contest_sections
from rayx.commands.nes.sections import architectures_section
from rayx.commands.rashomon.details import audit_sections
from rayx.commands.rashomon.sections import multiplicity_sections
from rayx.report import answers, cases
from rayx.report.defense import defense_section
from rayx.report.ensemble import ensemble_section
from rayx.report.groups import accuracy_section, rates_section
from rayx.report.search import failures_section, search_section
from rayx.report.section import Answer, Section
from rayx.report.study import Study
from rayx.report.uncertainty import uncertainty_section
from rayx.runs import layout
from rayx.runs.arrays import read_array
from rayx.runs.grouping import groups_of_test


def sections_of(study: Study) -> list[Section]:
    settings, log, column, steered = study.settings, study.log, study.column, study.of_alternatives
    aimed = bool(study.contests or steered) and not study.rashomon
    uncertainty = study.scored, study.measures["uncertainty"], study.logs[0].record
    sections = [
        *map(alternatives_section, steered),
        search_section(log, column, study.group, settings.scope)
        if len(steered) < len(study.logs)
        else None,
        architectures_section(study.searched, study.of_searched),
        *(() if aimed else multiplicity_sections(study.rashomon, study.of_rashomon)),
        *_audit_sections(study),
        *(list(map(defense_section, study.defenses)) or [defense_section(None)]),
        ensemble_section(study.ensemble) if settings.ensemble else None,
        uncertainty_section(*uncertainty) if settings.uncertainty else None,
        failures_section(log, column[0] if column else None),
    ]
    return [section for section in sections if section]


def _audit_sections(study: Study) -> Iterator[Section]:
    if rates := study.rates:
        yield (rates_section if "positive" in rates else accuracy_section)(rates)
    for contest in zip(study.contests, study.of_contests, study.groups_of_cases, strict=True):
        yield from contest_sections(*contest)
    if len(study.rashomon) == 1:
        (measures,) = study.of_rashomon
        yield from audit_sections(study.rashomon[0], measures["witnesses"], measures["groups"])


def answers_of(study: Study, sources: list[str] | None) -> list[Answer]:
    """`sources` are the logs as the user named them, for the commands to run next."""
    named = {id(log.record): at for log, at in zip(study.logs, sources or (), strict=False)}
    alone, record = sources[0] if sources and len(sources) == 1 else None, study.logs[0].record
    found, measures = [], study.measures
    for contest, own in zip(study.contests, study.of_contests, strict=True):
        found += [
            answers.of_contest(own, contest.record, named.get(id(contest.record), "RUN"))
        ] * bool(own["cases"])
    for steered, own in zip(study.records("alternatives"), study.of_alternatives, strict=True):
        found.append(answers.of_alternatives(own, steered, named.get(id(steered), "RUN")))
    for rashomon, own in zip(study.rashomon, study.of_rashomon, strict=True):
        found.append(answers.of_rashomon(own, rashomon.record))
    for searched, own in zip(study.searched, study.of_searched, strict=True):
        found.append(answers.of_nes(own, searched.record, named.get(id(searched.record), "RUN")))
    found += map(answers.of_defense, study.defenses)
    if measures.get("best"):
        found.append(answers.of_best_trial(measures))
    if study.ensemble and not (study.rashomon or study.searched):
        keeps = record is None or record.weighted
        found.append(
            answers.of_ensemble(
                study.ensemble, alone if keeps else None, not (record and record.about.model.family)
            )
        )
    if measures["uncertainty"]:
        found.append(answers.of_uncertainty(measures["uncertainty"], record, alone))
    return found


def cases_of(study: Study) -> dict[str, Any] | None:
    """Of a single run that knows its samples."""
    record, by = study.logs[0].record, study.settings.by
    if len(study.logs) > 1 or not record or not (record.about.data.splits and record.shows_samples):
        return None
    if study.contests:
        solved = study.of_contests[0]["cases"]
        return cases.of_contest(study.contests[0], study.groups_of_cases[0]) if solved else None
    groups = None if by is None else groups_of_test(record, by)
    if study.rashomon:
        return cases.of_rashomon(study.rashomon[0], groups)
    if (
        record.kind == "alternatives"
        and (chosen := (found := alternatives_in(record)).chosen) is not None
    ):
        if groups is None:
            groups = np.array(record.about.search["groups"])[
                read_array(record.root / layout.groups_file("test"))
            ]
        return cases.of_alternative(record, found.models["trial"].iloc[chosen], groups)
    if study.scored and "test" in study.scored.splits:
        score = study.measures["uncertainty"]["recommended"] or study.scored.task.plain_score
        return cases.of_predictions(study.scored, score, record, groups)
    return None
