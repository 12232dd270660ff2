"""`rayx submit`, and the commands for a job that has been submitted."""

from typing import Annotated

import typer

import rayx
from rayx.cli.command import command as cli_command
from rayx.cli.printing import say, table
from rayx.summary import Summary

_Address = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The cluster's dashboard. Default: http://127.0.0.1:8265."),
]
_Job = Annotated[str | None, typer.Argument(metavar="JOB", help="Default: the latest.")]


def _show_submitted(summary: Summary) -> None:
    if summary.status == "pending":
        say(
            f"Submitted {summary.job}. See: rayx logs {summary.job} --follow --address "
            f"{summary.address}"
        )
    elif summary.get("finished") or "://" in summary.out:
        say(f"The job has succeeded. Run folder: {summary.out}", "bold")


@cli_command(_show_submitted)
def submit(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- COMMAND...", help="rashomon, nes, sweep, train or resume, with its flags."
        ),
    ],
    address: _Address = None,
    detach: Annotated[bool, typer.Option("--detach", help="Do not wait for the job.")] = False,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Pass on this environment variable. May be repeated."),
    ] = None,
) -> Summary:
    """Run a command on a Ray cluster, with your files, and bring its run home.

    Example: rayx submit --address http://HOST:8265 -- rashomon --model mlp --data mnist --out a
    """
    return rayx.submit(command, address=address, detach=detach, env=env, progress=True)


def _show_jobs(summary: Summary) -> None:
    if summary.jobs:
        table((job.values() for job in summary.jobs), list(summary.jobs[0]))
    else:
        say("The cluster has no job of rayx's.")


@cli_command(_show_jobs)
def status(
    job: Annotated[str | None, typer.Argument(metavar="JOB", help="Default: all.")] = None,
    address: _Address = None,
) -> Summary:
    """List the submitted jobs and their states.

    Example: rayx status --address http://HOST:8265
    """
    return rayx.status(job, address=address)


def _show_log(summary: Summary) -> None:
    _, error, message = summary.log.rpartition("Error: ")
    say((error + message) * bool(error) if summary.followed else summary.log)


@cli_command(_show_log)
def logs(
    job: _Job = None,
    address: _Address = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends.")] = False,
) -> Summary:
    """Print what a submitted job has printed.

    Example: rayx logs rayx-1a2b3c4d --follow
    """
    return rayx.logs(job, address=address, follow=follow)


@cli_command(lambda summary: say(f"{summary.job}: {summary.status}"))
def stop(job: Annotated[str, typer.Argument(metavar="JOB")], address: _Address = None) -> Summary:
    """Stop a submitted job. Its run can still be fetched or resumed.

    Example: rayx stop rayx-1a2b3c4d
    """
    return rayx.stop(job, address=address)


@cli_command(
    lambda summary: say(f"Run folder{'' if summary.finished else ', so far'}: {summary.out}")
)
def fetch(
    job: _Job = None,
    address: _Address = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: the job's own --out.")
    ] = None,
) -> Summary:
    """Bring a submitted job's run home, finished or not.

    Example: rayx fetch rayx-1a2b3c4d
    """
    return rayx.fetch(job, address=address, out=out)
