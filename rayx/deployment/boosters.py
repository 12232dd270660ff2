"""One trial's booster, from the checkpoints that Tune's XGBoost and LightGBM callbacks write."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rayx.core.errors import InputError, blaming
from rayx.core.location import Location
from rayx.core.summary import Summary
from rayx.models.kinds.files import module_for
from rayx.models.trial_models import checkpoints_of
from rayx.runs.targets import check_target
from rayx.settings import ExportSettings
from rayx.tables.exports import save
from rayx.trials.checkpointed import CHECKPOINT
from rayx.trials.choosing import best_first
from rayx.trials.log import TrialLog
from rayx.trials.reading import objective
from rayx.trials.tune_trial import TuneTrial

_SUFFIXES = {"xgboost": (".json", ".ubj"), "lightgbm": (".txt",)}
_STARTS = {"xgboost": (b"{L", b'{"learner"'), "lightgbm": (b"tree\n", b"tree\r\n")}


class Saved(NamedTuple):
    """A booster in a checkpoint."""

    library: str
    file: Location
    reports: TuneTrial
    """Its trial, up to the report of that checkpoint."""


def saved_booster(trial: TuneTrial) -> Saved | None:
    """That of a trial's latest checkpoint, whatever its file is called."""
    for name in checkpoints_of(trial.folder)[-1:]:
        saved = [at for at, own in enumerate(trial.reports, 1) if own.get(CHECKPOINT) == name]
        until = replace(trial, reports=trial.reports[: max(saved, default=None)])
        for file in (trial.folder / name / own for own in (trial.folder / name).entries()[1]):
            with file.open() as content:
                start = content.read(16)
            for library in (own for own in _STARTS if start.startswith(_STARTS[own])):
                return Saved(library, file, until)
    return None


def is_for_a_booster(out: str | Path) -> bool:
    return any(str(out).lower().endswith(suffixes) for suffixes in _SUFFIXES.values())


def write_booster(log: TrialLog, out: str | Path, settings: ExportSettings) -> Summary:
    """That of the best trial. Under --scope best it is cut after its best round."""
    sound = log.table["trial"][log.table["status"] != "failed"]
    saved = {trial: own for trial in sound if (own := saved_booster(log.tune_trials[trial]))}
    if not saved:
        raise InputError(
            f"No trial of {log.name} has an XGBoost or LightGBM model in a checkpoint. For a "
            "network, --out must end in .safetensors, .pt2 or .onnx."
        )
    trial, counts, logged = next(iter(saved)), {}, {}
    if goal := objective([log], settings.reading):
        metric = log.column(goal[0], "metric")
        if settings.scope == "best":
            counts = {key: own.reports.best_report(metric, goal[1]) for key, own in saved.items()}
        values = {key: own.reports.row(counts.get(key)).get(metric) for key, own in saved.items()}
        log = replace(log, table=log.table.assign(**{metric: log.table["trial"].map(values)}))
        trial = (*best_first([log], list(saved), goal), trial)[0]
        logged = {metric: values[trial]}
    elif len(saved) > 1 or settings.scope == "best":
        raise InputError(
            "Name the --metric by which to choose, or one trial with --where trial=ID."
        )
    check_target(out, _SUFFIXES[saved[trial].library], overwrite=settings.overwrite)
    content, rounds = _cut(saved[trial], counts.get(trial), Path(out).suffix.lower())
    save(out, content)
    return Summary(members=1, r=None, trials=[trial], rounds=rounds, logged=logged, validation=None)


def _cut(saved: Saved, reports: int | None, suffix: str) -> tuple[bytes, int]:
    """The file as it was after so many reports, or else whole; and its rounds."""
    library = module_for(saved.library, saved.file)
    with blaming(f"{saved.library} cannot read {saved.file}"):
        whole = library.rounds_in(content := saved.file.read())
        # Tune's callbacks report each round, and XGBoost's once more with its last checkpoint.
        if reports and len(saved.reports.reports) not in (whole, whole + 1):
            raise InputError(
                f"--scope best needs a report for each round, and {saved.file} has {whole:,} "
                f"rounds for {len(saved.reports.reports):,} reports."
            )
        cut = library.first_rounds(content, min(reports or whole, whole), suffix)
        return cut, library.rounds_in(cut)
