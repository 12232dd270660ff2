"""Two runs that each stand for one fitted model, compared over the test samples that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.conclusion import level
from rayx.analysis.paired import HIGHER_IS_BETTER, Predicted, difference, metrics_of, terms
from rayx.core.errors import InputError, listing
from rayx.core.summary import Summary
from rayx.runs.grouping import has_ids
from rayx.runs.record import Record
from rayx.settings import DefendSettings
from rayx.trials.defense.contenders import named
from rayx.trials.log import TrialLog

_FOR_TRIALS = ("group", "pair_by", "repeat_by", "independent", "where", "average_over", "at")
_LISTED = 5


class TwoModels(Summary):
    """The summary of such a comparison."""

    cases: pd.DataFrame | None
    """A row for each sample on which the two differ, or None if a run shows no samples."""

    def all_cases(self) -> pd.DataFrame:
        if self.cases is None:
            raise InputError("A run that was made with --no-samples has no samples to export.")
        return self.cases


def compare_models(
    logs: Sequence[TrialLog], compare: Sequence[Any] | None, settings: DefendSettings
) -> TwoModels:
    """For logs of which at least one stands for a model. Any but two such are refused."""
    _check_request(logs, settings)
    names, logs = named(logs, compare)
    runs = [(log.record, log.stands_for) for log in logs if log.record and log.stands_for]
    records = [record for record, _ in runs]
    whole = [Predicted(run.task, own.outputs(), run.outcomes("test")) for run, own in runs]
    rows, paired_by = _shared_rows(records, whole, names)
    a, b = _on_shared_rows(whole, rows, names)
    metric, mode = _goal(a, b, settings)
    settling = level(settings.error_rate, extensions=settings.look - 1)
    means, interval, p = difference(metric, a, b, settling)
    if not np.isfinite(means).all():
        raise InputError(f"test_{metric} is not finite on these samples. Give another --metric.")
    leader = None if means[0] == means[1] else names[(means[0] < means[1]) == (mode == "max")]
    source = int(has_ids(records[1].samples("test")))
    cases = _differing(a, b, records[source].samples("test")["id"].to_numpy()[rows[source]], names)
    shown = all(record.shows_samples for record in records)
    warnings = [
        f"{n} {own.caution}" for n, (_, own) in zip(names, runs, strict=True) if own.caution
    ]
    warnings += [
        f"{len(own.outputs) - len(a.outputs):,} of {name}'s {len(own.outputs):,} samples are not "
        "among the other's test samples, and are left out."
        for name, own in zip(names, whole, strict=True)
        if len(own.outputs) > len(a.outputs)
    ]
    ways = cases.groupby(["a", "b"]).size().nlargest(_LISTED) if a.task.has_classes else {}
    found = TwoModels(
        a=names[0],
        b=names[1],
        stand_for=[own.what for _, own in runs],
        metric=f"test_{metric}",
        mode=mode,
        samples=a.outcomes.rows,
        paired_by=paired_by,
        means=means,
        conclusion={
            "winner": leader if p <= settling else None,
            "leader": leader,
            "p": p,
            "level": settling,
            "error_rate": settings.error_rate,
            "over": "samples" if a.outcomes.clusters is None else "clusters",
            "counts": [a.outcomes.draws] * 2,
            "means": means,
            "difference": means[0] - means[1],
            "interval": interval,
        },
        differing={
            "samples": len(cases),
            "better": [int((cases["better"] == name).sum()) for name in names],
            "by": "right" if a.task.has_classes else "closer",
            "ways": [{"a": way[0], "b": way[1], "samples": n} for way, n in ways.items()],
            "listed": cases.head(_LISTED * shown).to_dict("records"),
        },
        warnings=[*warnings, *_caveats(a, b, metric, paired_by)],
    )
    found.cases = cases if shown else None
    return found


def _check_request(logs: Sequence[TrialLog], settings: DefendSettings) -> None:
    name, what = next((log.name, log.stands_for.what) for log in logs if log.stands_for)
    why = f"{name} stands for one {what}, and its candidates are not independent trials."
    if len(logs) != 2 or not all(log.stands_for for log in logs):
        raise InputError(
            f"{why} Give it with exactly one other such run, to compare the two on their test "
            "samples. To compare ways of training, run `rayx sweep`."
        )
    if flags := [f"--{key.replace('_', '-')}" for key in _FOR_TRIALS if getattr(settings, key)]:
        raise InputError(f"{why} Leave out {listing(flags)}, to compare the two on test samples.")


def _truth(model: Predicted) -> np.ndarray:
    """The targets, with classes by their names, since two runs may number those differently."""
    task, labels = model.task, model.outcomes.labels
    return task.text(labels) if task.takes_logits else labels.astype(np.float32)


def _shared_rows(
    records: Sequence[Record], models: Sequence[Predicted], names: Sequence[str]
) -> tuple[list[np.ndarray], str]:
    """For each run the places of the same samples, and what they were matched by. One run must
    hold all the test samples of the other, with the same labels.
    """
    both, (a, b) = " and ".join(names), (model.task for model in models)
    if (a.name, len(a.names)) != (b.name, len(b.names)) or (
        a.takes_logits and set(a.names) != set(b.names)
    ):
        said = (f"{task.name} of {listing(task.names)}" for task in (a, b))
        raise InputError(f"{both} do not predict the same thing: {', against '.join(said)}.")
    keys = _keys([record.samples("test") for record in records])
    causes = []
    for by, columns in keys.items():
        first, second = (
            pd.MultiIndex.from_arrays([own.astype(str), own.groupby(own).cumcount()])
            for own in columns
        )
        places = second.get_indexer(first)
        rows = [np.flatnonzero(places >= 0), places[places >= 0]]
        unlike = _truth(models[0])[rows[0]] != _truth(models[1])[rows[1]]
        if len(rows[0]) < min(len(first), len(second)):
            causes.append(
                f"by {by}, they share {len(rows[0]):,} of {len(first):,} and {len(second):,}"
            )
        elif count := len(np.unique(unlike.nonzero()[0])):
            causes.append(f"by {by}, {count:,} of {len(unlike):,} have different labels")
        else:
            return rows, by
    raise InputError(
        f"{both} were not tested on the same samples: {causes[0]}. Give both the same test data, "
        "and an --id-column if its rows are in another order."
    )


def _keys(tables: Sequence[pd.DataFrame]) -> dict[str, list[pd.Series]]:
    """What may tell which of two runs' samples are the same, the surest first."""
    if all(map(has_ids, tables)):
        return {"id": [table["id"] for table in tables]}
    rows = [table.get("row", table["id"]) for table in tables]
    indices = [table.get("index", own) for table, own in zip(tables, rows, strict=True)]
    keys = {"index": indices} if any("index" in table for table in tables) else {}
    keys["row"], positions = rows, pd.Series(range(len(rows[0])))
    # Only a file of its own may hold the other's rows under new numbers. Two stratified splits of
    # a sorted table also have the same labels in the same order, but are other samples.
    if len(rows[0]) == len(rows[1]) and any(np.array_equal(own, positions) for own in rows):
        keys["position"] = [positions] * 2
    return keys


def _on_shared_rows(
    models: Sequence[Predicted], rows: Sequence[np.ndarray], names: Sequence[str]
) -> list[Predicted]:
    """Both get the clusters of whichever run knows the fewer."""
    outcomes = [model.outcomes.take(own) for model, own in zip(models, rows, strict=True)]
    if not np.allclose(outcomes[0].shares, outcomes[1].shares, rtol=1e-5, atol=0):
        raise InputError(
            f"{' and '.join(names)} weight their test samples differently, so their figures are of "
            "different populations. Give both the same --sample-weight."
        )
    clusters = min(outcomes, key=lambda own: own.draws).clusters
    return [
        Predicted(model.task, model.outputs[at], replace(own, clusters=clusters))
        for model, at, own in zip(models, rows, outcomes, strict=True)
    ]


def _goal(a: Predicted, b: Predicted, settings: DefendSettings) -> tuple[str, str]:
    """The metric without its `test_`, and its mode."""
    known = metrics_of(a.task)
    metric = (settings.first_metric or known[0]).lower().removeprefix("test_")
    if metric not in known:
        raise InputError(
            f"Two models for {a.task.name} cannot be compared by {metric}. They are "
            f"judged on test data, by one of {', '.join(f'test_{name}' for name in known)}."
        )
    mode, word = ("max", "Higher") if metric in HIGHER_IS_BETTER else ("min", "Lower")
    if settings.mode and settings.mode != (mode,):
        raise InputError(f"{word} test_{metric} is better. Leave out --mode {settings.mode[0]}.")
    if metric in ("auc", "r2") and len(np.unique(a.outcomes.labels[a.outcomes.amounts > 0])) < 2:
        raise InputError(f"All test samples have one label, so there is no test_{metric}.")
    by_the_other = b._replace(task=a.task)
    if metric == "loss" and not np.allclose(terms(metric, by_the_other), terms(metric, b)):
        raise InputError("The two models have different losses. Use test_rmse or test_nll.")
    return metric, mode


def _differing(a: Predicted, b: Predicted, ids: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """The samples that the models `a` and `b` decide differently, and which of them is `better`."""
    first, second = (own.task.decide(own.outputs) for own in (a, b))
    said = a.task.text(first), b.task.text(second)
    if a.task.takes_logits:
        differ, lead = said[0] != said[1], terms("accuracy", a) - terms("accuracy", b)
    else:
        differ = a.task.changed(first, second) | b.task.changed(first, second)
        lead = terms("mae", b) - terms("mae", a)
    better = np.select([lead > 0, lead < 0], names, "neither")
    columns = {"sample": ids, "label": a.task.text(a.outcomes.labels), "a": said[0], "b": said[1]}
    table = pd.DataFrame(columns | {"better": better})
    return table[differ & (a.outcomes.amounts > 0)].reset_index(drop=True)


def _caveats(a: Predicted, b: Predicted, metric: str, paired_by: str) -> Iterator[str]:
    if np.array_equal(a.outputs, b.outputs):
        yield "The two give the same outputs, so both runs seem to be of one model."
    if a.task.takes_logits and a.task.threshold != b.task.threshold:
        limits = (0.5 if own.task.threshold is None else own.task.threshold for own in (a, b))
        yield "Each decides by its own threshold: {:g} and {:g}.".format(*limits)
    if metric == "loss" and (a.task.class_weights or b.task.class_weights):
        yield "The loss is without class weights here, so that it is the same for both."
    if paired_by == "position":
        yield "Samples were paired by their order, in which the labels agree. --id-column is surer."
