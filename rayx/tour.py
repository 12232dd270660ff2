"""`rayx demo`: a tour of rayx on made-up loan applications, which needs no download."""

import gc
import os
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from rayx.analyzing import Analysis, analyze
from rayx.commands import part
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices, progress_bar
from rayx.core.summary import Summary
from rayx.data.loans import synthetic_loans
from rayx.report.contents import write_report
from rayx.report.section import Report
from rayx.runs import check_out
from rayx.settings import DeviceSettings, takes
from rayx.tables.exports import save

_RUNS = ("train", "stability", "contest", "alternatives", "rashomon", "nes", "sweep")
_ABOUT = (
    "The data is synthetic: 20,000 made-up loan applications. A small network predicts who "
    "repays. It is not told the applicants' sex, but the women earn less, so it approves fewer "
    "of them."
)
_COLUMNS: dict[str, Any] = {"label": "outcome", "id_column": "applicant", "drop": "sex"}
_ENSEMBLE = {
    "budget": 28,
    "ensemble_size": 4,
    "proxy_samples": 6000,
    "proxy_epochs": 2,
    "final_epochs": 3,
    "candidates": 300,
}
_OPTIMIZERS = {
    "model": "mlp",
    "metric": "test_loss",
    "mode": "min",
    "k": 3,
    "r": 5,
    "kappa": 3,
    "train": {**_COLUMNS, "post_hoc": False},
    "config": {"epochs": 1},
    "contenders": {
        "Adam": {"optimizer": "adam", "lr": {"loguniform": [3e-4, 3e-2]}},
        "SGD": {"optimizer": "sgd", "lr": {"loguniform": [1e-2, 1]}},
    },
}


@takes(DeviceSettings)
def demo(out: str | Path | None = None, *, progress: bool = False, **options: Any) -> Summary:
    """Train a small network, see which decisions retraining would change, contest some, find a
    fairer model, search for an ensemble, set Adam against SGD, and write one report.

    `out` defaults to a new runs/demo-N.
    """
    DeviceSettings.parse(**options)
    folder = Path(
        out or next(f"runs/demo-{n}" for n in count(1) if not Path(f"runs/demo-{n}").exists())
    )
    for name in _RUNS:
        check_out(folder / name)
    for file in filter(os.path.lexists, (folder / "loans.csv", folder / "report.html")):
        raise InputError(f"{file} exists already, and the demo would write it. Choose a new --out.")
    save(data := folder / "loans.csv", synthetic_loans().to_csv(index=False).encode())
    shared = {"data": data, **_COLUMNS, **options}
    threads, runs = max(1, cpu_count() - 1), dict[str, Summary]()
    with ProcessPoolExecutor(1) as other:

        def beside(name: str, **given: Any) -> Future[Summary]:
            return other.submit(_quietly, name, out=folder / name, **given)

        def here(name: str, **given: Any) -> None:
            runs[name] = _run(name, threads, out=folder / name, progress=progress, **given)

        later = {
            "nes": beside("nes", **_ENSEMBLE, **shared),
            "sweep": beside("sweep", spec=_OPTIMIZERS | {"data": str(data)}, **options),
        }
        here("train", model="mlp", **shared)
        shared |= {"model": "mlp", "weights": runs["train"].out, "post_hoc": False}
        later["alternatives"] = beside("alternatives", protected="sex", **shared)
        other.shutdown(wait=False)  # So that its slow exit overlaps with the work here.
        here("stability", by="sex", refits=6, **shared)
        here("contest", limit=64, epsilon=0.01, **shared)
        here("rashomon", budget=100, epsilon=0.01, **shared)
        with progress_bar("Finishing the other searches", len(later), show=progress) as advance:
            for name, job in later.items():
                runs[name] = job.result()
                advance(1, name)
    with collect_notices():
        of_nes = analyze(runs["nes"].out, ensemble=False)
        of_sweep = analyze(runs["sweep"].out, uncertainty=False, importance=False)
        parts = [analyze(runs[name].out) for name in ("stability", "contest", "alternatives")]
        parts += [
            analyze(runs["rashomon"].out, ensemble=False, uncertainty=False),
            of_nes,
            of_sweep,
        ]
    write_report(report := folder / "report.html", page := _joined(parts))
    return Summary(
        runs,
        out=str(folder),
        about=_ABOUT,
        answers=[answer.saved() for answer in page.answers],
        ensemble=of_sweep.ensemble,
        uncertainty=of_nes.uncertainty,
        report=str(report),
    )


def _run(command: str, threads: int, **given: Any) -> Summary:
    """Each process imports only what its own commands need, and both do that at the same time."""
    from rayx.models.inference import torch_threads

    with torch_threads(threads):
        return part(command, "job")(**given)


def _quietly(command: str, **given: Any) -> Summary:
    """In the second process. The command's notices are in its summary."""
    gc.set_threshold(100_000)  # As the command line does.
    with collect_notices(quietly=True):
        return _run(command, 1, **given)


def _joined(parts: list[Analysis]) -> Report:
    """Of the sweep's answers, only the comparison."""
    pages = {f"run {own.page.title}": own.page for own in parts}
    answers = [[replace(own, run=run) for own in page.answers] for run, page in pages.items()]
    return Report(
        "A tour of rayx, on synthetic loan applications",
        [*chain(*answers[:-1]), answers[-1][0]],
        [table for page in pages.values() for table in page.audited],
        [
            replace(own, run=run)
            for run, page in pages.items()
            for own in page.sections
            if own.parts
        ],
        [_ABOUT],
        lambda: [own | {"run": run} for run, page in pages.items() for own in page.cases()],
    )
