"""The logs of other tools. Each has a reader, or is refused with what to export instead."""

import re
import sqlite3
import tempfile
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Any, NoReturn

from rayx.core.errors import InputError, blaming, listing
from rayx.core.location import Location
from rayx.trials.log import TrialLog
from rayx.trials.mlflow_store import read_mlflow
from rayx.trials.optuna_storage import read_database, read_journal
from rayx.trials.trainer_state import TRAINER_STATE, read_state
from rayx.trials.trainings import BestOf, copied_database

_HEAD = 2**16
_A_TABLE = "Write a CSV file with a row for each trial, and columns for its config and results."
Reader = Callable[[Location, str, BestOf], TrialLog]
_STORES = r"mlruns|.*\.(db|sqlite3?)|.*journal.*"
_FORMATS = [
    # What it is; how a file or a folder of it is named; how a file of it begins; what to do.
    (
        "a part of an MLflow store",
        r"meta\.yaml",
        rb"artifact_(location|uri): |(\d{13} \S+ \d+\r?\n)+\Z",
        "Name the store's folder, or that of one experiment.",
    ),
    (
        "a Weights & Biases log",
        r"wandb|.*\.wandb|wandb-(summary|metadata)\.json",
        rb":W&B",
        "Export the project's table of runs as CSV.",
    ),
    (
        "a TensorBoard log",
        r".*\.tfevents\..*",
        rb"(?s).{0,64}brain\.Event:",
        "Download the table of its HParams page as CSV.",
    ),
    (
        "a KerasTuner log",
        r"oracle\.json",
        rb'(?s)\s*\{\s*"trial_id":[^\n]*"hyperparameters":\s*\{"space":',
        _A_TABLE,
    ),
    ("a SMAC run history", r"runhistory\.json", rb'(?s)\s*\{.*"config_origins":', _A_TABLE),
    ("a Sacred run", r"cout\.txt", None, _A_TABLE),
    ("an Aim repository", r"\.aim", None, _A_TABLE),
    ("an HDF5 file", None, rb"\x89HDF", _A_TABLE),
    ("a JSON document", None, rb'(?s)\s*\{[ \t]*\r?\n\s*"', _A_TABLE),
]


def file_of(source: Any) -> Any:
    """Optuna and MLflow name their storage by the URL of a database."""
    if re.match(r"(postgresql|mysql|mssql|redis)(\+\w+)?://", str(source)):
        cure = "Export study.trials_dataframe() or mlflow.search_runs() as CSV."
        _refuse("That address", "a database on a server", cure)
    return str(source).removeprefix("sqlite:///") if isinstance(source, str) else source


def reader_of(file: Location, name: str) -> Reader | None:
    """None for a table. It goes by what the file holds, so that a table may have any name."""
    with file.open() as stream:
        head = stream.read(_HEAD).removeprefix(b"\xef\xbb\xbf")
    if file.name == TRAINER_STATE or re.match(rb'(?s)\s*\{.*"log_history":\s*\[', head):
        return read_state
    if re.match(rb'\s*\{[^\n]*"op_code":[^\n]*"worker_id":', head):
        return read_journal
    if head.startswith(b"SQLite format 3\0"):
        return _reader_of_database(file, name)
    for what, named, start, cure in _FORMATS:
        is_named = named and "." in file.name and re.fullmatch(named, file.name)
        if is_named or (start and re.match(start, head)):
            _refuse(name, what, cure)
    return None


def _reader_of_database(file: Location, name: str) -> Reader:
    with tempfile.TemporaryDirectory(prefix="rayx-") as folder, blaming(f"{name} cannot be read"):
        copy = file_of(copied_database(file, folder))
        with closing(sqlite3.connect(copy)) as database:
            tables = {own for (own,) in database.execute("SELECT name FROM sqlite_master")}
    if not tables & {"studies", "experiments"}:
        _refuse(name, "an SQLite database of neither Optuna nor MLflow", _A_TABLE)
    return read_database if "studies" in tables else read_mlflow


def check_folder(entries: Collection[str], name: str) -> None:
    """For a folder without trials, by the names of what is in it."""
    if stores := sorted(entry for entry in entries if re.fullmatch(_STORES, entry)):
        raise InputError(f"{name} holds no trials itself. Name the log in it: {listing(stores)}.")
    for what, named, _, cure in _FORMATS:
        if named and any(re.fullmatch(named, entry) for entry in entries):
            _refuse(name, what, cure)


def _refuse(name: str, what: str, cure: str) -> NoReturn:
    raise InputError(f"{name} holds {what}, a format that rayx does not read. {cure}")
