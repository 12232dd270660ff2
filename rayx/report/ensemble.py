"""The section on combining members."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import member_weights
from rayx.core.errors import listing
from rayx.core.outcomes import Outcomes
from rayx.core.summary import Summary
from rayx.report.section import Chart, Section, Table, measure_name, measure_text
from rayx.trials.log import Predictions

_TITLE = "Combining the models"
_FAR_FROM_ONE = 1.2


def ensemble_section(found: Summary | None) -> Section:
    if found is None:
        return Section(
            _TITLE,
            needs="The r curve and calibration need predictions of two trials or more. In each, "
            "call rayx.log_predictions(logits, labels, split='val'), and again with split='test'.",
        )
    test, count = found.test, len(found.selection)
    whole, chosen = f"all {found.members:,}", f"{count} selected"
    rows = {
        f"{chosen if found.get('selected') else whole}, r = {found.r:g}": test["ensemble"],
        f"the same at temperature {found.temperature:.3g}": test["tempered"],
        f"{whole}, r = 1": test["mixture"],
        f"{chosen}, r = 1": test["selection"],
        f"best member ({found.best_member})": test["best_member"],
        "mean member": test["mean_member"],
    }
    section = Section(_TITLE, [ensemble_finding(found), *_temperature_finding(found)])
    caption = "NLL of the generalized mean of order r. The band is where it is guaranteed."
    section.parts.append(Chart(caption, lambda ax: _curve(ax, found)))
    caption = (
        "The test samples on which the mean is at least as good as the average member: "
        f"{found.guarantee:.1%} at r = {found.r:g}."
    )
    section.parts.append(Chart(caption, lambda ax: _guarantee(ax, found)))
    caption = "Calibration on test data. A dot's area shows its samples."
    section.parts.append(Chart(caption, lambda ax: _calibration(ax, found)))
    caption = (
        "On test data; r, the best member and the selection were chosen on validation data. "
        f"Selected, in order: {listing(found.selection, 20)}."
    )
    cells = [(name, *map(measure_text, m, m.values())) for name, m in rows.items()]
    section.parts.append(Table(caption, ["models", *map(measure_name, test["ensemble"])], cells))
    return section


def ensemble_finding(found: Mapping[str, Any]) -> str:
    nll = {name: f"{measures['nll']:.4f}" for name, measures in found["test"].items()}
    count, members = len(found["selection"]), found["members"]
    if not found.get("selected"):
        return (
            f"Combined with r = {found['r']:g}, the {members:,} models have a test NLL of "
            f"{nll['ensemble']}. A greedy selection of {count} has {nll['selection']}, the best "
            f"member {nll['best_member']} and the mean member {nll['mean_member']}."
        )
    if count == 1:
        return (
            f"No ensemble of these {members:,} trials beats the best one on validation data. Use "
            f"trial {found['best_member']} alone: its test NLL is {nll['best_member']}."
        )
    return (
        f"An ensemble of {count} of the {members:,} finished trials has a test NLL of "
        f"{nll['ensemble']}, against {nll['best_member']} for the best trial. The members were "
        f"selected on validation data, and are combined with r = {found['r']:g}."
    )


def _temperature_finding(found: Summary) -> list[str]:
    if 1 / _FAR_FROM_ONE < found.temperature < _FAR_FROM_ONE:
        return []
    side = "over" if found.temperature > 1 else "under"
    return [
        f"On validation data the result is {side}confident. With `--temperature auto` "
        f"({found.temperature:.3g}), its test NLL is {found.test['tempered']['nll']:.4f}."
    ]


def ensemble_samples(logged: Predictions, r: float, weights: Any) -> pd.DataFrame:
    """A row for each sample: what the ensemble says, and how many members say otherwise."""
    task, shares = logged.task, member_weights(weights, len(logged.stack))

    def of_block(block: np.ndarray, outcomes: Outcomes) -> pd.DataFrame:
        mean = task.combine(block, r, shares)
        prediction, (name, values) = task.decide(mean), next(iter(task.columns(mean).items()))
        disagreeing = task.changed(task.decide(block), prediction).sum(0)
        texts = {"label": task.text(outcomes.labels), "prediction": task.text(prediction)}
        return pd.DataFrame({**texts, name: values, "disagreeing": disagreeing})

    table = pd.concat(Labelled(logged.stack, logged.labels, task).map(of_block), ignore_index=True)
    return table.reset_index(names="sample")


def _orders_axis(ax: Any, orders: list[float]) -> np.ndarray:
    """The grid is spaced evenly, which gives ±∞ a place."""
    places = np.arange(len(orders))
    ax.axvspan(orders.index(0), orders.index(1), color="0.93", zorder=0)
    named = [at for at, r in enumerate(orders) if r not in (0.25, 0.75, 1.5, -0.5, -8, 8)]
    ax.set_xticks(named, [f"{orders[at]:g}".replace("inf", "∞") for at in named])
    ax.set_xlabel("r")
    return places


def _curve(ax: Any, found: Summary) -> None:
    curve = found.curve
    places = _orders_axis(ax, curve["r"])
    ax.plot(places, curve["val_nll"], ".-", label="validation")
    ax.plot(places, curve["test_nll"], ".-", label="test")
    mean = found.test["mean_member"]["nll"]
    ax.axhline(mean, color="C1", linestyle=":", label="mean member, test")
    at = np.interp(np.clip(found.r, -99, 99), np.clip(curve["r"], -99, 99), places)
    ax.axvline(at, color="0.3", linewidth=0.8, label=f"r = {found.r:g}")
    ax.set_ylabel("NLL")
    ax.legend()


def _guarantee(ax: Any, found: Summary) -> None:
    ax.plot(_orders_axis(ax, found.curve["r"]), found.curve["guarantee"], ".-")
    ax.set(ylabel="samples", ylim=(0, 1.04))
    ax.yaxis.set_major_formatter("{x:.0%}")


def _calibration(ax: Any, found: Summary) -> None:
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
    for name, bins in found.reliability.items():
        ax.plot(bins["confidence"], bins["accuracy"], linewidth=1, label=name.replace("_", " "))
        area = 5 + 200 * np.array(bins["samples"]) / sum(bins["samples"])
        ax.scatter(bins["confidence"], bins["accuracy"], s=area, alpha=0.6)
    ax.set(xlabel="confidence", ylabel="share that is right")
    ax.legend()
