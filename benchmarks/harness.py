"""What the benchmarks share: a problem to work on, timing, and memory."""

import statistics
import subprocess
import time

import psutil


def make_problem(model, data, weights, **options):
    from rayx.commands.rashomon.settings import RashomonSettings
    from rayx.film import Projection, find_sites
    from rayx.jobs.objective import Problem
    from rayx.models.reference import example_inputs, fit, load_reference

    settings = RashomonSettings.parse(**options)
    reference = load_reference(model, {"data": data, "weights": weights}, settings)
    reference = fit(reference, settings, progress=False)
    sites = find_sites(
        reference.model, example_inputs(reference.splits.train, reference.preprocess)
    )
    projection = Projection.draw(sites, settings.dim, settings.seed)
    return Problem(reference.predictor, projection, reference.splits, settings)


def race(contenders, repeats):
    """Median seconds of each function. They take turns, so that drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def watch(command):
    """A command's stdout, its seconds, and the peak PSS in bytes of all its processes together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    while True:
        try:
            output = process.communicate(timeout=2)[0]
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, sum(map(_pss, [process, *process.children(recursive=True)])))
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return output, time.perf_counter() - start, peak


def _pss(process):
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0
