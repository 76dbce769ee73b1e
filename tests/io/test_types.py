"""Dates, money and codes as people's tools write them, in every format that holds them as text."""

import logging
import re
import zipfile
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pytest

from spark_miml import InputError, local
from spark_miml.io.formats import detection
from spark_miml.io.local_executor import LocalExecutor
from spark_miml.io.reading import labelled_bags, open_files
from spark_miml.io.schema import typed
from spark_miml.io.schema.options import ReadOptions
from tests.io.both_readers import write

FORMATS = ["csv", "jsonl", "parquet"]
TIMES = [datetime(2022, 5, 3, 0, 5), datetime(2022, 12, 30, 12, 30), datetime(2023, 9, 4, 17, 45)]
DAYS = [moment.date() for moment in TIMES]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(format="csv", **columns):
    rows = pd.DataFrame({"id": "a", "kind": "tea", **columns}, dtype=object)
    if format == "jsonl":
        rows.to_json("a.jsonl", orient="records", lines=True)
    else:
        getattr(rows, f"to_{format}")(f"a.{format}", index=False)
    return f"a.{format}"


def events(path, **options):
    """The one bag's fields. The options may be a model's."""
    settings, executor = ReadOptions(label_cols="", **options), LocalExecutor()
    bags = labelled_bags({path: lambda own: open_files(executor, path, None, own)}, executor, settings)
    return pa.Table.from_struct_array(bags.rows.table["bag"][0].values).to_pydict()


def column(cells, format="csv", name="value", **options):
    return events(saved(format, **{name: cells}), **options)[name]


@pytest.fixture
def short_samples(monkeypatch):
    """Only the first few rows are judged before reading starts."""
    monkeypatch.setattr(detection, "HEAD_BYTES", 100)
    monkeypatch.setattr(typed, "SAMPLE_ROWS", 5)


@pytest.mark.parametrize(
    "spelling",
    [
        *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%m/%d/%y", "%Y/%m/%d", "%Y.%m.%d"),
        *("%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%d %B %Y", "%A, %B %d, %Y", "%Y年%m月%d日"),
    ],
)
def test_a_date_in_any_spelling(spelling):
    assert column([day.strftime(spelling) for day in DAYS]) == DAYS


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "spelling", ["%m/%d/%y %I:%M %p", "%d.%m.%Y, %H:%M:%S", "%a %b %d %H:%M:%S %Y", "%d%b%Y:%H:%M:%S.%f"]
)
def test_a_time_in_any_spelling_and_format(spelling, format):
    assert column([*(moment.strftime(spelling) for moment in TIMES), None], format) == [*TIMES, None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1/2/2023", "1/13/2023 9:05", "NA"], [datetime(2023, 1, 2), datetime(2023, 1, 13, 9, 5), None]),
        (["Sept. 1st, 2023", "May 22nd, 2023"], [date(2023, 9, 1), date(2023, 5, 22)]),
        (["12/31/9999", "0000-00-00", "1/2/1600"], [date(9999, 12, 31), None, date(1600, 1, 2)]),
        (["2023-01-02 03:04:05.123456789"], [datetime(2023, 1, 2, 3, 4, 5, 123456)]),
        (["1.2.3", "10,11,12", "2022-12"], ["1.2.3", "10,11,12", "2022-12"]),
    ],
)
def test_dates_that_differ_within_a_column(cells, expected):
    assert column(cells) == expected


@pytest.mark.parametrize(
    "cell",
    [
        *("2022-12-30T04:00:00-06:00", "2022-12-30 10:00:00 UTC", "30/Dec/2022:11:00:00 +0100"),
        *("Fri, 30 Dec 2022 10:00:00 GMT", "12/30/2022 5:00 AM EST", "2022-12-30 11:00 Europe/Paris"),
        *("Fri Dec 30 2022 15:30:00 GMT+0530 (India Standard Time)", "2022-12-30 11:00:00+01"),
    ],
)
def test_a_zone_gives_the_instant_and_keeps_the_clock(cell):
    [found] = column([cell])
    assert found == datetime(2022, 12, 30, 10, tzinfo=UTC)
    assert f"{found.hour}:{found.minute:02}" in cell


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2023", "03/04/2023"], r"'value'.*%m/%d/%Y or %d/%m/%Y.*date_format"),
        (["22/12/03", "22/12/30"], r"%d/%m/%y or %y/%m/%d.*date_format"),
        (["1/13/2023", "1/14/2023", "15/1/2023"], r"line 4: .*'15/1/2023'"),
        (["1/13/2023", "1/14/2023", "2/30/2023"], r"line 4: .*'2/30/2023'"),
        (["2023-01-02 10:00", "2023-01-02 11:00", "2023-01-02 12:00Z"], r"line 4: .*without a zone"),
        (["2023-01-02 10:00 IST"], r"line 2: .*with a known zone"),
        (["$1.50", "$2.50", "€3.50"], r"line 4: .*'€3.50', where the column is in \$"),
        (["1/13/2023", "1/14/2023", "2023-01-15", "16 Jan 2023", "17.1.2023"], r"line 4: .*'2023-01-15'"),
        (["$1.50", "$2.50", "free"], r"line 4: .*'free', which is not a number"),
        (["1.207 €", "310 €"], r"'1.207'.*--decimal"),
        *(
            (["12", "150", odd], rf"line 4: .*'{odd}', which is not a number")
            for odd in ("n.d.", "12kg", "5%")
        ),
        (["1.5", "12.25", "V58"], r"line 4: .*'V58', which is not a number"),
    ],
)
def test_what_is_unclear_or_stray_is_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        column(cells)


def test_date_format_settles_day_and_month_in_every_column():
    path = saved(sold=["01/02/2023"], paid=["01.03.23 10:30"], born=["1990-04-05"])
    found = events(path, date_format="%d/%m/%Y")
    assert (found["sold"], found["paid"]) == ([date(2023, 2, 1)], [datetime(2023, 3, 1, 10, 30)])
    assert found["born"] == [date(1990, 4, 5)]
    assert column(["23_002 10h30"], date_format="%y_%j %Hh%M") == [datetime(2023, 1, 2, 10, 30)]
    with pytest.raises(InputError, match="'12/30/2022', which is not a date"):
        column(["12/30/2022"], date_format="%d/%m/%Y")


@pytest.mark.parametrize("format", FORMATS)
def test_the_whole_column_settles_what_its_first_rows_leave_open(short_samples, format):
    days = [date(2023, 1, 1) + timedelta(days=row // 2) for row in range(30)]
    late = [None] * 29 + ["$4.50"]
    found = events(saved(format, day=[day.strftime("%d/%m/%Y") for day in days], fee=late))
    assert (found["day"], found["fee"][-2:]) == (days, [None, 4.5])


@pytest.mark.parametrize("code", ["0417", "V58"])
def test_a_code_far_down_makes_the_column_text(read, short_samples, code):
    cells = ["417"] * 30 + [code]
    assert [row["value"] for row in read(saved(value=cells))["bag"][0]] == cells


@pytest.mark.parametrize("format", FORMATS)
def test_digits_are_dates_only_in_a_column_named_so(format):
    found = events(
        saved(format, OrderDate=[20221230, 20230104], amount=[20221230, 20230104], time=[2011.5, 3.0])
    )
    assert found["OrderDate"] == [date(2022, 12, 30), date(2023, 1, 4)]
    assert (found["amount"], found["time"]) == ([20221230, 20230104], [2011.5, 3])


@pytest.mark.parametrize(
    ("format", "days", "clocks"),
    [
        ("csv", [day.strftime("%m/%d/%Y") for day in DAYS], ["12:05 AM", "12:30 PM", "5:45 PM"]),
        ("parquet", DAYS, [moment.time() for moment in TIMES]),
    ],
)
def test_a_date_and_its_time_of_day_are_one_timestamp(format, days, clocks):
    found = events(saved(format, sale_date=days, sale_time=clocks, wait_time=["0:45"] * 3))
    assert found == {"kind": ["tea"] * 3, "sale_date": TIMES, "wait_time": ["0:45"] * 3}


def test_a_model_remembers_which_column_has_the_time_of_day():
    model = {"model_types": {"day": "timestamp"}, "model_formats": {"day": "%d/%m/%Y + when"}}
    assert events(saved(day=["01/02/2023"], when=["9:30"]), **model)["day"] == [datetime(2023, 2, 1, 9, 30)]
    with pytest.raises(InputError, match="lacks 'when', the time of day for 'day'"):
        events(saved(day=["01/02/2023"]), **model)


@pytest.mark.parametrize(
    ("columns", "order"),
    [
        ({"day": ["1/15/2024", "9/28/2023", "10/2/2023"]}, "day"),
        ({"at": ["2024-01-01T08:00-06:00", "2024-01-01T12:00+02:00", "2024-01-01T11:00Z"]}, "at"),
        (
            {"day": ["1/15/2024", "1/14/2024", "1/15/2024"], "when": ["1:00 PM", "11:00 PM", "9:30 AM"]},
            "day,when",
        ),
        ({"clock": ["1:00 PM", "9:30 AM", "10:45 AM"]}, "clock"),
        ({"price": ["$1,000.00", "$9.50", "$20.00"]}, "price"),
        ({"step": ["100", "09", "20"]}, "step"),
    ],
)
def test_a_column_orders_by_its_values_and_not_as_text(columns, order):
    assert events(saved(x=[3.5, 1.5, 2.5], **columns), order_col=order)["x"] == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "cells",
    [
        ["$1,207.15", "-$4.50", "$0.00"],
        [" $1,207.15 ", " $(4.50)", " $-   "],
        ["£1,207.15", "(£4.50)", "0"],
        ["1.207,15 €", "-4,50 €", "0,00 €"],
        ["1\u202f207,15\xa0zł", "−4,50\xa0zł", "0 zł"],
        ["USD 1207.15", "USD -4.5", "$0"],
        ["1207.15 EUR", "4.50- EUR", "0 EUR"],
        ["CHF 1'207.15", "CHF-4.50", "CHF 0.–"],
        ["R$ 1.207,15", "-R$ 4,50", "R$ 0,00"],
        ["1,207.15", "(4.50)", "0.00"],
        ["1207.15", "-4.5", "0"],
    ],
)
def test_money(cells, format):
    assert column([*cells, None], format) == [1207.15, -4.5, 0, None]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["$1,207", "$310"], {}, [1207, 310]),
        (["1,207", "1,310.5"], {}, [1207, 1310.5]),
        (["₹1,20,000.50", "₹1,200"], {}, [120000.5, 1200]),
        (["1.207 €", "310 €"], {"decimal": ","}, [1207, 310]),
        (["12.5%", "0", "-3 %"], {}, [0.125, 0, -0.03]),
    ],
)
def test_thousands_and_percentages(cells, options, expected):
    assert column(cells, **options) == expected


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "cells",
    [
        ["0417", "417", "9100"],
        ["4011", "2500", "V58"],
        ["401.9", "250.00", "V58.61"],
        ["85123", "22423", "85123A"],
        ["3893", "-1", "5A1955Z"],
    ],
)
def test_codes_stay_codes(cells, format):
    assert column(cells, format) == cells


def test_json_that_mixes_numbers_and_texts_is_read_as_csv_is():
    assert column([4011, 2500, "V58"], "jsonl") == ["4011", "2500", "V58"]
    assert column([12, 15, "NA"], "jsonl") == [12, 15, None]
    with pytest.raises(InputError, match="'many', which is not a number"):
        column([12, 15, "many"], "jsonl")


def test_a_table_whose_numbers_are_all_texts_is_read_as_csv_is():
    assert events(saved("jsonl", items=["1", "12"], weight=["0.5", "12"]))["items"] == [1, 12]
    assert events(saved("jsonl", zip=["4011", "2500"], weight=[0.5, 12]))["zip"] == ["4011", "2500"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_spreadsheets_day_numbers_are_dates_only_in_a_column_named_so(format):
    days = [44925.5, 44930.25]
    found = events(saved(format, date=[44925, None], sold_at=days, time=days, paid_to_date=days))
    assert found["date"] == [date(2022, 12, 30), None]
    assert found["sold_at"] == [datetime(2022, 12, 30, 12), datetime(2023, 1, 4, 6)]
    assert found["time"] == found["paid_to_date"] == days


def test_dates_that_are_not_understood_get_a_warning(caplog):
    assert column(["30 déc. 2022"], name="date") == ["30 déc. 2022"]
    assert "'date' is read as text" in caplog.text


def test_a_row_of_totals_under_events_is_refused():
    with pytest.raises(InputError, match="last row holds totals"):
        events(write("a.csv", "id,kind,price\na,tea,$1.50\nb,jam,$2.00\nTotal,,$3.50\n"))


def test_without_a_header_padded_digits_are_numbers():
    assert local.read_bags(write("a.csv", "a,07,1.5\n"), id_col=0).bags[0].tolist() == [[7, 1.5]]


@pytest.mark.parametrize(
    ("cells", "kind", "format", "expected"),
    [
        (["4011", "2500"], "text", None, ["4011", "2500"]),
        (["01", "02"], "number", None, [1, 2]),
        (["01/02/2023"], "date", "%d/%m/%Y", [date(2023, 2, 1)]),
        (["01/02/23"], "timestamp", "%m/%d/%Y", [datetime(2023, 1, 2)]),
        (["2023-02-01"], "date", "%d/%m/%Y", [date(2023, 2, 1)]),
        (["1.207 €"], "number", "1.234,5 €", [1207]),
        (["1,207"], "number", "1,234.5", [1207]),
        (["1", "no"], "boolean", None, [True, False]),
        *(([None, None], kind, None, [None, None]) for kind in ("timestamp", "number", "boolean", "text")),
    ],
)
@pytest.mark.parametrize("file", ["csv", "parquet"])
def test_a_models_types_and_formats_decide(cells, kind, format, expected, file):
    formats = {"value": format} if format else {}
    assert column(cells, file, model_types={"value": kind}, model_formats=formats) == expected


@pytest.mark.parametrize(
    ("cell", "kind", "format"),
    [("30/12/2022", "date", "%m/%d/%Y"), ("€5.50", "number", "1,234.5 $"), ("V58", "number", "")],
)
def test_what_does_not_fit_the_model_is_refused(cell, kind, format):
    with pytest.raises(InputError, match=f"line 2: .*'{cell}'"):
        column([cell], model_types={"value": kind}, model_formats={"value": format})


def test_a_label_files_columns_are_read_alike(caplog):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["id", "label", "joined", "spend", "unclear", "note"])
    book.active.append(["a", "x", "30.12.2022", "$1,207.15", "1/2/2023", "one_x000D_\ntwo"])
    book.save("l.xlsx")
    with caplog.at_level(logging.WARNING, "spark_miml"):
        found = local.read_bags(saved(x=[1.5]), labels="l.xlsx").bag_columns.iloc[0].tolist()
    assert found == [date(2022, 12, 30), 1207.15, "1/2/2023", "one\ntwo"]
    assert "date_format" in caplog.text


@pytest.mark.parametrize("cutoff", ["12/30/2022", "30-Dec-22", "20221230", "44925", "30.12.2022 00:00"])
def test_cut_offs_are_spelled_as_any_date_is(cutoff):
    path = saved(day=["29 Dec 2022", "30 Dec 2022"], x=[1.5, 2.5])
    [bag] = local.read_bags(path, labels=write("l.csv", f"id,cutoff,label\na,{cutoff},hit\n")).bags
    assert bag.x.tolist() == [1.5]


def test_unclear_cut_offs_are_refused():
    with pytest.raises(InputError, match=r"'cutoff'.*date_format"):
        local.read_bags(saved(day=["2023-01-01"]), labels=write("l.csv", "id,cutoff,label\na,1/2/2023,hit\n"))


@pytest.mark.parametrize(
    ("values", "is_stale", "refused"), [("00", True, True), ("10", True, False), ("00", False, False)]
)
def test_formulas_that_were_all_saved_as_zero_are_refused(values, is_stale, refused):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["id", "high"], ["a", "=1>0"], ["b", "=1<0"]):
        book.active.append(row)
    book.calculation.fullCalcOnLoad = is_stale
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as source, zipfile.ZipFile("l.xlsx", "w") as target:
        for name in source.namelist():
            xml = source.read(name).decode()
            for value in values:
                xml = re.sub("<v ?/>|<v></v>", f"<v>{value}</v>", xml, count=1)
            target.writestr(name, xml)
    bags = write("a.csv", "id,x\na,1.5\nb,2.5\n")
    if refused:
        with pytest.raises(InputError, match=r"formula in Sheet!B2 has never been computed"):
            local.read_bags(bags, labels="l.xlsx")
    else:
        assert local.read_bags(bags, labels="l.xlsx").labels.ravel().tolist() == list(map(int, values))
