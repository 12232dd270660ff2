"""The section on combining members."""

from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.labelled import Labelled
from rayx.analysis.means import member_weights
from rayx.core.errors import listing
from rayx.core.summary import Summary
from rayx.report.section import Chart, Section, Table, measure_name, measure_text
from rayx.trials.log import Predictions

_TITLE = "Combining the models"


def ensemble_section(found: Summary | None) -> Section:
    if found is None:
        return Section(
            _TITLE,
            needs="The r curve and calibration need predictions of two trials or more. In each, "
            "call rayx.log_predictions(logits, labels, split='val'), and again with split='test'.",
        )
    test = found.test
    rows = {
        f"all {found.members:,}, r = {found.r:g}": test["ensemble"],
        **({} if found.r == 1 else {f"all {found.members:,}, r = 1": test["mixture"]}),
        f"{len(found.selection)} selected, r = 1": test["selection"],
        f"best member ({found.best_member})": test["best_member"],
        "mean member": test["mean_member"],
    }
    return Section(
        _TITLE,
        [
            f"Combined with r = {found.r:g}, the {found.members:,} models have a test NLL of "
            f"{test['ensemble']['nll']:.4f}. A greedy selection of {len(found.selection)} has "
            f"{test['selection']['nll']:.4f}, the best member {test['best_member']['nll']:.4f} and "
            f"the mean member {test['mean_member']['nll']:.4f}."
        ],
        parts=[
            Chart(
                "NLL of the generalized mean of order r. The band is where it is guaranteed.",
                lambda ax: _curve(ax, found),
            ),
            Chart(
                "The test samples on which the mean is at least as good as the average member: "
                f"{found.guarantee:.1%} at r = {found.r:g}.",
                lambda ax: _guarantee(ax, found),
            ),
            Chart(
                "Calibration on test data. A dot's area shows its samples.",
                lambda ax: _calibration(ax, found),
            ),
            Table(
                "On test data; r, the best member and the selection were chosen on validation "
                f"data. Selected, in order: {listing(found.selection, 20)}.",
                ["models", *map(measure_name, test["ensemble"])],
                [(name, *map(measure_text, m, m.values())) for name, m in rows.items()],
            ),
        ],
    )


def ensemble_samples(logged: Predictions, r: float, weights: Any) -> pd.DataFrame:
    """A row for each sample: what the ensemble says, and how many members say otherwise."""
    task, shares = logged.task, member_weights(weights, len(logged.stack))

    def of_block(block: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
        mean = task.combine(block, r, shares)
        prediction, (name, values) = task.decide(mean), next(iter(task.columns(mean).items()))
        disagreeing = task.changed(task.decide(block), prediction).sum(0)
        texts = {"label": task.text(labels), "prediction": task.text(prediction)}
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
    ax.axhline(
        found.test["mean_member"]["nll"], color="C1", linestyle=":", label="mean member, test"
    )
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
