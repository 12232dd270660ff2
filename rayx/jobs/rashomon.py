"""`rayx rashomon`: search for equally good models that disagree with the user's."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rayx.analysis import decide
from rayx.analysis.predictions import of_true_class
from rayx.data import read_data
from rayx.data.splitting import cut
from rayx.feedback import collect_notices, notice, progress_bar
from rayx.film import Projection, find_sites
from rayx.film.calibration import calibrate_sigma
from rayx.film.objective import Problem, RashomonObjective
from rayx.jobs.cluster import machines_at_hand, ray_session
from rayx.jobs.forecast import forecast
from rayx.jobs.training import post_hoc_head, with_foreign, write_reference
from rayx.jobs.tuning import Candidate, pool_for, run_rounds, search_seconds
from rayx.models.reference import example_inputs, fit, prepare
from rayx.runs import Record, RunWriter, check_out, layout
from rayx.runs.rashomon import RashomonSet, advice
from rayx.searchers import LatentSearcher, Rounds
from rayx.searchers.latent import evaluations, round_size
from rayx.settings import RashomonSettings, takes
from rayx.summary import Summary
from rayx.trainables import Channel, EvaluatorPool, RoundTrainable
from rayx.trainables.resources import allocate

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
        check: Load everything, estimate time and memory, and stop.
        progress: Show progress bars.
    """
    settings = RashomonSettings.parse(**options)
    check_out(out)
    allocation = allocate(settings, machines_at_hand(settings), round_size(settings))
    with collect_notices() as notices:
        reference = prepare(model, read_data(data, val=val, test=test), settings, weights=weights)
        reference = with_foreign(reference, ood)
        splits = {name: reference.splits[name] for name in ("train", "val", "test")}
        splits |= {"ood": reference.splits.ood} if reference.splits.ood else {}
        example = example_inputs(splits["train"], reference.preprocess)
        sites = find_sites(reference.model, example, patterns=settings.sites, skips=settings.skips)
        reference = fit(reference, settings, progress=progress)
        if settings.fitness_samples and settings.fitness_samples < len(splits["train"]):
            splits["train"], _ = cut(splits["train"], settings.fitness_samples, settings.seed)
        projection = Projection.draw(sites, settings.dim, settings.seed)
        problem = Problem(
            reference.model,
            projection,
            splits,
            reference.preprocess,
            reference.class_weights,
            settings,
            post_hoc_head(reference, splits["train"], settings),
        )
        held_out = sum(map(len, splits.values())) - len(splits["train"])
        member_bytes = 4 * (reference.classes + 3) * held_out
        keep = _KEPT_BYTES // member_bytes if settings.keep is None else settings.keep
        if check:
            disk = member_bytes * min(keep, evaluations(settings))
            return Summary(forecast(problem, allocation, disk), notices=notices)
        with (
            ThreadPoolExecutor(1) as meanwhile,
            ray_session(settings),
            pool_for(RashomonObjective, {"problem": problem}, allocation) as pool,
        ):
            channel = Channel()
            (start,) = pool.call("reference")
            RoundTrainable.prewarm()
            for message in start["notices"]:
                notice(message)
            sigma = _first_step(pool, settings)
            writer = RunWriter(out)
            description = write_reference(
                writer, reference, problem.head, start["outputs"], settings
            )
            writer.add_file(layout.FILM, projection.to_bytes())
            search = {"sigma": sigma, "keep": keep, "sites": [site.name for site in sites]}
            ran_on = {**asdict(allocation), **start["evaluator"]}
            writer.begin(
                "rashomon", {**description, "search": search, "pool": ran_on, "notices": notices}
            )
            with progress_bar("Searching", evaluations(settings), show=progress) as advance:
                log = _Log(writer, problem, keep, advance)
                run_rounds(Rounds(_searcher(settings, sigma)), pool, channel, writer.path, log.add)
            found = RashomonSet(Record(writer.path))
            measures = meanwhile.submit(found.measures)  # While Ray shuts down.
    summary = Summary(
        measures.result(),
        epsilon=settings.epsilon,
        bound=settings.bound,
        sigma=sigma,
        sites=len(sites),
        evaluators=allocation.evaluators,
        search_seconds=search_seconds(found.record.trials),
        advice=advice(found),
        notices=notices,
    )
    writer.finish(summary)
    return Summary(summary, out=str(out))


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
