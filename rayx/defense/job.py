"""The stages of a sweep: coarse rounds that widen the ranges, the paired trials, the verdicts."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune

from rayx.analysis.ranges import best_edge
from rayx.cluster.session import allocated, workers_for
from rayx.core.errors import InputError, nearest
from rayx.core.feedback import notice, progress_bar
from rayx.core.summary import Summary, strict_json
from rayx.core.user_code import load_function, names_a_function
from rayx.defense.defending import defend_logs, load_rule
from rayx.defense.ranges import Choice, Range, Space, config_at, described, draw
from rayx.defense.spec import Coarse, Spec, read_spec
from rayx.defense.trials import TrialRunner
from rayx.runs import Record, RunWriter
from rayx.runs.attempt import GIVEN_AGAIN, Attempt, predated, where_from
from rayx.runs.usage import usage_of
from rayx.settings import DefendSettings, SweepSettings, takes
from rayx.trainables.shipping import user_code_by_value
from rayx.trials.log import TrialLog
from rayx.trials.reading import read_run

# The coarse stage has few trials, so it widens on weaker evidence than `defend` warns on.
_COARSE_MARGIN = 0.25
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
    plan = read_spec(spec, settings.seed)
    began = Record(out).about.settings if resume_if_exists and Record.is_at(out) else {}
    switched_on = [name for name in _SWITCHES if getattr(settings, name) or began.get(name)]
    plan = plan.model_copy(update=dict.fromkeys(switched_on, True))
    spaces, rule = plan.spaces(), load_rule(plan.rule)
    group = plan.k * len(spaces)
    if settings.budget:
        r = math.ceil(settings.budget / group)
        plan = plan.model_copy(update={"r": r, "kappa": min(plan.kappa, plan.k * r)})
    with (
        Attempt(out, "sweep", resume=resume_if_exists) as attempt,
        allocated(settings, group * plan.r) as allocation,
    ):
        recorded = plan.model_dump(
            include={
                "metric",
                "mode",
                "k",
                "kappa",
                "delta",
                "seed",
                "coarse",
                "error_rate",
                *_SWITCHES,
            }
        )
        recorded |= {"rule": getattr(rule, "__name__", rule), "compare": plan.pairs}
        recorded |= {"contenders": _described(spaces), "threshold": plan.train.get("threshold")}
        recorded |= {"order": list(spaces), "timeout": settings.timeout}
        attempt.check_same(attempt.earlier.about.settings if attempt.earlier else {}, recorded)
        sizes = attempt.earlier.history("r") if attempt.earlier else [plan.r]
        raised = {"r": plan.r} if plan.r > sizes[-1] else {}
        sizes = [*sizes, *raised.values()]
        task = _built_in(plan, spaces, attempt) if plan.trainable is None else None
        own = load_function(plan.trainable) if isinstance(plan.trainable, str) else plan.trainable
        _same_task(attempt, task)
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
        with workers_for(settings, allocation) as allocation, user_code_by_value():
            writer = attempt.begin(
                lambda new: head | _describe_data(new, task), asdict(allocation), raised
            )
            resources = {"cpu": allocation.place.cpus, "gpu": allocation.gpus}
            trainable = task.trainable(keep_weights=plan.keep_weights) if task else own
            runner = TrialRunner(
                tune.with_resources(trainable, resources),
                writer,
                allocation,
                settings.timeout,
                keep_weights=plan.keep_weights,
            )
            if plan.coarse:
                spaces = _widen(runner, spaces, plan, plan.coarse, progress)
            # Each extension draws from a stream of its own, so the trials before it stay as they
            # were.
            blocks = enumerate(np.diff([0, *sizes]).tolist())
            configs = [
                c for at, r in blocks for c in _paired(spaces, plan.k * r, (plan.seed, at * 2**20))
            ]
            with progress_bar("Sweeping", len(configs), show=progress) as advance:
                for first, last in pairwise(len(spaces) * size for size in [0, *looks]):
                    runner.run(configs[first:last], "main", plan.metric, advance)
                    log, early = read_run(writer.root), last < len(configs)
                    defenses = _defenses(log, plan, last, None if early else sizes[-1])
                    if all(found.conclusion["winner"] for found in defenses):
                        break
        return attempt.finish(
            trials=last,
            stopped_early=early,
            failed=int((log.table["status"] == "failed").sum()),
            ranges=_described(spaces),
            defenses=defenses,
            **usage_of(log.table),
        )


def _defenses(log: TrialLog, plan: Spec, trials: int, groups: int | None) -> list[Summary]:
    """Of the first `trials`: a resumed sweep may hold more, and must judge as it did before."""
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


def _same_task(attempt: Attempt, task: Any) -> None:
    if attempt.earlier is None:
        return
    before = dict(attempt.earlier.manifest)
    if task and "train" in before:
        task.settings = task.settings.model_copy(update=predated(before["train"], task.settings))
        before["train"] = strict_json(
            task.settings.parse(**before["train"]).model_dump(exclude_unset=True)
        )
    now = strict_json(_about(task))
    for key in ("model", "train"):
        own, earlier = now.get(key, {}), before.get(key, {})
        if bool(own) != bool(earlier) or any(
            own.get(name) != value for name, value in earlier.items()
        ):
            raise InputError(
                f"The sweep was started with another `{key}`. Give the same, or choose a new --out."
            )
    if task:
        from rayx.models.probe import check_probe

        attempt.check_data(task.reference.splits)
        if probe := attempt.earlier.about.probe:
            check_probe(task.made_up()[0], probe, str(attempt.earlier.root))


def _about(task: Any) -> dict[str, Any]:
    if task is None:
        return {}
    from rayx.models.reference import describe_inputs

    reference, architecture = task.reference, task.reference.architecture
    return {
        "model": {
            "family": architecture.family,
            "name": architecture.name,
            "outputs": reference.outputs,
            **describe_inputs(reference.splits, reference.preprocess),
        },
        "train": task.settings.model_dump(),
    }


def _described(spaces: dict[str, Space]) -> dict[str, Any]:
    return {name: described(space) for name, space in spaces.items()}


def _built_in(plan: Spec, spaces: dict[str, Space], attempt: Attempt) -> Any:
    """The built-in trainable, once every range is seen to hold values that it accepts."""
    from rayx.trainables.classifier import Classifier, settings_for  # Imports torch.

    earlier = attempt.earlier
    known = earlier.task.as_trained() if earlier and earlier.about.data.splits else None
    task = Classifier(plan.model, plan.data, earlier_task=known, **plan.train)
    for metric in (plan.metric, plan.coarse and plan.coarse.metric):
        if metric and metric not in task.metrics:
            raise InputError(
                f"The built-in trainable has no metric {metric!r}. {nearest(metric, task.metrics)}"
            )
    for name, space in spaces.items():
        steps = max(
            (len(value.values) for value in space.values() if isinstance(value, Choice)), default=1
        )
        for unit in np.linspace(1e-9, 1 - 1e-9, 2 * steps):
            try:
                settings_for(task.settings, config_at(space, [float(unit)] * len(space)))
            except InputError as error:
                raise InputError(
                    f"In the contender {name}: {str(error).removeprefix('--')}"
                ) from None
    return task


def _describe_data(writer: RunWriter, task: Any) -> dict[str, Any]:
    if task is None:
        return {}
    from rayx.models.job import write_data
    from rayx.models.probe import take_probe

    reference = task.reference
    data = write_data(writer, reference.splits, reference.predictor.task, pictures=False)
    probed = reference.architecture.family == "user"
    return _about(task) | data | {"probe": take_probe(*task.made_up()) if probed else None}


def _paired(
    spaces: dict[str, Space], count: int, key: tuple[int, int], *, spread: bool = False
) -> list[dict[str, Any]]:
    """`count` trials of each contender. They share seeds, and draw hyperparameters independently.

    The contenders take turns, so that a sweep that is cut short still has pairs.
    """
    seeds = np.random.default_rng(key).choice(2**31, count, replace=False).tolist()
    drawn = {
        name: draw(
            space, count, np.random.default_rng([*key, 1, zlib.crc32(name.encode())]), spread=spread
        )
        for name, space in spaces.items()
    }
    return [
        {**drawn[name][i], "contender": name, "seed": seed}
        for i, seed in enumerate(seeds)
        for name in spaces
    ]


def _widen(
    runner: TrialRunner, spaces: dict[str, Space], plan: Spec, coarse: Coarse, progress: bool
) -> dict[str, Space]:
    """Widen each range until the best trials lie inside it."""
    metric, mode = plan.coarse_goal()
    spaces = {name: dict(space) for name, space in spaces.items()}
    unsettled = [
        n for n, space in spaces.items() if any(isinstance(v, Range) for v in space.values())
    ]
    for number in range(1, coarse.rounds + 1):
        if not unsettled:
            break
        configs = _paired(
            {name: spaces[name] for name in unsettled},
            coarse.trials,
            (plan.seed, number),
            spread=True,
        )
        with progress_bar(f"Coarse round {number}", len(configs), show=progress) as advance:
            values = np.array(runner.run(configs, "coarse", metric, advance), dtype=float)
        scores = np.where(np.isfinite(values), values if mode == "max" else -values, -np.inf)
        step = len(unsettled)
        unsettled = [
            name
            for at, name in enumerate(unsettled)
            if _widen_one(name, spaces[name], configs[at::step], scores[at::step])
        ]
    if unsettled:
        notice(
            f"After {coarse.rounds} coarse round(s), the ranges of {', '.join(unsettled)} "
            "were still being widened."
        )
    return spaces


def _widen_one(name: str, space: Space, configs: list[dict[str, Any]], scores: np.ndarray) -> bool:
    """Whether `space` was changed."""
    changed = False
    for key, before in space.items():
        if not isinstance(before, Range):
            continue
        edge = best_edge(
            np.array([config[key] for config in configs], float), scores, _COARSE_MARGIN
        )
        if edge and (after := before.widened(edge)) != before:
            space[key], changed = after, True
            notice(
                f"{name} did best at the {edge} edge of {key}, which now runs from "
                f"{after.low:.3g} to {after.high:.3g}."
            )
    return changed
