import rayx
from rayx.cli.command import Data, Ood, OwnModel, RunFolder, Test, Val, command
from rayx.cli.printing import say
from rayx.summary import Summary


def show(summary: Summary) -> None:
    foreign = f", also on {summary.ood_samples:,} foreign samples" if summary.ood_samples else ""
    say(
        f"Fitted {summary.heads} head(s), and scored {summary.members:,} model(s){foreign}.", "bold"
    )
    say(f"See the result with: rayx analyze {summary.out}")


@command(show)
def uncertainty(
    run: RunFolder,
    data: Data,
    model: OwnModel = None,
    ood: Ood = None,
    val: Val = None,
    test: Test = None,
) -> Summary:
    """Add HCM heads, or out-of-distribution data, to a finished run.

    Example: rayx uncertainty runs/a --data fashion-mnist --ood mnist
    """
    return rayx.uncertainty(run, data, model=model, ood=ood, val=val, test=test, progress=True)
