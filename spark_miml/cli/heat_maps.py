"""Draws a bag's instance scores with matplotlib: a map over x and y, or else a line over time or order."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from spark_miml.errors import InputError

MOST_PANELS = 4
_MOST_CELLS = 300  # along a map's longer side, so that a single tile is still a pixel wide
_MOST_DOTS = 2000  # on a line
_COLOURS, _INK = "inferno", "#57606a"
# matplotlib's dates, margins included, end with the years 1 and 9999. Tables use both for "never".
_FIRST_DAY, _LAST_DAY = np.datetime64("1000-01-01"), np.datetime64("9000-01-01")
_LONGEST_NAME = 200  # bytes; file systems allow 255
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # no file names on Windows


@dataclass(frozen=True)
class Panel:
    label: str
    value: float  # of the bag
    scores: np.ndarray  # by instance
    scale: tuple[float, float]  # the scores at the two ends of the colours
    caption: str = "probability {:.2f}"  # of the value


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise InputError("Heat maps need matplotlib: pip install 'spark-miml[plot]'")


def heat_map(name: str, panels: Sequence[Panel], info: Mapping[str, np.ndarray], order: str = "") -> bytes:
    """A PNG image. `info` has an array for each field that describes the instances; `order` names one."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    place = _coordinates(info)
    columns = min(len(panels), 2) if place else 1
    rows = -(-len(panels) // columns)
    size = 9.0, 2.3 * rows + 0.5
    if place:
        width, height = (np.nanmax(values) - np.nanmin(values) for values in place)
        size = 5.6 * columns, (0.9 + 3.8 * np.clip(height / width if width else 1, 0.4, 1.5)) * rows + 0.3
    # Users' text is never read as a formula. A letter that the font lacks is drawn as a box.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, layout="constrained")
        figure.suptitle(_shortened(name, 60), fontweight="bold")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            drawn = _draw_map(axes, panel, *place) if place else _draw_line(axes, panel, *_times(info, order))
            axes.set_title(f"{_shortened(panel.label, 30)}: {panel.caption.format(panel.value)}", loc="left")
            figure.colorbar(drawn, ax=axes, label="instance score", fraction=0.04, pad=0.02)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def _shortened(text: str, most: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else text[: most - 1] + "…"


def _is_known(values: np.ndarray, kinds: str) -> bool:
    """Whether these are values of one of numpy's `kinds`, and some are not null."""
    return values.dtype.kind in kinds and bool(np.isfinite(values).any())


def _coordinates(info: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    numbers = {name.lower(): values for name, values in info.items() if values.dtype.kind in "iuf"}
    if "x" in numbers and "y" in numbers and _is_known(numbers["x"] + 1.0 * numbers["y"], "f"):
        return numbers["x"].astype(float), numbers["y"].astype(float)
    return None


def _times(info: Mapping[str, np.ndarray], order: str) -> tuple[str, np.ndarray | None]:
    """The field that orders the instances, else the first that holds times, else their positions."""
    if order in info and _is_known(info[order], "iufM"):
        return order, info[order]
    return next(((name, own) for name, own in info.items() if _is_known(own, "M")), ("instance", None))


def _draw_map(axes: Any, panel: Panel, x: np.ndarray, y: np.ndarray) -> Any:
    """Each cell of a raster shows the highest score in it, so that no hot tile is hidden or averaged away."""
    known = np.isfinite(x + y)
    points, scores = np.column_stack([x, y])[known], panel.scores[known]
    distinct, low = np.unique(points, axis=0), points.min(axis=0)
    gaps = KDTree(distinct).query(distinct, k=2, p=np.inf)[0][:, 1] if len(distinct) > 1 else 1.0
    tile = np.median(gaps)
    cell = tile * max(1, np.ceil(np.ptp(points, axis=0).max() / tile / _MOST_CELLS))
    places = np.floor((points - low + tile / 2) / cell).astype(np.int64)
    raster = np.full(places.max(axis=0) + 1, np.nan)
    np.fmax.at(raster, tuple(places.T), scores)
    (left, top), (right, bottom) = low - tile / 2, low - tile / 2 + cell * np.array(raster.shape)
    drawn = axes.imshow(raster.T, _COLOURS, extent=(left, right, bottom, top), interpolation="nearest")
    drawn.set_clim(panel.scale)
    rim = 0.02 * cell * max(raster.shape)  # the frame would hide the outermost tiles
    axes.set(xlim=(left - rim, right + rim), ylim=(bottom + rim, top - rim))
    best = points[scores.argmax()]
    axes.plot(
        *best, "o", markersize=16, fillstyle="none", color="#00c2d1", markeredgewidth=1.5, clip_on=False
    )
    axes.set(xlabel=f"x (the ring is the top instance, at {best[0]:.8g}, {best[1]:.8g})", ylabel="y")
    axes.set_facecolor("#dfe3e8")  # no instance; the colours end in a pale yellow, too like white
    axes.locator_params(nbins=5)
    return drawn


def _draw_line(axes: Any, panel: Panel, name: str, times: np.ndarray | None) -> Any:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    times = np.arange(len(panel.scores)) if times is None else times
    known = np.flatnonzero(np.isfinite(times))
    in_order = known[np.argsort(times[known], kind="stable")]
    times, scores = times[in_order], panel.scores[in_order]
    if times.dtype.kind == "M" and not all(
        _FIRST_DAY < day < _LAST_DAY for day in times[[0, -1]].astype("M8[D]")
    ):
        name, times = f"place in the order of {name}", np.arange(len(times))
    axes.plot(times, scores, color=_INK, linewidth=0.6, zorder=1)
    dots, size = np.argsort(scores)[-_MOST_DOTS:], 36 if len(scores) < 200 else 10
    drawn = axes.scatter(
        times[dots], scores[dots], size, scores[dots], cmap=_COLOURS, edgecolors=_INK, lw=0.4
    )
    drawn.set_clim(panel.scale)
    low, high = panel.scale
    margin = 0.06 * (high - low) or 0.1
    axes.set(xlabel=_shortened(name, 60), ylim=(low - margin, high + margin))
    if times.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator(), show_offset=False))
        axes.set_xlabel(f"{axes.get_xlabel()}, from {times[0].astype('datetime64[D]')}")
    elif times.dtype.kind in "iu":
        axes.locator_params("x", integer=True, min_n_ticks=1)
    return drawn


def file_name(bag: str, taken: set[str]) -> str:
    """A name in one folder for the bag's image, which is added to `taken`.

    All but letters, digits, `_`, `-` and inner dots become %XX. Names that differ only in case are the same.
    """

    def escaped(found: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="replace"))

    stem = re.sub(r"^[.-]|[^\w.-]", escaped, bag).encode()[:_LONGEST_NAME].decode(errors="ignore")
    stem = f"_{stem}" if not stem or _DEVICES.match(stem) else stem
    name, copy = f"{stem}.png", 1
    while name.casefold() in taken:
        copy += 1
        name = f"{stem}~{copy}.png"
    taken.add(name.casefold())
    return name
