"""A report as one HTML file. It needs no network, and a script only to look through the cases."""

import base64
import hashlib
import io
import re
import warnings
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

import rayx
from rayx.core.errors import plural
from rayx.report.paths import without_paths
from rayx.report.pictures import data_url, picture_url
from rayx.report.section import Chart, Report, cell
from rayx.report.terms import terms_in

_NOT_IN_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_STYLE: Any = {
    "axes.prop_cycle": matplotlib.cycler(  # type: ignore[attr-defined]
        color=[
            "#1f6fb2",
            "#d95f02",
            "#1b9e77",
            "#7a5fb0",
            "#c23b7a",
            "#8a6d1d",
            "#56b4e9",
            "#555555",
        ]
    ),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.framealpha": 0.7,
    "legend.edgecolor": "0.8",
    "svg.fonttype": "none",  # Text stays text, and the browser has fonts for every script.
    "svg.hashsalt": "rayx",
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def render(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=without_paths,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        chart=_chart,
        picture=picture_url,
        cell=cell,
        plural=plural,
        terms=terms_in,
        kind=lambda p: type(p).__name__,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page, script = (
        files("rayx.report").joinpath(name).read_text("utf-8") for name in ("page.html", "cases.js")
    )
    return environment.from_string(page).render(
        vars(report) | {"cases": report.cases(), "sections": report.details},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=rayx.__version__,
        date=datetime.now(UTC).date().isoformat(),
    )


def _chart(chart: Chart) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as a glyph that the font lacks.
        figure = Figure(figsize=(4.0, 2.9), layout="constrained")
        ax = figure.add_subplot()
        chart.draw(ax)
        for own in figure.axes:
            for axis in (own.xaxis, own.yaxis):
                _tell_ticks_apart(axis)
                _shorten_paths(axis)
        legend = ax.get_legend()
        named = ax.get_yticklabels() if ax.get_yscale() == "linear" else []
        # These may hold a user's text, in which $…$ is not a formula.
        for text in (
            ax.xaxis.label,
            ax.yaxis.label,
            *named,
            *(legend.get_texts() if legend else ()),
        ):
            text.set(text=without_paths(text.get_text()), parse_math=False)
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return data_url("svg+xml", io.BytesIO(_NOT_IN_XML.sub(b" ", buffer.getvalue())))


def _shorten_paths(axis: Any) -> None:
    labels = [label.get_text() for label in axis.get_ticklabels()]
    if (short := list(map(without_paths, labels))) != labels:
        axis.set_ticks(axis.get_ticklocs(), short)


def _tell_ticks_apart(axis: Any) -> None:
    """Shares that are close together need more digits."""
    labels = [label.get_text() for label in axis.get_ticklabels()]
    numeric = not isinstance(axis.get_major_locator(), FixedLocator)
    if (
        numeric
        and len(labels) > 1
        and all(re.fullmatch(r"[-−\d.,]+%", label) for label in labels)
        and axis.get_scale() == "linear"
    ):
        step = 100 * np.ptp(axis.get_ticklocs()[:2])
        digits = next((n for n in range(6) if abs(round(step, n) - step) < 1e-6 * step), 2)
        axis.set_major_formatter(f"{{x:.{digits}%}}")
