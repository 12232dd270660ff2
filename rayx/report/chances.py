"""The chance that retraining changes a decision, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from rayx.report.section import cell, exact

_MOST_CELLS = 14


def chance_text(chance: float) -> str:
    """Smaller chances than 1% are beyond what a few refits or an estimate can tell apart."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def span(interval: Sequence[float]) -> str:
    return "{:.1%} to {:.1%}".format(*interval)


def case_name(case: Mapping[str, Any]) -> str:
    """With the cells of its row, if it has them."""
    cells = [f"{name} {exact(value)}" for name, value in case.get("case", {}).items()]
    shown = f" ({', '.join(cells[:_MOST_CELLS])}{', …' * (len(cells) > _MOST_CELLS)})" * bool(cells)
    return f"Case {case['sample']}{shown}"


def case_sentence(case: Mapping[str, Any], refits: int = 0) -> str:
    """What the model decides, and how likely retraining is to change that."""
    text = f"{case_name(case)}: your model says {cell(case['prediction'])}."
    if case.get("chance") is None:
        return text
    counted = f": {case['changed']} of {refits} refits did" if refits else ""
    chance = f"{'about ' * (0.01 <= case['chance'] <= 0.99)}{chance_text(case['chance'])}"
    return f"{text} The chance that retraining would change that is {chance}{counted}."


def churn_sentence(measures: Mapping[str, Any]) -> str:
    """From the number of `cases`, their `churn`, and the share `unstable`."""
    cases, churn, share = measures["cases"], measures["churn"], measures["unstable"]
    if cases == 1:
        return f"The chance that retraining would change it is {chance_text(churn)}."
    unstable = round(share * cases)
    return (
        f"A retrained model would decide about {churn:.1%} of the {cases:,} cases otherwise. "
        f"{unstable:,} ({share:.1%}) {'is' if unstable == 1 else 'are'} unstable, with a chance of "
        "changing of at least 5%."
    )
