"""The actor that starts evaluators, hands them work, and replaces them when they die or hang."""

import asyncio
import math
import secrets
import time
from collections import deque
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import (
    PlacementGroup,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rayx.core.errors import describe
from rayx.trainables.crashes import CRASHES_TO_FAIL, blame, node_was_lost
from rayx.trainables.evaluator import EvaluatorActor
from rayx.trainables.resources import Allocation
from rayx.trainables.shipping import Shipment
from rayx.trainables.warm import Outcome
from rayx.trainables.workers import no_place

_TIMEOUTS_TO_FAIL = 2
_FAILED_STARTS = 3
# Of the usual time, and then in seconds: when a second copy is started, and when one has hung.
_LATE, _HUNG = (3, 0.25), (30, 60)
# Evaluators that wait for a place are what the autoscaler sees. This many more than have started.
_LEAST_DEMAND = 16
_LONGEST_START_SECONDS = 3600


@dataclass(eq=False)
class _Job:
    method: str | None
    arguments: Any
    result: "asyncio.Future[Any]" = field(default_factory=asyncio.Future)
    copies: int = 0
    crashes: float = 0
    timeouts: int = 0

    @property
    def wants_a_backup(self) -> bool:
        """Not once it is suspect: with a copy always alive, it would never be given up."""
        return self.copies == 1 and not (self.method or self.crashes or self.timeouts)


class Broken(Exception):
    """No evaluator can work."""


def free_places(pool: str) -> None:
    """Remove a dead dispatcher's placement groups. Ray would hold them until the driver ends."""
    for place in placement_group_table().values():
        if place["name"].startswith(pool) and place["state"] != "REMOVED":
            with suppress(ValueError):
                remove_placement_group(get_placement_group(place["name"]))


class Dispatcher:
    """A coroutine serves each evaluator. They share one event loop, and so need no locks."""

    def __init__(
        self,
        name: str,
        recipe: Shipment,
        allocation: Allocation,
        timeout: float | None,
        alike: bool,
    ) -> None:
        self._name = name
        self._recipe = recipe
        self._allocation = allocation
        self._timeout = timeout
        self._alike = alike
        self._queue: deque[_Job] = deque()
        self._running: dict[_Job, float] = {}
        self._idle: deque[asyncio.Future[_Job]] = deque()
        self._seconds: deque[float] = deque(maxlen=101)
        self._servers: list[asyncio.Task[None]] = []
        self._actors: dict[int, Any] = {}
        self._places: list[PlacementGroup] = []
        self._starting = 0
        self._timer: asyncio.TimerHandle | None = None
        self._broken: str | None = None
        self._ready = self._peak = 0
        self._busy = self._offered = self._offered_so_far = 0.0
        self._counted_to: float | None = None

    async def start(self) -> None:
        asyncio.get_running_loop().set_exception_handler(
            lambda _, about: self._crashed(about.get("exception"))
        )
        self._watcher = self._spawn(self._watch())

    async def awaited(self) -> str | None:
        """What the pool is waiting for, while no evaluator can work."""
        if self._broken:
            raise Broken(self._broken)
        if self._ready:
            return None
        return "an evaluator to start" if self._starting else f"{self._allocation.place} to be free"

    async def wait(self, count: int) -> None:
        patience, since = self._allocation.patience, time.monotonic()
        while self._ready < count:
            if self._broken:
                raise Broken(self._broken)
            if self._ready + self._starting >= count:
                since = time.monotonic()
            elif patience and time.monotonic() - since > patience:
                raise Broken(no_place(self._allocation.place, patience))
            await asyncio.sleep(0.01)

    async def call(self, method: str, each: Sequence[tuple[Any, ...]]) -> list[Any]:
        return await self._all([_Job(method, arguments) for arguments in each])

    async def evaluate(self, configs: Sequence[Mapping[str, Any]], together: int) -> list[Outcome]:
        """The outcomes, which are copied to this node on the way."""
        self._counted_to = self._counted_to or time.monotonic()
        firsts = range(0, len(configs), together)
        batches = await self._all([_Job(None, configs[at : at + together]) for at in firsts])
        self._count(0)
        self._offered = self._offered_so_far
        return [outcome for batch in batches for outcome in batch]

    async def usage(self) -> dict[str, Any]:
        return {
            "evaluators": self._peak,
            "utilisation": min(1.0, self._busy / self._offered) if self._offered else None,
        }

    async def stop(self) -> None:
        for task in (self._watcher, *self._servers):
            task.cancel()
        for actor in self._actors.values():
            ray.kill(actor)
        for place in self._places:
            remove_placement_group(place)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        task.add_done_callback(
            lambda done: self._crashed(None if done.cancelled() else done.exception())
        )
        return task

    def _crashed(self, error: BaseException | None) -> None:
        if error:
            self._break(f"The pool's dispatcher failed with {describe(error)}")

    def _break(self, cause: str) -> None:
        self._broken = self._broken or cause
        for job in (*self._queue, *self._running):
            if not job.result.done():
                job.result.set_exception(Broken(self._broken))

    async def _watch(self) -> None:
        """Gives up when no evaluator has had a place for too long."""
        self._grow()
        patience, since = self._allocation.patience, time.monotonic()
        while patience and not self._broken:
            await asyncio.sleep(0.25)
            if self._ready or self._starting:
                since = time.monotonic()
            elif time.monotonic() - since > patience:
                self._break(no_place(self._allocation.place, patience))

    async def _all(self, jobs: list[_Job]) -> list[Any]:
        if self._broken:
            raise Broken(self._broken)
        self._queue += jobs
        self._assign()
        return list(await asyncio.gather(*(job.result for job in jobs)))

    def _grow(self) -> None:
        allocation = self._allocation
        wanted = min(allocation.most, max(allocation.evaluators, 2 * self._ready + _LEAST_DEMAND))
        for number in range(len(self._servers), max(wanted, allocation.evaluators)):
            self._servers.append(self._spawn(self._serve(number)))

    def _count(self, change: int) -> None:
        """Add up the time that evaluators have been on offer, before their number changes."""
        if self._counted_to is not None:
            now = time.monotonic()
            self._offered_so_far += self._ready * (now - self._counted_to)
            self._counted_to = now
        self._ready += change
        self._peak = max(self._peak, self._ready)

    async def _serve(self, number: int) -> None:
        """An evaluator's CPUs are held by a placement group and not by the actor, so that any Ray
        tasks that the objective starts can have them.
        """
        allocation, failed_starts = self._allocation, 0.0
        while not self._broken:
            name = f"{self._name}-{secrets.token_hex(8)}"
            self._places.append(place := placement_group([allocation.place.bundle], name=name))
            while placement_group_table(place)["state"] != "CREATED":
                await asyncio.sleep(0.02 if not self._peak else 0.5)
            inside = PlacementGroupSchedulingStrategy(place, 0, True)
            actor: Any = (
                ray.remote(EvaluatorActor)
                .options(
                    num_cpus=0,
                    num_gpus=allocation.gpus,
                    scheduling_strategy=inside,
                    enable_task_events=False,
                )
                .remote(allocation, number)
            )
            self._actors[number] = actor
            try:
                await self._warm(actor)
            except RayError as error:
                self._retire(actor, place)
                failed_starts += 0 if node_was_lost(error) else 1
                self._could_not_start(error, failed_starts)
                await asyncio.sleep(min(60, failed_starts**2 / 4))
                continue
            failed_starts = 0
            self._count(+1)
            self._grow()
            while await self._work(actor, await self._next_job()):
                pass
            self._count(-1)
            self._retire(actor, place)

    async def _warm(self, actor: Any) -> None:
        self._starting += 1
        try:
            await asyncio.wait_for(actor.warm.remote(self._recipe), _LONGEST_START_SECONDS)
        except TimeoutError:
            raise GetTimeoutError("it was not ready after an hour") from None
        finally:
            self._starting -= 1

    def _retire(self, actor: Any, place: PlacementGroup) -> None:
        ray.kill(actor)
        remove_placement_group(place)
        self._places.remove(place)

    def _could_not_start(self, error: RayError, failures: float) -> None:
        """One bad node is no reason to stop, as long as others work."""
        raised = isinstance(error, RayTaskError | GetTimeoutError)
        allowed = _FAILED_STARTS * (1 + bool(self._peak))
        if self._ready or (failures < allowed and (self._peak or not raised)):
            return
        self._break(
            f"An evaluator could not start: {describe(getattr(error, 'cause', error))}"
            if raised or "RuntimeEnv" in type(error).__name__
            else "An evaluator died while it started, most often for lack of memory. "
            "Use fewer --evaluators."
        )

    async def _next_job(self) -> _Job:
        self._idle.append(turn := asyncio.Future[_Job]())
        self._assign()
        return await turn

    def _usual(self, factor: float, seconds: float) -> float:
        known = self._alike and self._seconds
        return factor * median(self._seconds) + seconds if known else math.inf

    def _assign(self) -> None:
        """Give idle evaluators the waiting jobs, and then second copies of those that are late."""
        while self._idle:
            if self._queue:
                job = self._queue.popleft()
                self._running[job] = time.monotonic()
            else:
                job = next((job for job in self._running if job.wants_a_backup), None)  # type: ignore[assignment]
                due = math.inf if job is None else self._running[job] + self._usual(*_LATE)
                delay = due - time.monotonic()
                if delay > 0:
                    if self._timer:
                        self._timer.cancel()
                    if delay < math.inf:
                        self._timer = asyncio.get_running_loop().call_later(delay, self._assign)
                    return
            job.copies += 1
            self._idle.popleft().set_result(job)

    async def _work(self, actor: Any, job: _Job) -> bool:
        """Whether the evaluator is fit for more."""
        if job.crashes:  # An evaluator that died while idle must not be laid at this job's door.
            try:
                await actor.__ray_ready__.remote()
            except RayError:
                self._lost(job, None)
                return False
        started, start = time.time(), time.monotonic()
        call = (
            actor.call.remote(job.method, *job.arguments)
            if job.method
            else actor.evaluate.remote(job.arguments)
        )
        answer = asyncio.wrap_future(call.future())
        while not (await asyncio.wait([answer], timeout=min(1, self._timeout or 1)))[0]:
            limit = self._timeout or self._usual(*_HUNG) * (1 + job.timeouts)
            if time.monotonic() - start > limit and not (job.method and job.timeouts):
                answer.add_done_callback(lambda late: late.exception())
                job.timeouts += 1
                given_up = job.timeouts >= _TIMEOUTS_TO_FAIL
                self._lost(job, f"it timed out twice, after {limit:.3g} s" if given_up else None)
                return False
        error = answer.exception()
        if error and not (job.method and isinstance(error, RayTaskError)):
            job.crashes += blame(error)
            cause = f": {describe(error.cause)}" if isinstance(error, RayTaskError) else ""
            failure = f"it crashed {CRASHES_TO_FAIL} evaluators{cause}"
            self._lost(job, failure if job.crashes >= CRASHES_TO_FAIL else None)
            return False
        job.copies -= 1
        if self._running.pop(job, None) is None:  # Its other copy was quicker.
            return True
        if error:
            job.result.set_exception(Broken(f"An evaluator raised {describe(error.cause)}"))  # type: ignore[attr-defined]
            return True
        result = answer.result()
        if job.method is None:
            self._seconds.append(time.monotonic() - start)
            for outcome in result:
                outcome.scores["eval_started"] = started  # One clock for all nodes.
                started += outcome.scores["eval_seconds"]
                self._busy += outcome.scores["eval_seconds"]
        job.result.set_result(result)
        return True

    def _lost(self, job: _Job, failure: str | None) -> None:
        """One copy of a job has come to nothing."""
        job.copies -= 1
        if job not in self._running or job.copies:
            return
        del self._running[job]
        if failure is None:
            self._queue.appendleft(job)
            self._assign()
        elif job.method:
            job.result.set_exception(Broken(f"The reference could not be evaluated: {failure}."))
        else:
            job.result.set_result([Outcome({"failure": failure}) for _ in job.arguments])
