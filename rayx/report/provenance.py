"""What was audited, and the command that repeats it."""

import shlex
from collections.abc import Collection, Iterator
from typing import Any

from rayx import settings
from rayx.analysis.bounds import bounds_of, loss_bound
from rayx.core.errors import plural
from rayx.report.paths import short_path
from rayx.report.rule import decision_in_words, weighting_in_words
from rayx.report.section import Table, sentence_list
from rayx.runs import Record
from rayx.runs.manifest import GIVEN_AGAIN, ModelEntry
from rayx.runs.upgrade import saved_settings
from rayx.trials.log import TrialLog

_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}
_DIGITS = 12
YOUR_CODE = "FILE.py:FUNCTION"


def command(*words: Any) -> str:
    return shlex.join(["rayx", *map(str, words)])


def inputs_of(record: Record) -> list[str]:
    """The flags that name the run's model and its data."""
    model, sources = record.about.model, dict(record.about.sources)
    names = {
        "builtin": model.name,
        "user": model.name if record.has_model_file else YOUR_CODE,
    }
    words = ["--model", names.get(model.family, f"{model.family}:{model.name}")] * bool(
        model.family
    )
    for name, source in sources.items():
        words += [settings.flag(name), YOUR_CODE if source is GIVEN_AGAIN else str(source)]
    return words


def flags_of(
    record: Record, kind: type[settings.Settings], but: Collection[str] = ()
) -> Iterator[str]:
    """Those of its settings that are not the defaults."""
    for name, field in kind.model_fields.items():
        value = saved_settings(record.about).get(name)
        usual = list(field.default) if isinstance(field.default, tuple) else field.default
        if value is None or value == usual or name in (*settings.PoolSettings.model_fields, *but):
            continue
        if isinstance(value, bool):
            yield settings.flag(name if value else f"no_{name}")
        else:
            yield from (settings.flag(name), _typed(value))


def _typed(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={own}" for key, own in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def bounds_in_words(record: Record) -> str:
    search = settings.BoundSettings.model_construct(**record.about.settings)
    loss = loss_bound(record.task, search.epsilon, search.bound)
    return sentence_list(bound.in_words for bound in bounds_of(record.task, search.within, loss))


def audited(log: TrialLog, within: str | None = None, again: str | None = None) -> Table:
    """`within` says what counted as equally good, and `again` is the command that repeats it."""
    if (record := log.record) is None:
        rows = [("Log", log.name), ("Trials", f"{len(log.table):,}")]
        return Table(f"The log {log.name}", ["what", "value"], rows)
    about, task, manifest = record.about, record.task, record.manifest
    rows = [
        ("Run", f"rayx {record.kind}, in {short_path(record.root)}"),
        *_model(record),
        *_data(record),
    ]
    if about.data.splits:
        names = ", ".join(task.names[:12]) + ", …" * (len(task.names) > 12)
        rows.append(("Task", f"{task.name}: {names}"))
    if decision := decision_in_words(task):
        rows.append(("Threshold", decision.removesuffix(".")))
    if weighting := weighting_in_words(record):
        rows.append(("Weights", " ".join(weighting)))
    if within:
        # A run may have its bounds from another inside it, and then only their values are known.
        given = f"{bounds_in_words(record)}: " if "epsilon" in about.settings else ""
        rows.append(("Equally good", f"{given}on validation data, {within}"))
    versions = ", ".join(f"{name} {version}" for name, version in manifest["versions"].items())
    rows += [
        ("Seed", str(about.settings.get("seed"))),
        ("Date", manifest["created"]),
        ("Versions", versions),
    ]
    rows += [("To repeat it", again)] if again else []
    return Table(f"The run “{log.name}”", ["what", "value"], rows)


def _model(record: Record) -> Iterator[tuple[str, str]]:
    model, weights = record.about.model, record.about.sources.get("weights")
    if model.family:
        kind = {"builtin": "rayx's built-in ", "user": "your own, named "}.get(
            model.family, f"{model.family}'s "
        )
        origin = f", with the weights {short_path(weights)}" if isinstance(weights, str) else ""
        yield "Model", f"{kind}{short_path(model.name)}{origin}"
    if model.fingerprint:
        yield "Fingerprint", "{} (SHA-256 of {})".format(*_fingerprint(model))


def _fingerprint(model: ModelEntry) -> tuple[str, str]:
    """Its first digits, and what it was taken of. An older run has only that of a file."""
    if model.outputs_fingerprint:
        return model.outputs_fingerprint[:_DIGITS], "the model's outputs on test samples"
    if model.weights_fingerprint:
        return model.weights_fingerprint[:_DIGITS], "the model's weights"
    return (model.fingerprint or "")[:_DIGITS], "the run's weights file"


def model_name(record: Record) -> str:
    """With its fingerprint. Empty unless the run is about one model."""
    model = record.about.model
    return f"{short_path(model.name)} {_fingerprint(model)[0]}" if model.fingerprint else ""


def _data(record: Record) -> Iterator[tuple[str, str]]:
    source = record.about.sources.get("data") or (record.manifest.get("spec") or {}).get("data")
    if source:
        yield (
            "Data",
            "given in Python, or by your own function"
            if source is GIVEN_AGAIN
            else short_path(source),
        )
    for name, split in record.about.data.splits.items():
        yield (
            f"{_SPLITS[name]} split",
            f"{plural(split.samples, 'sample')} (SHA-256 {split.fingerprint[:_DIGITS]}, as this "
            "run encoded them)",
        )
