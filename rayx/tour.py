"""`rayx demo`: a tour of rayx on scikit-learn's digits, which needs no download."""

from itertools import count
from pathlib import Path

from rayx.jobs.rashomon import rashomon
from rayx.jobs.training import train
from rayx.summary import Summary


def demo(out: str | Path | None = None, *, progress: bool = False) -> Summary:
    """Train a small network and search its Rashomon set. `out` defaults to a new runs/demo-N."""
    folder = (
        Path(out)
        if out
        else next(p for n in count(1) if not (p := Path(f"runs/demo-{n}")).exists())
    )
    trained = train("mlp", "digits", folder / "train", progress=progress)
    found = rashomon("mlp", "digits", folder / "rashomon", weights=trained.out, progress=progress)
    return Summary(out=str(folder), train=trained, rashomon=found)
