"""`rayx resume`: the job that started a run, called again with what the run recorded."""

from pathlib import Path
from typing import Any

from rayx.commands.run import open_run
from rayx.core.summary import Summary
from rayx.settings import ResumeSettings, takes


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
    fit: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Continue an interrupted search, or extend one with a larger `budget` or more `cases`.

    >>> rayx.resume("runs/a", budget=2000)

    Args:
        run: A run folder.
        model: Your own model, search space or trainable. A run holds no code, so it is given again.
        weights, data, val, test, ood: Needed only if they have moved, or were code or objects. They
            must not have changed.
        cases: More cases for a contest. Default: those that it was last given.
        fit: The function that `stability` was given.
        progress: Show progress bars.
    """
    inputs = {"model": model, "weights": weights, "data": data, "val": val, "test": test}
    given = ResumeSettings.parse(**options).model_dump(exclude_unset=True)
    given |= inputs | {"ood": ood, "cases": cases, "fit": fit, "progress": progress}
    return open_run(run).resume(**{name: own for name, own in given.items() if own is not None})
