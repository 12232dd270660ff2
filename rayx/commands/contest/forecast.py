"""`--check`: what a contest would cost."""

import time
from typing import Any

import torch

from rayx.commands.contest.objective import ContestProblem
from rayx.jobs import runner
from rayx.models.inference import torch_threads


def forecast(problem: ContestProblem, configs: runner.Configs, left: int) -> dict[str, Any]:
    """From one batch, solved here as an evaluator would."""
    from rayx.cluster.session import allocated

    seconds, evaluators, threads = 0.0, 1, float(torch.get_num_threads())
    if runner.needs_pool(problem, configs):
        with allocated(problem.settings, len(configs)) as allocation:
            evaluators, threads = allocation.evaluators, allocation.cpus
    with torch_threads(threads):
        objective = runner.objective_here(problem)
        if configs:
            start = time.perf_counter()
            objective(configs[0])
            seconds = (time.perf_counter() - start) / len(range(*configs[0]["rows"]))
    task, outputs = problem.predictor.task, objective.reference()["outputs"]
    reference: dict[str, float] = {}
    for name in ("val", "test"):
        reference |= task.judge(outputs[f"{name}_{task.array}"], problem.splits[name], name)
    return {
        "task": task.name,
        "reference": reference,
        "cases": left,
        "evaluators": evaluators,
        "seconds_per_case": seconds,
        "estimated_seconds": seconds * left / evaluators,
    }
