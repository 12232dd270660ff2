"""Sections as one HTML file that needs no network and runs no script."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import rayx
from rayx.report.section import Chart, Section, cell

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
    "svg.hashsalt": "rayx",
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def render(title: str, sections: Sequence[Section], notices: Sequence[str]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        chart=_chart, picture=_picture, cell=cell, kind=lambda p: type(p).__name__
    )
    template = environment.from_string(
        files("rayx.report").joinpath("page.html").read_text("utf-8")
    )
    return template.render(
        title=title, sections=sections, notices=notices, version=rayx.__version__
    )


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _chart(chart: Chart) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as a glyph that the font lacks.
        figure = Figure(figsize=(4.0, 2.9), layout="constrained")
        ax = figure.add_subplot()
        chart.draw(ax)
        legend = ax.get_legend()
        named = ax.get_yticklabels() if ax.get_yscale() == "linear" else []
        # These may hold a user's text, in which $…$ is not a formula.
        for text in (
            ax.xaxis.label,
            ax.yaxis.label,
            *named,
            *(legend.get_texts() if legend else ()),
        ):
            text.set_parse_math(False)
        figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return _data_url("svg+xml", buffer)


def _picture(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "png")
    return _data_url("png", buffer)
