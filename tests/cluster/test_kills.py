"""A hundred signals at seeded random moments: 25 for each kind of search, spread over its start,
its work and its end.
"""

import os
import random
import secrets
import signal
import time

import pytest

import rayx
from nodes import driver, jobs, marked, shards, until

pytestmark = pytest.mark.slow

PHASES = ["start", "work", "start", "work", "end"]
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT]
TIMES = ["eval_started", "eval_seconds", "time_total_s", "evaluator", "attempt"]


def finished_work(out):
    markers = out.glob("shards/*/shard.json")
    return {file: file.read_bytes() for marker in markers for file in marker.parent.iterdir()}


def results(out):
    trials = rayx.open_run(out).trials.sort_values("trial").reset_index(drop=True)
    return trials.drop(columns=TIMES, errors="ignore")


@pytest.mark.parametrize("kind", ["rashomon", "contest", "nes", "sweep"])
def test_kills_lose_no_finished_work_and_leave_no_process(kind, trained, tmp_path):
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
        for phase in PHASES[: 25 - landed]:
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
