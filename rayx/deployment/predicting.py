"""A run's models on new data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, plural
from rayx.core.feedback import progress_bar
from rayx.core.summary import Summary
from rayx.data import Split
from rayx.data.libraries import cells_of
from rayx.data.parquet import ParquetRows, RowGroup, parquet_files, row_groups
from rayx.deployment.calibrating import wants_groups
from rayx.deployment.deployment import Deployment
from rayx.deployment.flags import beside_margin
from rayx.deployment.inputs import shape_by
from rayx.deployment.rows import Rows
from rayx.deployment.rules import Rules, promises
from rayx.deployment.run import Run
from rayx.deployment.totals import Totals
from rayx.deployment.verifying import verified
from rayx.jobs.loading import opened_once
from rayx.runs import Record
from rayx.runs.grouping import RowGroups, check_means_classes
from rayx.settings import PredictSettings
from rayx.tables.groups import as_groups, is_a_name
from rayx.tables.names import find_column, plain_name

_NOT_AIMED = (
    "No member disagrees on {}. That does not show that no equally good model would: "
    "`rayx contest --cases FILE` searches for one for each sample, and often finds it."
)


PART_ROWS = 2**15
Mapper = Callable[[Rows, Sequence[RowGroup]], Iterator[tuple[list[pd.DataFrame], Totals]]]
"""Gives the tables and the totals of each part of some Parquet files, in order."""


def part_by_part(
    rows: Rows, groups: Sequence[RowGroup]
) -> Iterator[tuple[list[pd.DataFrame], Totals]]:
    """The `Mapper` of this process."""
    return (rows(part) for group in groups for part in group.parts(PART_ROWS))


def write_predictions(
    run: Run,
    data: Any,
    add: Callable[[pd.DataFrame], None],
    settings: PredictSettings,
    *,
    model: Any,
    calibration: Any,
    val: Any,
    progress: bool,
    mapper: Mapper | None,
) -> Summary:
    """The work of `rayx.predict`, on a run that is open. `add` is given the rows, in parts. With a
    `mapper`, the data is Parquet files.
    """
    parts = row_groups(parquet_files(data)) if mapper else []
    if mapper and not parts:
        raise InputError(f"{data} holds no rows.")
    first = next(parts[0].parts(64)) if parts else data
    given = _groups(data, settings, run.record, in_parts=bool(parts))
    shape_by(run, first)
    validation = verified(run, model, settings.member, val, first)
    stored_only = promises(settings) and calibration is None
    model = opened_once(run.record, model)
    deployment = Deployment(run, model, settings, stored_only=stored_only)
    rules = Rules.of(deployment, settings, calibration)
    rows = Rows(
        deployment, rules, given.of if given else None, run.more_columns(model), settings.columns
    )
    totals, count = rows.totals, sum(own.rows for own in parts) or None
    if mapper:
        rows(_to_try(first, run.record))  # A mistake shows here, and what is read lazily is read.
    each = mapper(rows, parts) if mapper else (([table], None) for table in rows.tables(data))
    with progress_bar("Predicting", count, show=progress) as advance:
        for tables, own in each:
            if tables:
                add(pd.concat(tables, ignore_index=True))
            if own:
                totals.merge(own)
            advance(sum(map(len, tables)), "samples")
    if not totals.counts["samples"]:
        raise InputError("The data has no samples in its test split.")
    if isinstance(given, RowGroups):
        given.check_count()
    found = totals.measures(rules, settings)
    agreed = found["samples"] - found["contested"]
    return Summary(
        found,
        val_auroc=beside_margin(deployment, rules.flags.get("flag")),
        task=deployment.task.name,
        rule=deployment.record.terms["rule"],
        members=len(deployment.members),
        r=deployment.r,
        temperature=deployment.temperature,
        advice=_NOT_AIMED.format(plural(agreed, "sample"))
        if deployment.is_whole_set and run.modulated and agreed
        else None,
        validation=validation,
    )


def _to_try(rows: ParquetRows, record: Record) -> ParquetRows:
    """Without a column of splits, which might leave none of them to be predicted."""
    splits = plain_name((record.about.model.schema_ or {}).get("split_column"))
    kept = [name for name in rows.table.column_names if plain_name(name) != splits]
    return replace(rows, table=rows.table.select(kept))


class _OwnColumn(NamedTuple):
    """Groups that the samples' own cells name."""

    name: str
    schema: dict[str, Any] | None

    def of(self, batch: Split) -> np.ndarray:
        return as_groups(
            batch.cells[find_column(self.name, list(batch.cells))], "--by", self.schema
        )


def _groups(
    data: Any, settings: PredictSettings, record: Record, *, in_parts: bool
) -> RowGroups | _OwnColumn | None:
    check_means_classes(settings.by, record, cells_of(data))
    if not wants_groups(settings):
        if settings.groups is not None:
            raise InputError("--groups needs --by, with the groups of the calibration samples.")
        return None
    if settings.groups is None and not is_a_name(settings.by):
        raise InputError(
            "--by gives the groups of the calibration samples. Give those of --data with --groups."
        )
    if in_parts and settings.groups is not None:
        raise InputError(
            "For a cluster, or a folder of files, put the --groups into the data itself."
        )
    if in_parts:
        return _OwnColumn(settings.by.removeprefix("column:"), record.about.model.schema_)
    source, flag = (
        (settings.by, "--by") if settings.groups is None else (settings.groups, "--groups")
    )
    return RowGroups(cells_of(data), source, flag, record.about.model.schema_)
