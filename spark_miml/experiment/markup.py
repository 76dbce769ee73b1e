"""The pieces of the report: HTML that escapes by default, and charts as inline SVG and tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

_BLUE, _RED = "33,102,172", "178,24,43"
_NUMBERS_UP_TO = 8  # labels in a heat map whose cells are large enough for text

STYLE = """
body { font: 15px/1.5 system-ui, "Segoe UI", "Noto Sans", "Noto Sans CJK SC", "Microsoft YaHei", sans-serif;
  color: #1c2127; background: #fff; max-width: 1120px; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: break-word; print-color-adjust: exact }
h1 { font-size: 1.6rem; margin-bottom: .3rem } h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
h2 { font-size: 1.2rem; margin: 2.4rem 0 .3rem; border-bottom: 1px solid #d5d9de }
p { max-width: 52rem; margin: .4rem 0 .8rem } small, figcaption { color: #57606a }
.notice { background: #fff4d6; padding: .5rem .8rem } .scroll { overflow: auto; max-height: 36rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .25rem .7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #e6e9ec }
th { font-weight: 600 } tbody th { font-weight: 400 } tr > :first-child { text-align: left }
th[colspan] { text-align: center } thead { position: sticky; top: 0; background: #f3f5f7 }
bdi { display: inline-block; max-width: 15rem; overflow: hidden; text-overflow: ellipsis;
  vertical-align: bottom }
.figures { display: flex; flex-wrap: wrap; gap: 1rem 2.5rem }
figure { margin: 0; max-width: 100%; overflow-x: auto }
.heat th, .heat td { padding: 0; border: 1px solid #fff; text-align: center; font-size: 12px;
  font-weight: 400 }
.heat thead { position: static; background: none } .heat tbody th { padding-right: .4rem; text-align: left }
.heat bdi { max-width: 7.5rem } .heat td { min-width: 40px; height: 28px }
.heat.dense td { min-width: 12px; height: 12px } .heat.dense th { font-size: 10px; line-height: 12px }
.heat.dense thead th { font-size: 8px }
svg { display: block } svg text { font-size: 12px; fill: #57606a }
.whole .scroll { max-height: none }
@media print { .scroll { max-height: none } }
"""


class Html(str):
    """Markup. Any other value that is put into a tag is text, and is escaped."""


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """Lists and generators among the children are spread. `_` in an attribute's name stands for `-`."""
    given = "".join(
        f' {key.strip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{given}>{_joined(children)}</{name}>")


def _joined(value: Any) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, str) or not isinstance(value, Iterable):
        return escape(str(value))
    return "".join(map(_joined, value))


def named(text: str) -> Html:
    """A user's name for something. It may be long, or run from right to left."""
    return tag("bdi", text, title=text)


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], above: Iterable[Html] = ()) -> Html:
    """Each row starts with its heading. A cell may be a finished `td`."""

    def cell(value: Any) -> Html:
        return value if isinstance(value, Html) and value.startswith("<td") else tag("td", value)

    head = tag("thead", above, tag("tr", (tag("th", each, scope="col") for each in header)))
    body = tag("tbody", (tag("tr", tag("th", row[0], scope="row"), map(cell, row[1:])) for row in rows))
    return tag("div", tag("table", head, body), class_="scroll")


def shaded(text: str, value: float, **attributes: Any) -> Html:
    """A cell that is blue for a value towards 1 and red towards -1, and stays light enough for text."""
    colour = f"rgba({_BLUE if value > 0 else _RED},{min(abs(value), 1) * 0.6:.2f})"
    return tag("td", text, style=f"background:{colour}", **attributes)


def heat_map(caption: Any, labels: Sequence[str], matrix: Sequence[Sequence[float]]) -> Html:
    dense = len(labels) > _NUMBERS_UP_TO

    def cell(i: int, j: int) -> Html:
        if i == j:
            return tag("td", style="background:#e6e9ec")
        text = f"{matrix[i][j]:z.2f}"
        return shaded("" if dense else text, matrix[i][j], title=f"{labels[i]}, {labels[j]}: {text}")

    places = range(len(labels))
    head = tag("thead", tag("tr", tag("th"), (tag("th", j + 1, title=labels[j]) for j in places)))
    rows = (tag("tr", tag("th", f"{i + 1} ", named(labels[i])), (cell(i, j) for j in places)) for i in places)
    grid = tag("table", head, tag("tbody", rows), class_="heat dense" if dense else "heat")
    return tag("figure", tag("figcaption", caption), grid)


def _svg(width: int, height: int, meaning: str, *shapes: Any) -> Html:
    return tag("svg", shapes, width=width, height=height, role="img", aria_label=meaning)


def _line(x1: float, y1: float, x2: float, y2: float, stroke: str = "#9aa3ad", width: int = 1) -> Html:
    ends = {"x1": x1, "y1": y1, "x2": x2, "y2": y2}
    return tag(
        "line", **{key: f"{value:.1f}" for key, value in ends.items()}, stroke=stroke, stroke_width=width
    )


def bars(first: float, second: float, most: float) -> Html:
    """Two lengths end to end, on a scale that `most` fills."""
    a, b = (360 * value / max(most, 1e-9) for value in (first, second))
    dark = tag("rect", width=f"{a:.1f}", height=14, fill=f"rgb({_BLUE})")
    light = tag("rect", x=f"{a:.1f}", width=f"{b:.1f}", height=14, fill=f"rgba({_BLUE},.35)")
    return _svg(360, 14, f"{first:.1f} and {second:.1f}", dark, light)


def dot_strip(values: np.ndarray, margin: float | None, low: float, high: float) -> Html:
    """A dot for each value and a bar for their mean ± margin, with a line at 0."""

    def x(value: float) -> float:
        return 6 + 408 * (value - low) / max(high - low, 1e-9)

    mean, reach = float(values.mean()), margin or 0
    dots = (tag("circle", cx=f"{x(value):.1f}", cy=9, r=4, fill=f"rgba({_BLUE},.5)") for value in values)
    interval = _line(x(mean - reach), 20, x(mean + reach), 20, "#1c2127", 2)
    centre = _line(x(mean), 16, x(mean), 24, "#1c2127", 2)
    return _svg(420, 26, f"differences around {mean:.4f}", _line(x(0), 0, x(0), 26), dots, interval, centre)


def curves(caption: Any, series: Sequence[Sequence[float]]) -> Html:
    """A line for each series, over the rounds from 0."""
    left, right, top, bottom = 56, 470, 12, 190
    low, high = min(map(min, series)), max(map(max, series))
    last = max(max(map(len, series)) - 1, 1)

    def x(step: float) -> float:
        return left + (right - left) * step / last

    def y(value: float) -> float:
        return bottom - (bottom - top) * (value - low) / max(high - low, 1e-12)

    shapes = [tag("text", "round", x=(left + right) / 2, y=bottom + 36, text_anchor="middle")]
    for value in np.linspace(low, high, 4):
        shapes.append(_line(left, y(value), right, y(value), "#e6e9ec"))
        shapes.append(tag("text", f"{value:.4g}", x=left - 6, y=f"{y(value) + 4:.1f}", text_anchor="end"))
    for step in range(0, last + 1, -(-last // 10)):
        shapes.append(tag("text", step, x=f"{x(step):.1f}", y=bottom + 18, text_anchor="middle"))
    for values in series:
        points = " ".join(f"{x(step):.1f},{y(value):.1f}" for step, value in enumerate(values))
        shapes.append(
            tag("polyline", points=points, fill="none", stroke=f"rgba({_BLUE},.6)", stroke_width=1.5)
        )
    return tag("figure", tag("figcaption", caption), _svg(484, 232, "the objective by round", shapes))
