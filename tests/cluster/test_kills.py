"""A search that is killed and resumed ends like an undisturbed one."""

import os
import random
import secrets
import signal
import time

import pytest

import rayx
from nodes import driver, jobs, kill, marked, shards, until

PHASES = ["start", "work", "start", "work", "end"]
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]
TIMES = ["eval_started", "eval_seconds", "time_total_s", "evaluator", "attempt"]


def finished_work(out):
    markers = out.glob("shards/*/shard.json")
    return {file: file.read_bytes() for marker in markers for file in marker.parent.iterdir()}


def results(out):
    trials = rayx.open_run(out).trials.sort_values("trial").reset_index(drop=True)
    return trials.drop(columns=TIMES, errors="ignore")


def test_a_killed_search_resumes_to_the_undisturbed_one(ray_session, trained, tmp_path):
    out, mark = tmp_path / "killed", secrets.token_hex(4)
    options = {"model": "mlp", "data": "digits", "weights": trained, "sigma": 0.05, "budget": 200}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    flags += ["--evaluators", 1, "--cpus-per-evaluator", 1, "--out", out]
    running = driver("rashomon", *flags, env=os.environ | {"RAYX_TEST_MARK": mark})
    try:
        until(lambda: shards(out) or running.poll() is not None, 300)
    finally:
        kill([running])
    said = running.communicate(timeout=60)
    kept = finished_work(out)
    assert kept and not (out / "summary.json").exists(), said
    until(lambda: not marked(mark), 60)

    resumed, calm = rayx.resume(out), rayx.rashomon(out=tmp_path / "calm", **options)
    assert kept.items() < finished_work(out).items()
    assert results(out).equals(results(calm.out))
    assert (resumed.members, resumed.ambiguity) == (calm.members, calm.ambiguity)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rashomon", "contest", "nes", "sweep"])
def test_kills_lose_no_finished_work_and_leave_no_process(kind, trained, tmp_path):
    """25 signals at seeded random moments, spread over a search's start, its work and its end."""
    chance, mark = random.Random(kind), secrets.token_hex(4)
    command = [*jobs(trained, tmp_path)[kind], "--evaluators", 1, "--cpus-per-evaluator", 1]

    def start(out):
        env = os.environ | {"RAYX_TEST_MARK": mark}
        return driver(*command, "--out", out, "--resume-if-exists", env=env)

    began, calm = time.monotonic(), start(tmp_path / "calm")
    until(lambda: shards(tmp_path / "calm"))
    start_up = time.monotonic() - began
    assert calm.wait(600) == 0, calm.communicate()
    total, landed, number = shards(tmp_path / "calm"), 0, 0
    while landed < 25:
        out, kept, number = tmp_path / f"run-{number}", {}, number + 1
        for phase in PHASES[: max(2, 25 - landed)]:  # Every run gets as far as its work.
            running = start(out)
            goal = {"start": 0, "work": min(total, shards(out) + 1), "end": total}[phase]
            until(lambda: shards(out) >= goal or running.poll() is not None)  # noqa: B023
            time.sleep(chance.random() * {"start": start_up, "work": 0.3, "end": 1}[phase])
            kept |= finished_work(out)
            if running.poll() is None:
                running.send_signal(chance.choice(SIGNALS))
                landed += 1
            running.communicate(timeout=60)
            until(lambda: not marked(mark), 15)
        last = start(out)
        assert last.wait(600) == 0, last.communicate()
        assert kept and kept.items() <= finished_work(out).items()
        assert results(out).equals(results(tmp_path / "calm"))
