"""The names in a run folder. docs/run-format.md describes what they hold."""

from rayx.core.location import Location

FORMAT_VERSION = 1

MANIFEST = "rayx.json"
SUMMARY = "summary.json"
WEIGHTS = "weights.safetensors"
FILM = "film.safetensors"
ESTIMATOR = "estimator.model"
ENSEMBLE = "ensemble.json"
SAMPLES = "samples"
REFERENCE = "reference"
HEADS = "heads"
SHARDS = "shards"
TUNE = "tune"
CURVES = "curves"
ATTEMPTS = "attempts"
LOCK = ".rayx-lock"

ROWS = "rows.parquet"
MARKER = "shard.json"
CURVATURE = f"{REFERENCE}/curvature.safetensors"
CASES = "cases.csv"
PROFILE = f"{SAMPLES}/profile.json"
THUMBNAILS = f"{SAMPLES}/test_thumbnails.npy"

PREDICTIONS = "rayx_predictions"
"""In the Tune folder of a trial that called `log_predictions` or `log_weights`."""
TRIAL_HEAD = "head.safetensors"
"""In that folder, once `rayx uncertainty` has fitted one."""

OWN_NAMES = (
    MANIFEST,
    SUMMARY,
    WEIGHTS,
    FILM,
    ESTIMATOR,
    ENSEMBLE,
    SAMPLES,
    REFERENCE,
    HEADS,
    SHARDS,
    TUNE,
    CURVES,
    ATTEMPTS,
)

RESERVED = {*OWN_NAMES, CASES, "frontier.csv", "reliance.csv"}
"""No other command may write a file of such a name into a run."""

REFERENCE_TRIAL = -1
"""Stands for the reference in a shard that was added to a finished run."""


def head_file(trial: int | None) -> str:
    return f"{HEADS}/{'reference' if trial is None else trial}.safetensors"


def later_head_file(trial: int | None) -> str:
    """Files never change, so this takes the place of a head without scores of familiarity."""
    return head_file(trial).replace(".safetensors", ".later.safetensors")


def cells_file(samples: str) -> str:
    """The rows of the user's table, for the test split or a list of cases."""
    return f"{SAMPLES}/{samples}_cells.parquet"


def column_scores_file(split: str, fingerprint: str | None = None) -> str:
    """A run may have several --ood sets, which their `fingerprint` tells apart."""
    return f"{SAMPLES}/{split}{f'-{fingerprint[:16]}' if fingerprint else ''}_columns.npy"


def groups_file(split: str) -> str:
    return f"{SAMPLES}/{split}_groups.npy"


def clusters_file(split: str) -> str:
    return f"{SAMPLES}/{split}_clusters.npy"


def hashes_file(split: str, kind: str) -> str:
    return f"{SAMPLES}/{split}_{kind}_hashes.npy"


def next_attempt(run: Location) -> str:
    """The name, inside the run's folder for Tune, under which the next trials go."""
    return f"attempt-{len((run / TUNE).entries()[0]) + 1}"


def trial_folder(trial: int) -> str:
    """Of a sweep's trial, inside Tune's folder."""
    return f"trial-{trial:06d}"
