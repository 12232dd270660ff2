"""Submitting a command, watching it, and bringing its run home."""

import hashlib
import json
import os
import platform
import shutil
import socket
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import ray

from rayx.commands.run import open_run
from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.core.objectives import each_of
from rayx.core.requirements import gated, judged, requirements_in
from rayx.core.summary import Summary
from rayx.runs import Record, check_out, layout
from rayx.runs.record import read_json
from rayx.runs.targets import check_target
from rayx.submitting.connection import Connection
from rayx.submitting.remote import ANSWER
from rayx.submitting.staging import Bundle
from rayx.tables.exports import TABLE_SUFFIXES


def submit(
    command: Sequence[Any],
    *,
    address: str | None = None,
    include: Sequence[str | Path] | None = None,
    detach: bool = False,
    env: Sequence[str] | None = None,
    require: Any = None,
    progress: bool = False,
) -> Summary:
    """Run a rayx command on a cluster, with rayx and the local files that it names.

    >>> rayx.submit(["rashomon", "--model", "net.py:build", "--data", "d.npz", "--out", "runs/a"],
    ...             address="http://127.0.0.1:8265")

    Args:
        command: The words that would follow `rayx`. A local `--out` is written on the cluster's
            head, and brought home at the end.
        address: The cluster's dashboard. Default: $RAY_API_SERVER_ADDRESS, or port 8265 here.
        include: Files and folders that the command's own code opens. They reach every node.
        detach: Return as soon as the job has been submitted.
        env: Names of environment variables to pass on.
        require: Conditions on the run's summary. So is a --require in the command.
        progress: Print the job's log as it grows.
    """
    words = [str(word) for word in command if word != "--json"]
    if isinstance(command, str) or not words:
        raise InputError(
            "Give the command as words, after --: rayx submit --address URL -- rashomon …"
        )
    words = [
        part for w in words for part in (w.split("=", 1) if w.startswith("--require=") else [w])
    ]
    rules = [rule for flag, rule in pairwise(words) if flag == "--require"]
    requirements = [*requirements_in(require), *requirements_in(rules or None)]
    if requirements and (detach or "--check" in words):
        raise InputError("--require judges a finished run. Give it to `rayx fetch` instead.")
    for name in set(env or ()) - set(os.environ):
        raise InputError(f"--env {name}: there is no such variable here.")
    with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
        bundle = Bundle(Path(folder), words, each_of(include))
        out = str(bundle.out)
        out = without_credentials(out) if "://" in out else str(Path(out).expanduser().absolute())
        order = {"action": "run", "command": bundle.command, "folder": _remote_folder(out)}
        versions = {"Python": platform.python_version(), "Ray": ray.__version__}
        if bundle.table:
            order["table"] = bundle.table
            check_target(bundle.out, TABLE_SUFFIXES)
        elif "://" not in out and (words[0] == "resume" or "--resume-if-exists" in words):
            order |= {"seed": bundle.add_run(Path(out))} if Record.is_at(out) else {}
        elif "://" not in out:
            check_out(out)
        cluster = Connection(address)
        about = {"rayx_out": out, "rayx_folder": _remote_folder(out), "rayx_command": words[0]}
        about |= {"rayx_table": bundle.table} if bundle.table else {}
        variables = {name: os.environ[name] for name in env or ()}
        job = cluster.start(bundle, {**order, "versions": versions}, about, variables)
    submitted = Summary(job=job, address=cluster.address, out=bundle.out)
    if detach:
        return Summary(submitted, status="pending")
    try:
        cluster.outcome(job, echo=progress)
    except KeyboardInterrupt:
        notice(f"The job goes on. See `rayx logs {job}`, `rayx stop {job}` and `rayx fetch {job}`.")
        raise
    stays = ("://" in out and not bundle.table) or "--check" in words
    brought = {} if stays else _bring_home(cluster, cluster.find(job), out)
    if requirements and stays:
        brought = Record(str(bundle.out)).summary or {}
    return judged(Summary(brought | submitted, status="succeeded", command=words[0]), requirements)


@gated
def status(job: str | None = None, *, address: str | None = None) -> Summary:
    """The state of a submitted job, or of all of them."""
    cluster = Connection(address)
    return Summary(
        jobs=[
            {
                "job": each.submission_id,
                "command": each.metadata["rayx_command"],
                "status": each.status.value.lower(),
                "out": each.metadata["rayx_out"],
            }
            for each in ([cluster.find(job)] if job else cluster.jobs())
        ]
    )


@gated
def logs(job: str | None = None, *, address: str | None = None, follow: bool = False) -> Summary:
    """What a job, by default the latest, has printed. `follow` prints it until the job ends, and
    raises unless that succeeded.
    """
    cluster = Connection(address)
    job = cluster.find(job).submission_id
    log = cluster.outcome(job, echo=True) if follow else cluster.log(job)
    return Summary(job=job, log=log, followed=follow)


@gated
def stop(job: str, *, address: str | None = None) -> Summary:
    """Stop a job. Its run stays on the cluster, to be fetched or resumed."""
    cluster = Connection(address)
    with cluster.errors_named():
        cluster.client.stop_job(cluster.find(job).submission_id)
    return Summary(job=job, status=cluster.wait(job)[0].status.value.lower())


@gated
def fetch(
    job: str | None = None, *, address: str | None = None, out: str | Path | None = None
) -> Summary:
    """Bring a job's run home, finished or not: to `out`, or where its `--out` pointed.

    A finished run is then removed from the cluster.
    """
    cluster = Connection(address)
    found = cluster.find(job)
    wanted = found.metadata["rayx_out"]
    if "://" in wanted:
        raise InputError(f"The job writes to {wanted}, where `rayx analyze` reads it.")
    if out is None and found.metadata["rayx_folder"] != _remote_folder(wanted):
        raise InputError(
            "The job was submitted from another machine. Say where to put its run with --out."
        )
    target = Path(out or wanted).expanduser().absolute()
    return Summary(
        _bring_home(cluster, found, str(target)), job=found.submission_id, out=str(target)
    )


def _remote_folder(out: str) -> str:
    """The run's folder on the cluster. It depends only on --out and this host, for resuming."""
    digest = hashlib.sha256(f"{socket.gethostname()}:{out}".encode()).hexdigest()[:12]
    return f"{''.join(c for c in Path(out).name if c.isalnum() or c in '-_')[:40]}-{digest}"


def _bring_home(cluster: Connection, job: Any, target: str) -> dict[str, Any]:
    """Download a job's run to `target`, and return its summary if it has finished."""
    order = {"folder": job.metadata["rayx_folder"], "archive": f"{job.submission_id}.zip"}
    with tempfile.TemporaryDirectory(prefix="rayx-") as folder:
        bundle, archive, digest = Bundle(Path(folder)), Path(folder, "run.zip"), hashlib.sha256()
        log = cluster.outcome(cluster.start(bundle, {**order, "action": "pack"}, {}, {}))
        packed = json.loads(log.rpartition(ANSWER)[2].splitlines()[0])
        with archive.open("wb") as file:
            for block in cluster.download(packed["node"], order["archive"]):
                file.write(block)
                digest.update(block)
        if digest.hexdigest() != packed["sha256"]:
            raise InputError(
                f"The run was damaged on its way. Try `rayx fetch {job.submission_id}`."
            )
        shutil.unpack_archive(archive, Path(folder, "run"))
        arrived, table = Path(folder, "run"), job.metadata.get("rayx_table")
        if not table:
            _place(arrived, Path(target))
        elif "://" not in target:
            check_target(target, (Path(table).suffix.lower(),))
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(arrived / table, target)
        summary = read_json(Location.of(arrived / layout.SUMMARY)) if packed["finished"] else {}
        cluster.outcome(cluster.start(bundle, {**order, **packed, "action": "clear"}, {}, {}))
    return (summary if table else Record(target).summary or {}) | {"finished": packed["finished"]}


def _place(arrived: Path, target: Path) -> None:
    """Copy a fetched run to `target`, which may hold only an earlier copy of the same run."""
    if not Record.is_at(target):
        check_out(target)
        for name in open_run(arrived).tables:
            if (target / name).exists():
                raise InputError(f"{target} already holds {name}. Fetch to another --out.")
    else:
        markers = target.glob(f"{layout.SHARDS}/*/{layout.MARKER}")
        rows = filter(Path.exists, (marker.with_name(layout.ROWS) for marker in markers))
        for file in (*rows, target / layout.MANIFEST):
            twin = arrived / file.relative_to(target)
            if not twin.is_file() or twin.read_bytes() != file.read_bytes():
                raise InputError(
                    f"{target} holds another run, or one that has gone on here. Fetch to another "
                    "--out."
                )
        (target / layout.SUMMARY).unlink(missing_ok=True)
    shutil.copytree(arrived, target, dirs_exist_ok=True)
