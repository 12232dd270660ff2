"""`rayx demo`: a tour of rayx on scikit-learn's digits, which needs no download."""

from itertools import count
from pathlib import Path

from rayx.jobs.cluster import ray_session
from rayx.jobs.rashomon import rashomon
from rayx.jobs.sweeps.job import sweep
from rayx.jobs.training import train
from rayx.report.analyzing import analyze, write_report
from rayx.runs import check_out
from rayx.summary import Summary

_OPTIMIZERS = {
    "model": "cnn",
    "data": "digits",
    "metric": "test_accuracy",
    "mode": "max",
    "k": 6,
    "r": 5,
    "kappa": 3,
    "config": {"epochs": 5},
    "contenders": {
        "Adam": {"optimizer": "adam", "lr": {"loguniform": [1e-3, 1e-1]}},
        "SGD": {"optimizer": "sgd", "lr": {"loguniform": [3e-2, 1]}},
    },
}


def demo(out: str | Path | None = None, *, progress: bool = False) -> Summary:
    """Train a small network, search its Rashomon set, set Adam against SGD, combine their models,
    and write one report. `out` defaults to a new runs/demo-N.
    """
    folder = Path(
        out or next(f"runs/demo-{n}" for n in count(1) if not Path(f"runs/demo-{n}").exists())
    )
    for name in ("train", "rashomon", "sweep"):
        check_out(folder / name)
    trained = train("mlp", "digits", folder / "train", progress=progress)
    with ray_session():
        found = rashomon(
            "mlp", "digits", folder / "rashomon", weights=trained.out, progress=progress
        )
        swept = sweep(_OPTIMIZERS, folder / "sweep", progress=progress)
    of_set, of_sweep = analyze(found.out, ensemble=False), analyze(swept.out)
    sections = [section for section in (*of_set.sections, *of_sweep.sections) if section.parts]
    report = folder / "report.html"
    write_report(report, "A tour of rayx on digits", sections, of_sweep.notices)
    return Summary(
        out=str(folder),
        train=trained,
        rashomon=found,
        sweep=swept,
        ensemble=of_sweep.ensemble,
        report=str(report),
    )
