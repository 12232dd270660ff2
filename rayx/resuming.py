"""`rayx resume`: the job that started a run, called again with what the run recorded."""

from pathlib import Path
from typing import Any

from rayx.core.errors import InputError
from rayx.core.summary import Summary
from rayx.core.user_code import names_a_function
from rayx.runs import Record
from rayx.runs.manifest import GIVEN_AGAIN
from rayx.runs.record import SEARCHES
from rayx.settings import PoolSettings, ResumeSettings, takes


@takes(ResumeSettings)
def resume(
    run: str | Path,
    *,
    model: Any = None,
    weights: Any = None,
    data: Any = None,
    val: Any = None,
    test: Any = None,
    ood: Any = None,
    cases: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Continue an interrupted search, or extend one with a larger `budget` or more `cases`.

    >>> rayx.resume("runs/a", budget=2000)

    Args:
        run: The folder of `rashomon`, `contest`, `alternatives`, `nes` or `sweep`.
        model: Your own model, search space or trainable. A run holds no code, so it is given again.
        weights, data, val, test, ood: Needed only if they have moved, or were code or objects. They
            must not have changed.
        cases: More cases for a contest. Default: those that it was last given.
        progress: Show progress bars.
    """
    settings, record = ResumeSettings.parse(**options), Record(run)
    _check_resumable(record, run, settings, ood, cases)
    given = {"data": data, "val": val, "test": test, "ood": ood}
    shared = {
        "resume_if_exists": True,
        "progress": progress,
        **settings.model_dump(
            exclude_unset=True, exclude={"budget" if record.kind == "contest" else "limit"}
        ),
    }
    shared.setdefault("timeout", record.about.settings.get("timeout"))
    if record.kind == "sweep":
        from rayx.commands.sweep.job import sweep

        return sweep(_spec(record, model, data), run, **shared)
    recorded = {
        k: v for k, v in record.about.settings.items() if k not in PoolSettings.model_fields
    }
    sources = record.about.sources
    if data is None and "data" not in sources:
        raise InputError(f"{run} does not say where its data came from. Give --data again.")
    inputs = {name: _again(name, sources.get(name), own) for name, own in given.items()}
    if record.kind == "nes":
        from rayx.commands.nes.job import nes

        space = record.about.search["space"]
        space = _again("model", GIVEN_AGAIN if space.startswith("user:") else space, model)
        return nes(out=run, space=space, pool=sources.get("pool"), **inputs, **recorded | shared)
    from rayx.jobs.loading import architecture_of

    if weights is None and isinstance(file := sources.get("weights"), str) and Path(file).exists():
        weights = file
    model = architecture_of(record, None) if model is None else model
    if record.kind == "alternatives":
        from rayx.commands.alternatives.job import alternatives

        del inputs["ood"]
        return alternatives(model, out=run, weights=weights, **inputs, **recorded | shared)
    if record.kind == "contest":
        from rayx.commands.contest.job import contest

        del inputs["ood"]
        recorded |= {} if cases is None else {"limit": None}
        inputs["cases"] = _again("cases", sources.get("cases"), cases)
        return contest(model, out=run, weights=weights, **inputs, **recorded | shared)
    from rayx.commands.rashomon.job import rashomon

    return rashomon(model, out=run, weights=weights, **inputs, **recorded | shared)


def _check_resumable(
    record: Record, run: object, settings: ResumeSettings, ood: Any, cases: Any
) -> None:
    if record.kind == "search":
        raise InputError(
            "A search needs its trainable and its space again, and a run holds no code. Repeat its "
            "command with --resume-if-exists."
        )
    if record.kind not in (*SEARCHES, "nes", "sweep"):
        raise InputError(
            f"{run} is a run of `{record.kind}`; only rashomon, contest, alternatives, nes and "
            "sweep resume."
        )
    if record.kind == "alternatives" and (settings.budget or ood is not None):
        raise InputError("A search for alternatives has no --budget or --ood.")
    if record.kind == "contest" and (settings.budget or ood is not None):
        raise InputError("A contest has no --budget or --ood. It goes on with --cases or --limit.")
    if record.kind != "contest" and (settings.limit or cases is not None):
        raise InputError(f"--cases and --limit are for a contest, and {run} is none.")


def _again(name: str, recorded: Any, given: Any) -> Any:
    """A manifest may be a stranger's, so code that it names is never run."""
    if given is not None or recorded is None:
        return given
    if not isinstance(recorded, str) or names_a_function(recorded):
        raise InputError(
            f"This run's {name} came from your own code, and a run holds none. Give --{name} again."
        )
    if Path(recorded).is_absolute() and not Path(recorded).exists():
        raise InputError(
            f"This run's {name} was {recorded}, which is gone. Say where it is with --{name}."
        )
    return recorded


def _spec(record: Record, model: Any, data: Any) -> dict[str, Any]:
    spec = dict(record.manifest.get("spec") or {})
    inner = [spec.get("rule"), *spec.get("train", {}).values()]
    if not spec or any(map(names_a_function, inner)):
        raise InputError(
            "This sweep's spec is not in the run, or names code. Continue it with "
            "`rayx sweep SPEC --out DIR --resume-if-exists`."
        )
    if "trainable" in spec:
        return spec | {"trainable": _again("model", GIVEN_AGAIN, model)}
    return spec | {
        "model": _again("model", spec.get("model"), model),
        "data": _again("data", spec.get("data"), data),
    }
