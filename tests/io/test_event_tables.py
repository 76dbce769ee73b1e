"""Tables of events, whose columns have several types. Each case is read locally and on Spark."""

import json
import logging
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest

from spark_miml import InputError
from tests.io.both_readers import write

EVENTS = pd.DataFrame(
    {
        "id": ["a", "b", "a"],
        "event": [11, 12, 13],
        "at": pd.to_datetime(["2024-01-02 09:30:00.000001", None, "1969-01-01 10:45:00.000000"]),
        "kind": ["call", "visit", None],
        "paid": [True, False, False],
        "amount": [1.5, None, 3.0],
    }
)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_events_keep_their_types_and_their_nulls(read, suffix):
    getattr(EVENTS, f"to_{suffix}")(f"a.{suffix}", index=False)
    found = read(f"a.{suffix}", labels=write("l.csv", "id,lost\na,1\nb,0\n"), info_cols="event")
    assert found["bag"] == [
        [
            {"at": datetime(2024, 1, 2, 9, 30, 0, 1), "kind": "call", "paid": True, "amount": 1.5},
            {"at": datetime(1969, 1, 1, 10, 45), "kind": None, "paid": False, "amount": 3.0},
        ],
        [{"at": None, "kind": "visit", "paid": False, "amount": None}],
    ]
    assert found["instanceInfo"] == [[{"event": 11}, {"event": 13}], [{"event": 12}]]
    ordered = read(f"a.{suffix}", order_col="at", info_cols="event", label_cols="")
    assert ordered["instanceInfo"][0] == [{"event": 13}, {"event": 11}]


def test_instances_of_one_place_in_the_order_are_sorted_by_their_values(read):
    rows = ["a,10,x,1.5", "a,9,y,2.5", "b,9,x,1.5", "a,9,x,7.5", "a,9,,3.5", "a,9,x,", "a,9,x,-1.5"]
    found = read(write("a.csv", "\n".join(["id,step,kind,amount", *rows])), order_col="step")
    expected = [(None, 3.5), ("x", None), ("x", -1.5), ("x", 7.5), ("y", 2.5), ("x", 1.5)]
    assert [tuple(event.values()) for event in found["bag"][0]] == expected


def test_a_gap_far_down_makes_records_and_a_stray_word_an_error(read, caplog):
    rows = pa.table({"id": [1] * 6000, "x": [0.5] * 5999 + [None]})
    with caplog.at_level(logging.WARNING, "spark_miml"):
        assert read(write("a.parquet", rows))["bag"][0][-2:] == [{"x": 0.5}, {"x": None}]
    assert "some numbers are missing" in caplog.text
    path = write("a.csv", "id,code,day\na,1,2024-01-02\na,2,2024-01-03\na,4b,2024-13-45\n")
    with pytest.raises(InputError, match=r"line 4: column 'day'.*'2024-13-45'.*text_cols"):
        read(path, text_cols="code")
    assert read(path, text_cols="code,day")["bag"][0][0] == {"code": "1", "day": "2024-01-02"}


def test_times_with_zones_times_of_day_and_an_embedding_in_a_record(read):
    text = 'id,at,from,vec\na,2024-01-02T10:00:00+02:00,9:30,"[1, 2]"\na,2024-01-02T08:00:00Z,10:45,\n'
    first, second = read(write("a.csv", text))["bag"][0]
    assert first["at"].astimezone(UTC) == second["at"].astimezone(UTC) == datetime(2024, 1, 2, 8, tzinfo=UTC)
    assert (first["from"], first["vec"], second["vec"]) == ("9:30", [1, 2], None)


def test_a_file_of_events_for_each_bag(read):
    write("stays/a.csv", "test,value,note\nHR,80,x\npH,7.1,y\n")
    write("stays/b.csv", "value,test,note\n,HR,z\n")
    found = read("stays", info_cols="note")
    assert found["bag"] == [
        [{"test": "HR", "value": 80}, {"test": "pH", "value": 7.1}],
        [{"test": "HR", "value": None}],
    ]
    assert found["instanceInfo"][1] == [{"note": "z"}]


def test_records_in_a_table_of_bags(read):
    bags = [[{"kind": "call", "amount": 1.5}, {"kind": "visit", "amount": None}]]
    assert read(write("a.jsonl", json.dumps({"id": 1, "bag": bags[0]})))["bag"] == bags
    assert read(write("a.parquet", pa.table({"bag": bags})))["bag"] == bags
