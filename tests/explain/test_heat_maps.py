import io

import numpy as np
import pytest

from spark_miml.cli.heat_maps import Panel, file_name, heat_map

image = pytest.importorskip("matplotlib.image")


def brightest(png):
    """The rows and columns, from 0 to 1, of the pixels in the top colour that are left of the scale."""
    pixels = image.imread(io.BytesIO(png))[:, :, :3]
    rows, columns = np.nonzero(np.abs(pixels - [0.988, 0.998, 0.645]).max(axis=2) < 0.02)
    rows, columns = rows / pixels.shape[0], columns / pixels.shape[1]
    return rows[columns < 0.8], columns[columns < 0.8]


@pytest.mark.parametrize("side", [5, 700])
def test_one_hot_tile_shows_at_its_coordinates_with_y_downwards(side):
    x, y = 224 * np.indices((side, side))[:, :: 1 + side // 100].reshape(2, -1)
    scores = np.where((x == 0) & (y == y.max()), 1.0, -1.0)
    rows, columns = brightest(heat_map("a", [Panel("b", 0.5, scores, (-1, 1))], {"X": x, "Y": y}))
    assert len(rows)
    assert rows.min() > 0.6
    assert columns.max() < 0.35


def test_a_line_follows_the_times_and_not_the_positions():
    times = np.array(["2024-03-01", "NaT", "2024-01-01", "2024-09-01"], "datetime64[us]")
    panel = Panel("b", 0.5, np.array([-1.0, 0, 1, -1]), (-1, 1))
    assert brightest(heat_map("a", [panel], {"when": times}))[1].max() < 0.2
    assert brightest(heat_map("a", [panel], {"id": np.array(list("abcd"), object)}))[1].min() > 0.5


def test_text_is_never_a_formula_and_odd_bags_are_drawn():
    text, one = "$\\nothing{$ <b>\n\0肿瘤" * 9, np.zeros(1)
    for info in ({}, {"x": one, "y": one}, {"x": one * np.nan, "y": one}, {text: one}):
        assert heat_map(text, [Panel(text, 1.0, one, (0, 0))], info, text).startswith(b"\x89PNG")


def test_no_id_leaves_the_folder_or_takes_anothers_file():
    taken = set()
    ids = [
        "s1.svs",
        "S1.SVS",
        "../up",
        "/etc/x",
        "a\\b",
        "..",
        "",
        "c:d",
        "NUL",
        "肿瘤",
        "é" * 300,
        "é" * 301,
    ]
    names = [file_name(name, taken) for name in ids]
    assert names[:10] == [
        *("s1.svs.png", "S1.SVS~2.png", "%2E.%2Fup.png", "%2Fetc%2Fx.png", "a%5Cb.png", "%2E..png", "_.png"),
        *("c%3Ad.png", "_NUL.png", "肿瘤.png"),
    ]
    assert len(set(names)) == len(ids)
    assert max(len(name.encode()) for name in names) < 255


@pytest.mark.parametrize("days", [["2024-01-01", "9999-12-31"], ["9999-12-31"], ["0001-01-01", "2024-01-01"]])
def test_times_at_the_ends_of_the_calendar_are_drawn(days):
    panel = Panel("owl", 0.5, np.arange(len(days), dtype=float), (0, 1))
    assert heat_map("a", [panel], {"until": np.array(days, "datetime64[us]")}).startswith(b"\x89PNG")
