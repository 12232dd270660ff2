"""One trial folder of Ray Tune, from 0.8 on, or of Lightning. Only its text files are read."""

import csv
import io
import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.tables.cells import parse_number, printed_scalar
from rayx.tables.frames import flatten, json_rows, read_frame
from rayx.tables.header import Hints
from rayx.tables.names import CONFIG
from rayx.tables.yaml_file import parse_yaml
from rayx.trials.steps import reports_in

TRIAL_FILES = {"result.json", "progress.csv", "params.json"}
_STEPS, _HYPERPARAMETERS = "metrics.csv", "hparams.yaml"
_CONSTANTS = {"True": True, "False": False, "": None, "null": math.nan}


@dataclass
class TuneTrial:
    folder: Location
    reports: list[dict[str, Any]] = field(default_factory=list)
    """Each report, flat but for its `config`."""
    config: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    skipped: Counter[str] = field(default_factory=Counter)
    mutated: bool = False
    """Whether its config changed as it ran, as under PBT."""
    from_tune: bool = True

    def row(self, reports: int | None = None) -> dict[str, Any]:
        """The latest value of everything, as of the first `reports` reports."""
        row: dict[str, Any] = {}
        for report in self.reports[:reports]:
            row.update(report)
        config = row.pop("config", None)
        return {**flatten(config if isinstance(config, dict) else self.config, CONFIG), **row}

    @property
    def last_config(self) -> dict[str, Any]:
        """Nested, as the trainable got it."""
        configs = [report.get("config") for report in self.reports]
        return next((own for own in reversed(configs) if isinstance(own, dict)), self.config)

    def best_report(self, metric: str, mode: str) -> int | None:
        """How many reports lead up to the best value of `metric`."""
        sign = 1 if mode == "min" else -1
        given = (report.get(metric) for report in self.reports)
        numbers = (parse_number(value) if isinstance(value, str) else value for value in given)
        values = [
            (sign * value, count)
            for count, value in enumerate(numbers, 1)
            if isinstance(value, int | float) and not math.isnan(value)
        ]
        return min(values)[1] if values else None


def read_trial(folder: Location, files: list[str]) -> TuneTrial:
    trial = TuneTrial(folder)

    def text(name: str) -> str:
        try:
            return (folder / name).read().decode("utf-8-sig", "replace") if name in files else ""
        except OSError:
            trial.skipped["unreadable files"] += 1
            return ""

    for report in json_rows(text("result.json"), trial.skipped):
        config = report.pop("config", None)
        trial.reports.append({**flatten(report), **({"config": config} if config else {})})
    if not trial.reports:
        trial.reports = _csv_reports(text("progress.csv"), trial.skipped)
    configs = [report["config"] for report in trial.reports if "config" in report]
    trial.mutated = any(config != configs[0] for config in configs)
    if not trial.mutated:
        _drop_repeats(trial)
    if not configs:
        try:
            params = json.loads(text("params.json") or "{}")
            trial.config = params if isinstance(params, dict) else {}
        except (ValueError, RecursionError):
            trial.skipped["unreadable files"] += 1
    if "error.txt" in files:
        trial.error = cause_of(text("error.txt"))
    return trial


def is_lightning(folder: Location, files: list[str]) -> bool:
    return _STEPS in files and (_HYPERPARAMETERS in files or folder.name.startswith("version_"))


def read_lightning(folder: Location, files: list[str]) -> TuneTrial:
    """What Lightning's CSVLogger leaves of one training."""
    trial = TuneTrial(folder, from_tune=False)
    try:
        table, trial.skipped = read_frame(folder / _STEPS, _STEPS, Hints())
        nans = table.attrs.pop("nans", ())
        trial.reports = reports_in(table, nans)
        if _HYPERPARAMETERS in files:
            trial.config = parse_yaml((folder / _HYPERPARAMETERS).read(), _HYPERPARAMETERS)
    except (InputError, OSError):
        trial.skipped["unreadable files"] += 1
    return trial


def cause_of(traceback: str) -> str:
    """The line that names the exception; advice may follow it."""
    lines = [line.strip() for line in traceback.splitlines() if line.strip()]
    named = [line for line in lines if re.match(r"[\w.]*(Error|Exception|Exit|Interrupt)\b", line)]
    return (named or lines or ["an unknown error"])[-1][:500]


def _drop_repeats(trial: TuneTrial) -> None:
    """A restored trial reports some iterations again; the later report is the one that stands."""
    steps = [report.get("training_iteration") for report in trial.reports]
    last = {step: position for position, step in enumerate(steps)}
    if len(last) < len(steps) and None not in last:
        trial.skipped["iterations repeated after a restore"] += len(steps) - len(last)
        trial.reports = [trial.reports[position] for position in sorted(last.values())]


def _csv_reports(text: str, skipped: Counter[str]) -> list[dict[str, Any]]:
    try:
        header, *rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row] or [[]]
    except csv.Error:
        skipped["unreadable files"] += 1
        return []
    if any(parse_number(cell) is not None for cell in header):  # It has lost its header.
        skipped["unreadable files"] += 1
        return []
    if rows and not text.endswith(("\n", "\r")):
        rows[-1] = []  # Tune ends every line, so this one's last cell may be cut.
    whole = [row for row in rows if len(row) == len(header) and row != header]
    skipped["cut or damaged lines"] += sum(len(row) != len(header) for row in rows)
    reports = [{k: _value(k, cell) for k, cell in zip(header, row, strict=True)} for row in whole]
    return [{k: value for k, value in report.items() if value is not None} for report in reports]


def _value(column: str, cell: str) -> Any:
    if cell in _CONSTANTS:
        return _CONSTANTS[cell]
    if column in ("trial_id", "experiment_id", "experiment_tag"):  # 12e45678 is no number.
        return cell
    try:
        return int(cell) if cell.isdecimal() and len(cell) < 19 else float(cell)
    except ValueError:
        return cell if (scalar := printed_scalar(cell)) is None else scalar
