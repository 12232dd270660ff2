"""`rayx rashomon`: search for equally good models that disagree with the user's."""

import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis import decide
from rayx.analysis.predictions import of_true_class
from rayx.feedback import collect_notices, notice, progress_bar
from rayx.film.calibration import calibrate_sigma
from rayx.film.objective import Problem, RashomonObjective
from rayx.jobs.attempt import Attempt, noted
from rayx.jobs.cluster import allocated, ray_session, this_machine
from rayx.jobs.forecast import forecast
from rayx.jobs.problem import set_up
from rayx.jobs.training import write_reference
from rayx.jobs.tuning import Candidate, run_rounds, search_seconds
from rayx.models.inference import torch_threads
from rayx.runs import Record, RunWriter, layout
from rayx.runs.rashomon import RashomonSet, advice
from rayx.searchers import LatentSearcher, Rounds
from rayx.searchers.latent import evaluations, round_size
from rayx.settings import RashomonSettings, takes
from rayx.summary import Summary
from rayx.trainables import Channel, EvaluatorPool, RoundTrainable
from rayx.trainables.resources import Allocation

_KEPT_BYTES = 2**30


@takes(RashomonSettings)
def rashomon(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    weights: Any = None,
    val: Any = None,
    test: Any = None,
    ood: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Find models whose validation loss is within ε of `model`'s, and measure how they disagree.

    >>> summary = rayx.rashomon(my_model, {"train": (x, y), "test": (x_test, y_test)}, "runs/a")
    >>> summary.members, summary.ambiguity

    Args:
        model: A trained `nn.Module`, a function that returns one, or any name `--model` takes.
        data: A name, a path, arrays, torch Datasets, or a function that returns them.
        out: A new run folder. `rayx.open_run` opens it.
        weights: A file of weights, the folder of `rayx.train`, or a state dict.
        val, test: Held-out data, in place of those splits of `data`.
        ood: Samples of another kind, against which the scores of doubt are judged.
        resume_if_exists: If `out` holds this run, continue it.
        check: Load everything, estimate time and memory, and stop.
        progress: Show progress bars.
    """
    settings = RashomonSettings.parse(**options)
    with (
        collect_notices() as notices,
        Attempt(out, "rashomon", resume=resume_if_exists) as attempt,
        allocated(settings, round_size(settings)) as allocation,
    ):
        attempt.same_settings(settings.model_dump())
        settings, raised = _with_budget(settings, attempt.earlier)
        _advise_islands(settings, allocation)
        inputs = {"weights": weights, "data": data, "val": val, "test": test, "ood": ood}
        with torch_threads(this_machine().cpus):
            reference, problem = set_up(model, inputs, settings, attempt, progress)
        held_out = sum(map(len, problem.splits.values())) - len(problem.splits["train"])
        member_bytes = 4 * (reference.classes + 3) * held_out
        keep = _KEPT_BYTES // member_bytes if settings.keep is None else settings.keep
        if check:
            disk = member_bytes * min(keep, evaluations(settings))
            return Summary(forecast(problem, allocation, disk), notices=notices)
        if finished := attempt.finished(raised):
            return finished
        options = {"allocation": allocation, "alike": True, "timeout": settings.timeout}
        with (
            ThreadPoolExecutor(1) as meanwhile,
            ray_session(settings),
            EvaluatorPool(RashomonObjective, {"problem": problem}, **options) as pool,
        ):
            channel = Channel()
            (start,) = pool.call("reference")
            RoundTrainable.prewarm()
            for message in start["notices"]:
                notice(message)
            sites = [site.name for site in problem.projection.sites]
            earlier = attempt.earlier
            search = (
                earlier.manifest["search"]
                if earlier
                else {"sigma": _first_step(pool, settings), "keep": keep, "sites": sites}
            )

            def describe(writer: RunWriter) -> dict[str, Any]:
                writer.add_file(layout.FILM, problem.projection.to_bytes())
                description = write_reference(
                    writer, reference, problem.head, start["outputs"], settings
                )
                return {
                    **description,
                    "search": search,
                    "sources": noted(**inputs),
                    "notices": notices,
                }

            writer = attempt.begin(describe, {**asdict(allocation), **start["evaluator"]}, raised)
            with progress_bar("Searching", evaluations(settings), show=progress) as advance:
                rounds, log = (
                    Rounds(_searcher(settings, search["sigma"])),
                    _Log(writer, problem, search["keep"], advance),
                )
                if not earlier or log.replay(earlier, rounds) < evaluations(settings):
                    run_rounds(rounds, pool, channel, writer.root, log.add)
            found, usage = RashomonSet(Record(writer.root)), pool.usage()
            measures = meanwhile.submit(found.measures)  # While Ray shuts down.
        summary = Summary(
            measures.result(),
            epsilon=settings.epsilon,
            bound=settings.bound,
            sigma=search["sigma"],
            sites=len(sites),
            **usage,
            search_seconds=search_seconds(found.record.trials),
            advice=advice(found),
            notices=notices,
        )
        writer.finish(summary)
    return Summary(summary, out=str(out))


def _with_budget(
    settings: RashomonSettings, earlier: Record | None
) -> tuple[RashomonSettings, dict[str, int]]:
    """The settings to go on with, and what they raise. A budget never shrinks."""
    if earlier is None:
        return settings, {}
    before = settings.model_copy(update={"budget": earlier.manifest["settings"]["budget"]})
    if settings.budget and evaluations(settings) > evaluations(before):
        return settings, {"budget": settings.budget}
    return before, {}


def _advise_islands(settings: RashomonSettings, allocation: Allocation) -> None:
    room, size = settings.evaluators or allocation.room, round_size(settings)
    if room > size:
        islands = math.ceil(room * settings.islands / size)
        notice(
            f"There is room for {room} evaluators, but a round has {size} candidates. "
            f"--islands {islands} would fill them."
        )


def _first_step(pool: EvaluatorPool, settings: RashomonSettings) -> float:
    if settings.sigma != "auto":
        return settings.sigma
    return calibrate_sigma(
        lambda probes: pool.call("reach", [(z,) for z in probes]), settings.dim, settings.seed
    )


def _searcher(settings: RashomonSettings, sigma: float) -> LatentSearcher:
    shared = {"dim", "budget", "islands", "start", "covariance", "seed"}
    return LatentSearcher(sigma=sigma, **settings.model_dump(include=shared))


class _Log:
    """Writes each round as a shard. Every member's labels and true-class probabilities are
    stored, which keeps the measures exact; whole outputs only for the first `keep`.
    """

    def __init__(
        self, writer: RunWriter, problem: Problem, keep: int, advance: Callable[[int, str], None]
    ) -> None:
        self._writer, self._keep, self._advance = writer, keep, advance
        self._labels, self._threshold = problem.splits["test"].labels, problem.settings.threshold
        self._members = 0

    def replay(self, earlier: Record, rounds: Rounds) -> int:
        """Tell the searcher what the run holds already. Returns how many evaluations that is."""
        rows = [
            {k: v for k, v in row.items() if k != "failure" or isinstance(v, str)}
            for row in earlier.trials.to_dict("records")
        ]
        proposed = [candidate["z"] for candidate in rounds.replay(rows)]
        if rows and not np.allclose(proposed, earlier.stack("z")[:], atol=1e-6):
            notice(
                "CMA-ES does not retrace its steps on this machine, so the rest of the "
                "search differs from an undisturbed one."
            )
        self._members = sum(row["member"] for row in rows)
        self._advance(len(rows), f"{self._members} members")
        return len(rows)

    def add(self, candidates: list[Candidate]) -> None:
        rows = []
        arrays: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for trial, config, scores, outputs in candidates:
            place = {key: config[key] for key in ("island", "generation")}
            rows.append({"trial": trial, **place, "member": False, **scores})
            arrays["z"][trial] = np.array(config["z"])
            if not scores.get("member"):
                continue
            test = outputs["test_log_probs"]
            smallest = np.min_scalar_type(test.shape[1] - 1)
            arrays["test_predicted"][trial] = decide(test, self._threshold).astype(smallest)
            arrays["test_true_prob"][trial] = np.exp(of_true_class(test, self._labels))
            if self._members < self._keep:
                for name, values in outputs.items():
                    arrays[name][trial] = values
            self._members += 1
        self._writer.add_shard(rows, arrays)
        self._advance(len(rows), f"{self._members} members")
