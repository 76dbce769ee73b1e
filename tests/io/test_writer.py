import csv
import json
import os

import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings

from spark_miml import InputError
from spark_miml.io import read_bags, write_bags
from spark_miml.io.local_reader import read_local
from tests.io.samples import BAGS, local_rows, spark_rows
from tests.io.test_properties import data_sets

SCHEMA = "id string, bag array<array<double>>, labels array<string>, unknownLabels array<string>"
FORMATS = ["parquet", "csv", "jsonl"]
AWKWARD = ["=1+1", "+x", "-5", "@sum", "'=kept", "'plain", 'say "hi"', "a,b", "a;b", "two\nlines", "007", "?"]


def frame(spark, rows):
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), SCHEMA)


@pytest.mark.parametrize("format", [*FORMATS, pytest.param("tsv", marks=pytest.mark.slow)])
def test_awkward_text_names_and_unknown_labels_come_back(spark, tmp_path, format):
    rows = [
        (text, [[0.1 + at, 1.0], [-1e-300, 0.0]], [text], ["z"] * (at % 2)) for at, text in enumerate(AWKWARD)
    ]
    rows += [("nothing known", [[1 / 3, 1.0]], None, []), ("none applies", [[2.0, 0.0]], [], [])]
    df = frame(spark, rows).withMetadata("bag", {"featureNames": ["=x", "y, z"]})
    df = df.withMetadata("labels", {"labelNames": sorted([*AWKWARD, "unused", "z"])})
    write_bags(df, path := tmp_path / f"a.{format}")
    back = read_bags(spark, path)
    assert spark_rows(back) == rows
    assert [field.metadata for field in back.schema] == [field.metadata for field in df.schema]
    assert (read_local(path).feature_names, os.listdir(tmp_path)) == (["=x", "y, z"], [path.name])
    if format == "csv":
        with open(path, encoding="utf-8-sig", newline="") as file:
            header, *body = csv.reader(file)
        assert {len(row) for row in body} == {len(header)}
        assert not [text for text in header + [row[0] for row in body] if text[0] in "=+-@"]
    elif format == "jsonl":
        assert [json.loads(line)["id"] for line in path.read_text("utf-8").splitlines()] == [
            row[0] for row in rows
        ]
    elif format == "parquet":
        assert pq.read_table(path)["id"].to_pylist() == [row[0] for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=10, phases=[Phase.generate])
@given(data=data_sets())
def test_any_bags_round_trip(spark, tmp_path_factory, format, data):
    write_bags(frame(spark, data[1]), path := tmp_path_factory.mktemp("out") / "a", format)
    assert local_rows(path, format=format) == data[1]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("file", ["scene/scene.mat", "birds/test.arff", "geobacter/geobacter.parquet"])
def test_public_sets_round_trip(spark, data_dir, tmp_path, file, format):
    write_bags(read_bags(spark, data_dir / file), path := tmp_path / f"a.{format}")
    assert spark_rows(read_bags(spark, path)) == local_rows(data_dir / file)


def test_csv_numbers_bags_without_ids_and_says_that_there_are_no_labels(spark, tmp_path):
    df = spark.createDataFrame([([[0, 1], [1, 1]],), ([[1, 0]],)], "bag array<array<int>>")
    write_bags(df, path := tmp_path / "a.csv")
    assert local_rows(path) == [("1", [[0, 1], [1, 1]], None, []), ("2", [[1, 0]], None, [])]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (("b3 ", [[1.0, 2.0]], [], []), "2 bags have the id 'b3'"),
        (("r", [[1.0], [1.0, 2.0]], [], []), "'r' is ragged"),
    ],
)
def test_csv_refuses_what_it_could_not_give_back(spark, tmp_path, extra, message):
    with pytest.raises(InputError, match=message):
        write_bags(frame(spark, [*BAGS, extra]), tmp_path / "a.csv")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("format", FORMATS)
def test_overwrites_only_its_own_output(spark, tmp_path, format):
    write_bags(frame(spark, BAGS), path := tmp_path / f"a.{format}")
    with pytest.raises(InputError, match="already exists"):
        write_bags(frame(spark, BAGS[:1]), path)
    write_bags(frame(spark, BAGS[:1]), path, overwrite=True)
    assert local_rows(path) == BAGS[:1]
    (path / "notes.txt" if path.is_dir() else path).write_text("id,x\nmine,1\n")
    with pytest.raises(InputError, match="will not be replaced"):
        write_bags(frame(spark, BAGS), path, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_paths_that_only_hadoop_can_open(spark, tmp_path, format):
    link = f"fs.viewfs.mounttable.{format}.link./data"
    spark.conf.set(link, tmp_path.as_uri())
    try:
        for rows in (BAGS[:1], BAGS):
            write_bags(frame(spark, rows), path := f"viewfs://{format}/data/a.{format}", overwrite=True)
        assert spark_rows(read_bags(spark, path)) == BAGS
        assert spark_rows(read_bags(spark, path.replace("/a.", "/*."))) == BAGS
        assert spark_rows(read_bags(spark, path, labels=path)) == BAGS
    finally:
        spark.conf.unset(link)
