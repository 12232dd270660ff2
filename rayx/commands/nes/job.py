"""From data to a trained ensemble."""

import hashlib
import json
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from rayx.cluster import internals
from rayx.cluster.session import allocated, workers_for
from rayx.cluster.tuning import run_tuner
from rayx.commands.nes.forecast import forecast, is_small
from rayx.commands.nes.log import TrainingLog
from rayx.commands.nes.pool import TrainingPool
from rayx.commands.nes.results import FoundEnsemble
from rayx.commands.nes.settings import NESSettings
from rayx.core.errors import InputError, blaming
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary, strict_json
from rayx.data import Cut, Data, Preprocess, complete_splits, read_data
from rayx.data.absent import check_classes
from rayx.data.ood import with_ood
from rayx.data.schema import ReadContext
from rayx.data.split import parts_of
from rayx.data.splitting import cut
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.forecast import as_evaluator
from rayx.jobs.here import asks_for_pool
from rayx.jobs.writing import write_data
from rayx.models.architecture import seeded
from rayx.models.checks import check_on_device, checked_output
from rayx.models.probe import check_probe, take_probe, with_made_up_weights
from rayx.models.reference import describe_inputs, example_inputs, input_shape, with_encoding
from rayx.nas.methods import Finding
from rayx.nas.recipes import VAL_SAMPLES, recipes
from rayx.nas.spaces import BUILT_IN, find_space
from rayx.nas.training import Trainer, Training
from rayx.runs import Record, RunWriter, layout
from rayx.runs.usage import usage_of
from rayx.searchers import EnsembleSearcher
from rayx.settings import MethodSettings, TrainSettings, takes
from rayx.trainables import ArchitectureTrainable, Channel
from rayx.trainables.resources import Allocation


@takes(NESSettings)
def nes(
    data: Any,
    out: str | Path,
    *,
    space: Any = None,
    pool: str | Path | None = None,
    val: Any = None,
    test: Any = None,
    ood: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Search for architectures that make a good ensemble, and train it.

    >>> summary = rayx.nes("digits", "runs/nes", budget=16)
    >>> ensemble = rayx.open_run("runs/nes").ensemble()

    Args:
        data: A name, a path, arrays, torch Datasets, or a function that returns them.
        out: A new run folder.
        space: 'nb201' (the default for images), 'darts', 'mlp' (the default for tables), a
            `rayx.nas.Space`, or 'file.py:function'.
        pool: An earlier run. Its cells are the candidates, its trainings are reused, and its
            settings are the defaults.
        val, test: Held-out data, in place of those splits of `data`.
        ood: Samples of another kind, against which the uncertainty scores are judged.
        resume_if_exists: If `out` holds this run, continue it.
        check: Load everything, estimate the time, and stop.
        progress: Show a progress bar.
    """
    reused = None if pool is None else TrainingPool(pool)
    settings = NESSettings.parse(**{**(reused.defaults() if reused else {}), **options})
    most = settings.ensemble_size if settings.method == "random" else settings.budget
    attempt = Attempt(out, "nes", resume=resume_if_exists)
    with attempt, allocated(settings, most) as allocation:
        settings, earlier = attempt.continued(settings), attempt.earlier
        known = earlier.task.as_trained() if earlier else None
        schema = earlier.about.model.schema_ if earlier else None
        context = ReadContext(settings, schema, task=known)
        given = replace(read_data(data, val=val, test=test, context=context), goes_on=bool(earlier))
        name, cells = find_space(_usual_space(given, settings, reused) if space is None else space)
        budgets = _budgets(settings, earlier, name)
        settings = settings.model_copy(update={"budget": budgets[-1]})
        extended = earlier and budgets != earlier.history("budget")
        raised = {"budget": settings.budget} if extended else {}
        only_members = settings.method == "random"
        trainings = settings.ensemble_size * len(budgets) if only_members else settings.budget
        seed = reused.search["training_seed"] if reused else settings.seed
        trainer = prepare_trainer(given, name, cells, settings, seed)
        trainer = replace(trainer, splits=with_ood(trainer.splits, ood))
        attempt.check_data(trainer.splits)
        network = with_made_up_weights(_first_network(trainer))
        check_probe(network, earlier.about.probe if earlier else None, str(out))
        pooled = reused.open_for(trainer, name) if reused else []
        drawn_from = {"seed": seed, "cells": hashlib.sha256("\n".join(pooled).encode()).hexdigest()}
        if earlier and earlier.manifest.get("drawn_from", drawn_from) != drawn_from:
            raise InputError(
                f"{out} was started with another --pool, or that has grown. Give the same."
            )
        if check:
            return forecast(trainer, settings, trainings, allocation).summary(attempt.notices)
        if finished := attempt.finished(raised):
            return finished
        rest = {
            "sources": where_from(data=data, val=val, test=test, ood=ood, pool=pool),
            "drawn_from": drawn_from,
            "probe": take_probe(network, example_inputs(trainer.splits.train, trainer.preprocess)),
        }
        writer = attempt.begin(
            lambda new: _describe(new, trainer, name, settings) | rest, asdict(allocation), raised
        )
        with progress_bar("Searching", trainings, show=progress) as advance:
            log = TrainingLog(writer, trainer, reused, advance)
            searcher = EnsembleSearcher(
                cells,
                trainer.splits.val.labels,
                log.outputs,
                pool=pooled,
                earlier=budgets[:-1],
                recall=log.recall,
                task=trainer.task,
                untrained=trainer.zero_cost,
                **settings.model_dump(include=set(MethodSettings.model_fields)),
            )
            if earlier:
                searcher.set_state(searcher.get_state() | {"finished": log.take_over(earlier)})
            left = trainings - (len(earlier.trials) if earlier else 0)
            if not asks_for_pool(settings) and is_small(trainer, settings, left, allocation):
                _train_here(trainer, searcher, log, allocation)
            elif searcher.next_training() is not None:
                _train_all(trainer, searcher, log, writer, settings, allocation)
        assert searcher.finding
        _write_ensemble(writer, trainer, searcher.finding, settings)
        found = FoundEnsemble(Record(writer.root))
        for caveat in found.caveats():
            notice(caveat)
        return attempt.finish(found.measures(), **usage_of(found.record.trials))


def _usual_space(data: Data, settings: NESSettings, pool: TrainingPool | None) -> str:
    if pool and not pool.search["space"].startswith("user:"):
        return str(pool.search["space"])
    if all(part.ndim < 3 for part in parts_of(next(iter(data.splits.values())).inputs)):
        return "mlp"
    return "darts" if settings.preset == "paper" else "nb201"


def _budgets(settings: NESSettings, earlier: Record | None, space: str) -> list[int]:
    """The total that the run started with, and each that it has been extended to."""
    if earlier is None:
        return [settings.budget]
    if earlier.about.search["space"] != space:
        raise InputError(f"The run searched {earlier.about.search['space']}, not {space}.")
    budgets = earlier.history("budget")
    if settings.budget <= budgets[-1]:
        return budgets
    if settings.budget <= budgets[-1] + settings.ensemble_size:
        raise InputError(
            "An extension trains new members, so --budget must be above "
            f"{budgets[-1] + settings.ensemble_size}."
        )
    return [*budgets, settings.budget]


def prepare_trainer(data: Any, name: str, space: Any, settings: NESSettings, seed: int) -> Trainer:
    """The trainer, once a network of the space is seen to accept the data."""
    splits = complete_splits(data, Cut.for_training(data, settings.split_seed), settings.split_seed)
    splits = replace(splits, task=splits.task.for_training(splits.targets, "auto"))
    most = settings.val_samples or VAL_SAMPLES[settings.preset]
    if len(splits.val) > most:
        splits = replace(splits, val=cut(splits.val, most, settings.split_seed)[0])
    if not data.goes_on:
        check_classes(splits, splits.task)
    preprocess = with_encoding(Preprocess(settings.mean, settings.std, settings.resize), splits)
    preprocess = replace(preprocess, reorder=name in BUILT_IN)
    preprocess.check(splits.train)
    proxy, final = recipes(settings, name, input_shape(splits.train, preprocess), len(splits.train))
    final = final if settings.final else proxy
    trainer = Trainer(space, splits, preprocess, proxy, final, seed, settings.post_hoc)
    with blaming(f"The space {name} failed"):
        network = _first_network(trainer)
    check_on_device(network, splits.train, preprocess)
    task, output = splits.task, checked_output(network, splits, preprocess)
    if task.for_model(output, splits.targets, TrainSettings()).width != task.width:
        raise InputError(
            f"The networks of {name} have {output.shape[1]} outputs, not the {task.width} asked "
            "for."
        )
    return trainer


def _first_network(trainer: Trainer) -> Any:
    space, random = trainer.space, np.random.default_rng(0)
    cell = space.mutate(space.sample(random), random)
    if not isinstance(cell, str) or not space.graph(cell).key:
        raise TypeError(f"a cell must be text, not {type(cell).__name__}")
    with seeded(0):
        return trainer.build(Training(cell)).eval()


def _describe(
    writer: RunWriter, trainer: Trainer, space: str, settings: NESSettings
) -> dict[str, Any]:
    recipes = {"proxy": asdict(trainer.proxy), "final": asdict(trainer.final)}
    search = {"space": space, "training_seed": trainer.seed, **recipes}
    model = {"outputs": trainer.task.width, **describe_inputs(trainer.splits, trainer.preprocess)}
    data = write_data(writer, trainer.splits, trainer.task, samples=settings.samples)
    return {"settings": settings.model_dump(), "search": search, "model": model, **data}


def _train_here(
    trainer: Trainer, searcher: EnsembleSearcher, log: TrainingLog, allocation: Allocation
) -> None:
    with as_evaluator(allocation) as device, seeded(0):
        while isinstance(config := searcher.suggest("here"), dict):
            started, training = time.time(), Training.of(config)
            product = trainer.product(training, device)
            product.scores.update(eval_started=started, eval_seconds=time.time() - started)
            log.add(config["number"], training, product)
            searcher.on_trial_complete("here", product.scores)


def _train_all(
    trainer: Trainer,
    searcher: EnsembleSearcher,
    log: TrainingLog,
    writer: RunWriter,
    settings: NESSettings,
    allocation: Allocation,
) -> None:
    with workers_for(settings, allocation) as allocation, ExitStack() as patches:
        internals.keep_idle_workers(patches)
        log.channel = channel = Channel()
        cpus, gpus = allocation.place.cpus, allocation.gpus
        try:
            run_tuner(
                ArchitectureTrainable.on(trainer, channel, cpus=cpus, gpus=gpus),
                writer.root,
                log,
                fail_fast=False,
                retries=3,
                timeout=settings.timeout,
                search_alg=searcher,
                allocation=allocation,
                trial_dirname_creator=lambda trial: f"trial-{trial.config['number']:06d}",
            )
        finally:
            channel.close()


def _write_ensemble(
    writer: RunWriter, trainer: Trainer, finding: Finding, settings: NESSettings
) -> None:
    record = Record(writer.root)
    trials = record.trials.set_index("trial")
    members = [n for n in finding.members if n in record.outputs("test").ids]
    if not members:
        causes = trials["failure"].dropna() if "failure" in trials else ["no connected cell"]
        raise InputError(
            f"No member could be trained: {list(causes)[-1]}. Try a lower --lr or a smaller "
            f"network, with --pool {writer.root} to reuse the proxies."
        )
    if len(members) < settings.ensemble_size:
        notice(f"Only {len(members)} of the {settings.ensemble_size} members could be trained.")
    graphs = [asdict(trainer.space.graph(trials["cell"][number])) for number in members]
    content = {"members": members, "graphs": graphs, "surrogates": finding.surrogates}
    writer.add_file(layout.ENSEMBLE, json.dumps(strict_json(content)).encode())
