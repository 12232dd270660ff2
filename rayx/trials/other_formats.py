"""Logs of other tools that rayx does not read. Each is refused with what to export instead."""

import re
from collections.abc import Collection
from typing import NoReturn

from rayx.core.errors import InputError
from rayx.core.location import Location

_HEAD = 2**16
_OPTUNA = 'Export it with study.trials_dataframe().to_csv("trials.csv").'
_MLFLOW = 'Export it with mlflow.search_runs().to_csv("trials.csv").'
_A_TABLE = "Write a CSV file with a row for each trial, and columns for its config and results."
_FORMATS = [
    # What it is; how a file or a folder of it is named; how a file of it begins; what to do.
    ("an Optuna journal", None, rb'\s*\{[^\n]*"op_code":[^\n]*"worker_id":', _OPTUNA),
    ("an Optuna database", None, rb"(?s)SQLite format 3\0.*CREATE TABLE studies", _OPTUNA),
    ("an MLflow database", r"mlflow\.db", rb"(?s)SQLite format 3\0.*run_uuid", _MLFLOW),
    ("an SQLite database", None, rb"SQLite format 3\0", _A_TABLE),
    (
        "an MLflow store",
        r"mlruns|meta\.yaml",
        rb"artifact_(location|uri): |(\d{13} \S+ \d+\r?\n)+\Z",
        _MLFLOW,
    ),
    (
        "the state of a Hugging Face Trainer",
        r"trainer_state\.json",
        rb'(?s)\s*\{.*"log_history":\s*\[',
        'Export it with pandas.DataFrame(trainer.state.log_history).to_csv("steps.csv").',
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


def check_address(source: str) -> None:
    """Optuna and MLflow name their storage by the URL of a database."""
    if re.match(r"(sqlite|postgresql|mysql|redis)(\+\w+)?://", source):
        _refuse("That address", "a database", f"From Optuna: {_OPTUNA} From MLflow: {_MLFLOW}")


def check_file(file: Location, name: str) -> None:
    """By what the file holds, so that a table may have any name."""
    with file.open() as stream:
        head = stream.read(_HEAD).removeprefix(b"\xef\xbb\xbf")
    for what, named, start, cure in _FORMATS:
        is_named = named and "." in file.name and re.fullmatch(named, file.name)
        if is_named or (start and re.match(start, head)):
            _refuse(name, what, cure)


def check_folder(entries: Collection[str], name: str) -> None:
    """For a folder without trials, by the names of what is in it."""
    for what, named, _, cure in _FORMATS:
        if named and any(re.fullmatch(named, entry) for entry in entries):
            _refuse(name, what, cure)


def _refuse(name: str, what: str, cure: str) -> NoReturn:
    raise InputError(f"{name} holds {what}, a format that rayx does not read. {cure}")
