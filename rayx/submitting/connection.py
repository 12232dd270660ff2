"""A cluster's Jobs API, with errors that say what to do."""

import json
import logging
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rayx.cluster import internals
from rayx.cluster.session import quiet_ray
from rayx.core.errors import InputError, describe, listing
from rayx.core.feedback import Waiting
from rayx.submitting.staging import Bundle

_POLL_SECONDS = 0.5
_REFUSED = "401|403|uthentication"
_RAY_OWN_LINES = ("Running entrypoint for job", "\tINFO job_manager.py")


class Connection:
    def __init__(self, address: str | None) -> None:
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)

        address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or "http://127.0.0.1:8265"
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        if not self.address.startswith(("http://", "https://")):
            raise InputError(
                f"--address must be the dashboard's, such as http://HOST:8265, not {address}."
            )
        with self.errors_named():
            self.client = JobSubmissionClient(self.address)

    @contextmanager
    def errors_named(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError
        from requests import RequestException

        # Ray lets these variables overrule the address that it is given.
        overruling = {"RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"} & set(os.environ)
        saved = {name: os.environ.pop(name) for name in overruling}
        try:
            with quiet_ray():
                yield
        except InputError:
            raise
        except (AuthenticationError, RequestException, ConnectionError, RuntimeError) as error:
            if isinstance(error, AuthenticationError) or re.search(_REFUSED, str(error)):
                raise InputError(
                    f"The cluster at {self.address} refused this machine: its token is missing or "
                    "wrong. Name a file that holds it in RAY_AUTH_TOKEN_PATH, with "
                    "RAY_AUTH_MODE=token."
                ) from None
            if "Traceback" in str(error):  # The server's own, which ends in its cause.
                cause = str(error).rstrip(". \n").splitlines()[-1]
                raise InputError(f"The cluster at {self.address} failed with {cause}.") from None
            raise InputError(
                f"The Ray Jobs API at {self.address} failed ({describe(error)}). Check that this "
                "is the dashboard's address, usually port 8265, and any tunnel to it."
            ) from None
        finally:
            os.environ.update(saved)

    def start(
        self,
        bundle: Bundle,
        order: Mapping[str, Any],
        about: Mapping[str, str],
        variables: Mapping[str, str],
    ) -> str:
        """The order travels in a variable, so that no shell ever reads the user's words."""
        environment: dict[str, Any] = {
            "py_modules": list(map(str, bundle.packages())),
            "env_vars": {
                **variables,
                "RAYX_ORDER": json.dumps(order).replace("$", r"\u0024"),
                "PYTHONUNBUFFERED": "1",
            },
        }
        if bundle.includes:
            environment["worker_process_setup_hook"] = "rayx_job.enter"
            environment["env_vars"]["RAY_CHDIR_TO_TRIAL_DIR"] = "0"
        with self.errors_named():
            return self.client.submit_job(
                entrypoint='"$(command -v python || command -v python3)" -m rayx_job',
                submission_id=f"rayx-{secrets.token_hex(4)}",
                runtime_env=environment,
                metadata=dict(about),
            )

    def jobs(self) -> list[Any]:
        """The jobs that `rayx submit` started, the latest last."""
        with self.errors_named():
            every = self.client.list_jobs()
        own = (job for job in every if "rayx_out" in (job.metadata or {}))
        return sorted(own, key=lambda job: job.start_time or 0)

    def find(self, job: str | None) -> Any:
        """The job with that id; by default the latest."""
        jobs = self.jobs()
        found = [each for each in jobs if job in (None, each.submission_id)]
        if not found:
            names = listing(each.submission_id for each in jobs[::-1])
            known = f"It has {names}." if jobs else "It has none of rayx's."
            raise InputError(f"The cluster has no job {job or 'to show'}. {known}")
        return found[-1]

    def log(self, job: str) -> str:
        with self.errors_named():
            lines = self.client.get_job_logs(job).splitlines(keepends=True)
        whole = (line for line in lines if line.endswith("\n"))
        return "".join(line for line in whole if not any(own in line for own in _RAY_OWN_LINES))

    def download(self, node: str, name: str) -> Iterator[bytes]:
        """A file from a node's log folder."""
        with self.errors_named():
            if (answer := internals.download(self.client, node, name)) is None:
                raise InputError("Copy the run from the head's $RAYX_RUNS, or ~/rayx-runs.")
            with answer:
                answer.raise_for_status()
                yield from answer.iter_content(2**20)

    def wait(self, job: str, *, echo: bool = False) -> tuple[Any, str]:
        """The job's last state and its log. `echo` prints the log as it grows, up to any error."""
        shown, waiting = 0, Waiting()
        while True:
            with self.errors_named():
                info = self.client.get_job_info(job)
            ended, pending = info.status.is_terminal(), info.status.value == "PENDING"
            waiting.on(f"the cluster to start the job {job}" if pending else None)
            if echo or ended:
                log = self.log(job)
                quiet_from = f"\n{log}".rfind("\nError: ")
                new = log[shown : quiet_from if quiet_from >= 0 else None]
                sys.stderr.write(new if echo else "")
                shown += len(new)
            if ended:
                return info, log
            time.sleep(_POLL_SECONDS)

    def outcome(self, job: str, *, echo: bool = False) -> str:
        """The log of a job that succeeds. One that fails raises its error."""
        info, log = self.wait(job, echo=echo)
        if info.status.value == "SUCCEEDED":
            return log
        if info.status.value == "STOPPED":
            raise InputError(
                f"The job {job} was stopped. `rayx fetch {job}` brings home what it wrote."
            )
        _, said, message = f"\n{log}".rpartition("\nError: ")
        cause = message.strip() if said else (log.strip().splitlines() or [info.message])[-1]
        raise InputError(f"The job {job} failed: {cause}")
