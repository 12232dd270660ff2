"""The stages of a sweep: coarse rounds that widen the ranges, the paired trials, the verdicts."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rayx.cluster.session import allocated, workers_for
from rayx.commands.run import open_run
from rayx.commands.sweep.built_in import built_in_task, check_same_task, describe_task
from rayx.commands.sweep.coarse import widen
from rayx.commands.sweep.ranges import Ranges, described, paired_configs
from rayx.commands.sweep.settings import SweepSettings
from rayx.commands.sweep.spec import Spec, read_spec
from rayx.core.feedback import notice, progress_bar
from rayx.core.overwriting import will_read
from rayx.core.summary import Summary, strict_json
from rayx.core.user_code import load_function, names_a_function
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.constants import digested, text_constants, without
from rayx.jobs.trials import TrialRows, TrialRunner
from rayx.runs import Record, RunWriter
from rayx.runs.manifest import GIVEN_AGAIN
from rayx.runs.usage import usage_of
from rayx.settings import DefendSettings, takes
from rayx.trainables.resources import Allocation
from rayx.trainables.shipping import user_code_by_value
from rayx.trials.defense.defending import defend_logs, load_rule
from rayx.trials.log import TrialLog

_SWITCHES = ("until_settled", "keep_weights")


@takes(SweepSettings)
def sweep(
    spec: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Run K·R seed-paired random-search trials of each contender, and defend the comparisons.

    >>> rayx.sweep("examples/optimizers.yaml", "runs/optimizers").defenses[0].conclusion

    Args:
        spec: A YAML file, or a dict of the same keys, which may hold functions and Tune domains.
        out: A new run folder.
        resume_if_exists: If `out` holds this sweep, continue it.
        check: Validate everything, count the trials, and stop.
        progress: Show progress bars.
    """
    settings = SweepSettings.parse(**options)
    plan = _plan(spec, settings, Record(out) if resume_if_exists and Record.is_at(out) else None)
    will_read([plan.data, plan.train])
    spaces = plan.spaces()
    group, recorded = plan.k * len(spaces), _recorded(plan, settings)
    attempt = Attempt(out, "sweep", resume=resume_if_exists)
    with attempt, allocated(settings, group * plan.r) as allocation:
        before = attempt.earlier.about.settings if attempt.earlier else recorded
        attempt.check_same(before | {"contenders": digested(before["contenders"])}, recorded)
        sizes = attempt.earlier.history("r") if attempt.earlier else [plan.r]
        raised = {"r": plan.r} if plan.r > sizes[-1] else {}
        sizes = [*sizes, *raised.values()]
        task = built_in_task(plan, spaces, attempt) if plan.trainable is None else None
        own = load_function(plan.trainable) if isinstance(plan.trainable, str) else plan.trainable
        check_same_task(attempt, task)
        if check:
            coarse = plan.coarse.trials * plan.coarse.rounds * len(spaces) if plan.coarse else 0
            return Summary(
                trials=group * sizes[-1],
                most_coarse_trials=coarse,
                evaluators=allocation.evaluators,
                notices=attempt.notices,
            )
        if finished := attempt.finished(raised):
            return finished
        if raised:
            notice(
                "Extending a sweep gives luck another chance, so the conclusion now needs stronger "
                "evidence. The vote and the split make no such allowance: report both results."
            )
        looks = plan.looks(plan.k * sizes[0]) if len(sizes) == 1 else [plan.k * sizes[-1]]
        head = {"settings": {**recorded, "r": plan.r, "looks": len(looks)}, "spec": _storable(plan)}
        constants, keep = text_constants(*spaces.values()), plan.keep_weights
        here = task and _is_small(
            task, _to_run(spaces, plan, sizes, attempt.earlier), settings, allocation
        )
        with ExitStack() as running:
            if not here:
                allocation = running.enter_context(workers_for(settings, allocation))
                running.enter_context(user_code_by_value())
            pool = asdict(allocation) | ({"evaluators": 0} if here else {})
            writer = attempt.begin(lambda new: head | describe_task(new, task), pool, raised)
            runner: TrialRows
            if task and here:
                from rayx.commands.sweep.here import TrialsHere

                runner = TrialsHere(task, writer, allocation, constants, keep_weights=keep)
            else:
                trainable = task.trainable(keep_weights=keep) if task else own
                runner = TrialRunner(
                    trainable, writer, allocation, settings.timeout, constants, keep_weights=keep
                )
            if plan.coarse:
                spaces = widen(runner, spaces, plan, plan.coarse, progress)
            configs = _configs(spaces, plan, sizes)
            found = _main_stage(runner, writer, configs, plan, looks, progress)
        ranges = {name: without(own, constants) for name, own in _described(spaces).items()}
        return attempt.finish(found, ranges=ranges)


def _to_run(
    spaces: dict[str, Ranges], plan: Spec, sizes: list[int], earlier: Record | None
) -> list[dict[str, Any]]:
    """Configs like those that are left, with the most that the coarse stage may add."""
    coarse = plan.coarse.trials * plan.coarse.rounds if plan.coarse else 0
    configs = [*paired_configs(spaces, coarse, (plan.seed, 0)), *_configs(spaces, plan, sizes)]
    return configs[len(earlier.trials) if earlier else 0 :]


def _is_small(
    task: Any, configs: list[dict[str, Any]], settings: SweepSettings, allocation: Allocation
) -> bool:
    from rayx.commands.sweep.here import is_small  # These import torch.
    from rayx.jobs.here import asks_for_pool

    return not asks_for_pool(settings) and is_small(task, configs, allocation)


def _plan(spec: Any, settings: SweepSettings, earlier: Record | None) -> Spec:
    """The spec, with what the flags change. A switch stays on once a sweep has begun with it."""
    plan, began = read_spec(spec, settings.seed), earlier.about.settings if earlier else {}
    changes: dict[str, Any] = {
        name: True for name in _SWITCHES if getattr(settings, name) or began.get(name)
    }
    if settings.budget:
        r = math.ceil(settings.budget / (plan.k * len(plan.contenders)))
        changes |= {"r": r, "kappa": min(plan.kappa, plan.k * r)}
    return plan.model_copy(update=changes)


def _recorded(plan: Spec, settings: SweepSettings) -> dict[str, Any]:
    """What must be the same when the sweep goes on."""
    rule, spaces = load_rule(plan.rule), plan.spaces()
    plain = {"metric", "mode", "k", "kappa", "delta", "seed", "coarse", "error_rate", *_SWITCHES}
    return plan.model_dump(include=plain) | {
        "rule": getattr(rule, "__name__", rule),
        "compare": plan.pairs,
        "contenders": digested(strict_json(_described(spaces))),
        "threshold": plan.train.get("threshold"),
        "order": list(spaces),
        "timeout": settings.timeout,
    }


def _configs(spaces: dict[str, Ranges], plan: Spec, sizes: list[int]) -> list[dict[str, Any]]:
    """`sizes` are R at first and after each extension. Each extension draws from a stream of its
    own, so the trials before it stay as they were.
    """
    return [
        config
        for at, groups in enumerate(np.diff([0, *sizes]).tolist())
        for config in paired_configs(spaces, plan.k * groups, (plan.seed, at * 2**20))
    ]


def _main_stage(
    runner: TrialRows,
    writer: RunWriter,
    configs: list[dict[str, Any]],
    plan: Spec,
    looks: list[int],
    progress: bool,
) -> dict[str, Any]:
    """Run up to each look in turn, until every comparison has a winner."""
    with progress_bar("Sweeping", len(configs), show=progress) as advance:
        for first, last in pairwise(len(plan.contenders) * size for size in [0, *looks]):
            runner.run(configs[first:last], "main", plan.metric, advance)
            log, early = open_run(writer.root).log(), last < len(configs)
            defenses = _defenses(log, plan, last, None if early else looks[-1] // plan.k)
            if all(found.conclusion["winner"] for found in defenses):
                break
    failed = int((log.table["status"] == "failed").sum())
    outcome = {"trials": last, "stopped_early": early, "failed": failed, "defenses": defenses}
    return outcome | usage_of(log.table)


def _defenses(log: TrialLog, plan: Spec, trials: int, groups: int | None) -> list[Summary]:
    """Each pair's defense on the first `trials`, since a resumed sweep may hold more."""
    given = DefendSettings.parse(rule=plan.rule, **({"k": plan.k, "r": groups} if groups else {}))
    first = replace(log, table=log.table.iloc[:trials])
    return [defend_logs([first], pair, (plan.metric, plan.mode), given) for pair in plan.pairs]


def _storable(plan: Spec) -> dict[str, Any] | None:
    """The spec for `rayx resume`, without its code; None if it holds other objects."""
    spec = {key: value for key, value in dict(plan).items() if value is not None}
    spec |= {"coarse": plan.coarse.model_dump(exclude_none=True)} if plan.coarse else {}
    spec |= where_from(data=plan.data, trainable=plan.trainable)
    if plan.model is not None and (not isinstance(plan.model, str) or names_a_function(plan.model)):
        spec["model"] = GIVEN_AGAIN
    try:
        return dict(json.loads(json.dumps(spec, allow_nan=False)))
    except (TypeError, ValueError):
        return None


def _described(spaces: dict[str, Ranges]) -> dict[str, Any]:
    return {name: described(space) for name, space in spaces.items()}
