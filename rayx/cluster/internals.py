"""All that rayx takes from behind Ray's public interface.

Any of it may be gone in another Ray. So each function imports what it needs when it is called, and
if that fails it says what is lost, and rayx goes on without.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray.exceptions import RayActorError
from ray.runtime_env import RuntimeEnv

from rayx.core.errors import describe
from rayx.core.feedback import notice

_KEPT_SECONDS = 20 * 24 * 3600
_told: set[str] = set()


def _if_missing(consequence: str, default: Any = None) -> Callable[[Any], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def guarded(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except (ImportError, AttributeError, TypeError) as error:
                if consequence not in _told:
                    _told.add(consequence)
                    notice(
                        f"Ray {ray.__version__} lacks a part that rayx uses ({describe(error)}), "
                        f"so {consequence}."
                    )
                return default

        return guarded

    return decorate


def _nothing(*_: Any, **__: Any) -> None:
    pass


@_if_missing("a container's limit on CPUs is not seen", os.cpu_count() or 1)
def cpus_here() -> float:
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


@_if_missing("this machine's GPUs are not seen", 0)
def gpus_here() -> int:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as manager

    gpus = manager.get_current_node_num_accelerators()
    visible = manager.get_current_process_visible_accelerator_ids()
    return gpus if visible is None else min(gpus, len(visible))


@_if_missing("Ray may listen on every network interface")
def stay_on_loopback(stack: ExitStack) -> None:
    stack.enter_context(patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
    # Ray read that variable when it was imported, so its copy has to change too.
    stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))


@_if_missing("under `uv run` Ray may upload the working directory")
def ignore_uv(stack: ExitStack) -> None:
    stack.enter_context(patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))


@_if_missing("Ray starts its API server, which asks cloud metadata addresses about this machine")
def skip_api_server(stack: ExitStack) -> None:
    stack.enter_context(patch("ray._private.node.Node.start_api_server", _nothing))


@_if_missing("Ray starts more slowly, and may print messages of its own")
def skip_extras(stack: ExitStack) -> None:
    """The autoscaler, and the forwarding of logs and errors. Without the dashboard's libraries,
    Ray also starts light agents. Together that saves seconds.
    """
    for name in ("node.Node.start_monitor", "node.Node.start_log_monitor"):
        stack.enter_context(patch(f"ray._private.{name}", _nothing))
    stack.enter_context(patch("ray._private.worker.listen_error_messages", _nothing))
    stack.enter_context(patch("ray._private.utils.get_dashboard_dependency_error", ImportError))


@_if_missing("Tune may stop a worker that waits for its next trial, and then start another")
def keep_idle_workers(stack: ExitStack) -> None:
    """Tune keeps just one while no trial is pending, as when a searcher thinks."""
    from ray.tune.utils.object_cache import _ObjectCache

    cache_object = _ObjectCache.cache_object

    def keep(cache: Any, key: Any, actor: Any) -> bool:
        cache.increase_max(key)
        return cache_object(cache, key, actor)

    stack.enter_context(patch.object(_ObjectCache, "cache_object", keep))


@_if_missing("a trial fails for good if the idle worker that it is given has died")
def retry_after_idle_worker_died(stack: ExitStack) -> None:
    """Tune reports that death twice: for the actor, when it queues the trial again, and for the
    call that was to reset it, when it fails the queued trial whatever retries are left.
    """
    from ray.tune.execution.tune_controller import TuneController

    fail = TuneController._trial_task_failure

    def fail_once(controller: Any, trial: Any, exception: Exception) -> None:
        is_queued_again = trial.status == trial.PENDING and isinstance(exception, RayActorError)
        controller._resetting_trials.discard(trial)
        if not is_queued_again:
            fail(controller, trial, exception)

    stack.enter_context(patch.object(TuneController, "_trial_task_failure", fail_once))


@_if_missing("this process keeps the first token that it used")
def forget_token() -> None:
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@_if_missing("a Ray that this process started is taken for a cluster", False)
def started_here() -> bool:
    from ray._private.worker import _global_node

    return bool(_global_node and _global_node.head)


@_if_missing("rayx takes it that an autoscaler may add nodes", True)
def autoscales() -> bool | None:
    """None until the head has reported. Without an autoscaler, Ray gives each node a type of its
    own, which is named by its id.
    """
    from ray.autoscaler._private.commands import debug_status
    from ray.experimental.internal_kv import _internal_kv_get

    address = ray.get_runtime_context().gcs_address
    status = debug_status(_internal_kv_get("__autoscaling_status"), b"", address=address)
    if "Active:" not in status:
        return None
    return not re.search(r"node_[0-9a-f]{56}", status)


@_if_missing("every node needs rayx installed")
def send_with_actors(stack: ExitStack, package: Path) -> None:
    """A job's own modules are fixed when it joins, and Tune has no option for its actors'."""
    from ray._private.runtime_env.packaging import get_uri_for_package, pin_runtime_env_uri
    from ray._private.runtime_env.packaging import upload_package_to_gcs as upload

    with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
        archive = Path(shutil.make_archive(f"{folder}/rayx", "zip", package.parent, package.name))
        uri = get_uri_for_package(archive)
        pin_runtime_env_uri(uri, expiration_s=_KEPT_SECONDS)  # For nodes that join late.
        upload(uri, archive.read_bytes())
    modules = [uri, *ray.get_runtime_context().runtime_env.get("py_modules", [])]
    start = ray.actor.ActorClass._remote

    def with_modules(self: Any, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        own = options.get("runtime_env") or {}
        options["runtime_env"] = RuntimeEnv(**{"py_modules": modules, **own})
        return start(self, args, kwargs, **options)

    stack.enter_context(patch.object(ray.actor.ActorClass, "_remote", with_modules))


@_if_missing("--timeout cannot end a trial")
def actor_of(trial: Any) -> Any:
    return trial.temporary_state.ray_actor


@_if_missing("predictions are not logged")
def running_trials() -> list[tuple[str, Any]]:
    """The results folder and its file system, for the trial that this process runs, if any."""
    from ray._private.worker import global_worker
    from ray.tune import Trainable

    actors = global_worker.actors.values() if ray.is_initialized() else ()
    stores = [actor._storage for actor in actors if isinstance(actor, Trainable)]
    return [(store.trial_fs_path, store.storage_filesystem) for store in stores if store]


@_if_missing("predictions are logged on the trial's own node, which needs a shared disk")
def driver_node() -> str:
    from ray._private.worker import global_worker

    found = global_worker.gcs_client.get_all_job_info(  # type: ignore[attr-defined]
        job_or_submission_id=ray.get_runtime_context().get_job_id(),
        skip_submission_job_info_field=True,
        skip_is_running_tasks_field=True,
    )
    return next(iter(found.values())).driver_address.node_id.hex()


@_if_missing("files cannot be fetched from a cluster")
def download(client: Any, node: str, name: str) -> Any:
    """The response with a file of a node's log folder. Ray's public function for that needs more
    of the cluster than its dashboard.
    """
    wanted = {"node_id": node, "filename": name, "lines": -1, "timeout": 3600}
    return client._do_request("GET", "/api/v0/logs/file", params=wanted, stream=True)


@_if_missing("what the trials print is not shown")
def printed_lines() -> Any:
    """A subscription to the output of all workers, or None if Ray prints that itself."""
    from ray._private.worker import _global_node, global_worker
    from ray._raylet import GcsLogSubscriber  # type: ignore[attr-defined]

    if hasattr(global_worker, "logger_thread") and global_worker.logger_thread.is_alive():
        return None
    if _global_node and _global_node.head and "log_monitor" not in _global_node.all_processes:
        _global_node.start_log_monitor()
    subscriber = GcsLogSubscriber(address=ray.get_runtime_context().gcs_address)
    subscriber.subscribe()
    return subscriber
