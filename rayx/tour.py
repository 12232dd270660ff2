"""`rayx demo`: a tour of rayx on scikit-learn's digits, which needs no download."""

from itertools import count
from pathlib import Path
from typing import Any

from rayx.cluster.session import ray_session
from rayx.core.summary import Summary
from rayx.defense.job import sweep
from rayx.ensembles.job import nes
from rayx.models.job import train
from rayx.multiplicity.job import rashomon
from rayx.report.analyzing import analyze, write_report
from rayx.runs import check_out
from rayx.settings import DeviceSettings, takes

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


@takes(DeviceSettings)
def demo(out: str | Path | None = None, *, progress: bool = False, **options: Any) -> Summary:
    """Train a small network, search its Rashomon set, search for an ensemble, set Adam against
    SGD, combine their models, and write one report. `out` defaults to a new runs/demo-N.
    """
    DeviceSettings.parse(**options)
    folder = Path(
        out or next(f"runs/demo-{n}" for n in count(1) if not Path(f"runs/demo-{n}").exists())
    )
    for name in ("train", "rashomon", "nes", "sweep"):
        check_out(folder / name)
    trained = train("mlp", "digits", folder / "train", progress=progress)
    with ray_session():
        found = rashomon(
            "mlp", "digits", folder / "rashomon", weights=trained.out, progress=progress
        )
        searched = nes(
            "digits",
            folder / "nes",
            budget=19,
            ensemble_size=3,
            proxy_epochs=2,
            final_epochs=6,
            progress=progress,
        )
        swept = sweep(_OPTIMIZERS, folder / "sweep", progress=progress)
    of_set = analyze(found.out, ensemble=False, uncertainty=False)
    of_sweep = analyze(swept.out, uncertainty=False)
    of_nes = analyze(searched.out, ensemble=False)
    every = (*of_set.sections, *of_nes.sections, *of_sweep.sections)
    sections = [section for section in every if section.parts]
    report = folder / "report.html"
    write_report(report, "A tour of rayx on digits", sections, of_sweep.notices)
    return Summary(
        out=str(folder),
        train=trained,
        rashomon=found,
        nes=searched,
        sweep=swept,
        ensemble=of_sweep.ensemble,
        uncertainty=of_nes.uncertainty,
        report=str(report),
    )
