"""Mapping the rows of Parquet files on Ray Data, with the results in order and each exactly once.

The work is plain tasks, and no pool of actors: a task whose node dies runs again on any other,
where an actor's would wait for a place that a full cluster never has.
"""

import logging
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import ray
from ray.data import DataContext, Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.exceptions import RayTaskError

from rayx.cluster.session import allocated, quiet_ray, workers_for
from rayx.core.errors import InputError, describe
from rayx.data.parquet import RowGroup
from rayx.settings import PoolSettings
from rayx.trainables.limits import keep_within
from rayx.trainables.shipping import Shipment

_BLOCK_BYTES = 2**23
"""A task's share of the input. A dead node loses the work of that much for each of its tasks."""


class _Parts(Datasource):
    """A row for each part of the table. Files on a local disk are read on the driver's node."""

    def __init__(self, groups: Sequence[RowGroup], size: int) -> None:
        super().__init__()
        self._groups, self._size = groups, size

    @property
    def supports_distributed_reads(self) -> bool:
        return self._groups[0].file.filesystem is not None

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(partial(_read, group, self._size), unknown) for group in self._groups]


def _packed(value: Any) -> pa.Table:
    """For another process of the same job."""
    return pa.table({"item": pa.array([pickle.dumps(value)], pa.large_binary())})


def _read(group: RowGroup, size: int) -> Iterator[pa.Table]:
    try:
        yield from map(_packed, group.parts(size))
    except InputError as error:
        yield _packed(error)


@lru_cache(maxsize=1)
def _opened(shipment: Shipment, cpus: float, gpus: float) -> Any:
    """Once in each worker process."""
    work = shipment.open()
    work.move_to(keep_within(cpus, gpus))
    return work


def _mapped(batch: pa.Table, shipment: Shipment, cpus: float, gpus: float) -> Iterator[pa.Table]:
    for part in map(pickle.loads, batch["item"].to_pylist()):
        try:
            yield _packed(
                part if isinstance(part, InputError) else _opened(shipment, cpus, gpus)(part)
            )
        except InputError as error:
            yield _packed(error)


def mapped(
    work: Any, groups: Sequence[RowGroup], *, size: int, settings: PoolSettings
) -> Iterator[Any]:
    """`work(part)` for each part of `size` rows. `work.move_to(device)` readies it on a worker."""
    work.move_to("cpu")
    useful = -(-sum(own.rows for own in groups) // size)
    with (
        allocated(settings, useful) as allocation,
        workers_for(settings, allocation) as allocation,
        _context(),
    ):
        source = _Parts(groups, size)
        reading: Any = (
            {} if source.supports_distributed_reads else {"num_cpus": 0, "concurrency": 2}
        )
        parts = ray.data.read_datasource(source, override_num_blocks=len(groups), **reading)
        place = {"num_cpus": allocation.place.cpus, "num_gpus": allocation.gpus, "max_calls": 0}
        results = parts.map_batches(
            _mapped,
            fn_args=(Shipment(work), allocation.cpus, allocation.gpus),
            batch_size=None,
            batch_format="pyarrow",
            concurrency=settings.evaluators,
            **place,
        )
        try:
            for batch in results.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                for item in map(pickle.loads, batch["item"].to_pylist()):
                    if isinstance(item, InputError):
                        raise item
                    yield item
        except RayTaskError as error:
            raise InputError(f"A worker failed with {describe(error.cause)}") from error


@contextmanager
def _context() -> Iterator[None]:
    """In order, in small blocks, and in silence. A user's own settings come back afterwards."""
    before, logger = DataContext.get_current(), logging.getLogger("ray.data")
    context, level = before.copy(), logger.level
    context.execution_options.preserve_order = True
    context.target_max_block_size, context.target_min_block_size = _BLOCK_BYTES, 1
    context.enable_progress_bars = context.print_on_execution_start = False
    DataContext._set_current(context)
    logger.setLevel(logging.CRITICAL)
    try:
        with quiet_ray():
            yield
    finally:
        logger.setLevel(level)
        DataContext._set_current(before)
