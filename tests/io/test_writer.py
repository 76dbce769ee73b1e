import csv
import json
import os
import uuid

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from spark_miml import InputError, local
from spark_miml.io import read_bags, write_bags
from spark_miml.io.spark import outputs
from spark_miml.io.storage.publish import LocalFileSystem
from tests.io.helpers import local_rows, quick_and_slow, spark_rows
from tests.io.samples import BAGS
from tests.io.test_properties import data_sets

SCHEMA = "id string, bag array<array<double>>, labels array<string>, unknownLabels array<string>"
AWKWARD = ["=1+1", "+x", "-5", "@sum", "'=kept", "'plain", 'say "hi"', "a,b", "a;b", "two\nlines", "007", "?"]


def frame(spark, rows):
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), SCHEMA)


@pytest.mark.parametrize("format", quick_and_slow(["csv", "jsonl"], ["parquet"]))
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
    for field in df.schema:
        assert field.metadata.items() <= back.schema[field.name].metadata.items()
    assert (local.read_bags(path).feature_names, os.listdir(tmp_path)) == (["=x", "y, z"], [path.name])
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
@pytest.mark.parametrize("format", ["csv", "jsonl"])
@settings(max_examples=3, phases=[Phase.generate])
@given(data=data_sets())
def test_any_bags_round_trip(spark, tmp_path_factory, format, data):
    write_bags(frame(spark, data[1]), path := tmp_path_factory.mktemp("out") / "a", format)
    assert local_rows(path, format=format) == data[1]


@pytest.mark.parametrize("format", quick_and_slow(["parquet"], ["csv", "jsonl"]))
def test_wide_sparse_bags_are_written_sparse(spark, tmp_path, format):
    bag = [Vectors.sparse(2**26, {0: 1.5, 70: -2.0}), Vectors.sparse(2**26, {})]
    write_bags(
        spark.createDataFrame([("a", bag, ["owl"])], ["id", "bag", "labels"]),
        path := tmp_path / f"a.{format}",
    )
    [back] = local.read_bags(path).bags
    assert (back.shape, back.indices.tolist(), back.data.tolist()) == ((2, 2**26), [0, 70], [1.5, -2])


@pytest.mark.slow
def test_csv_has_every_label_of_a_frame_that_differs_each_time_it_is_computed(spark, tmp_path):
    label = F.udf(lambda: [uuid.uuid4().hex], "array<string>").asNondeterministic()
    write_bags(
        spark.range(9).select("id", F.lit([[2.0]]).alias("bag"), label().alias("labels")), tmp_path / "a.csv"
    )
    assert local.read_bags(tmp_path / "a.csv").labels.sum(axis=0).tolist() == [1] * 9


@pytest.mark.slow
def test_csv_numbers_bags_without_ids_and_says_that_there_are_no_labels(spark, tmp_path):
    df = spark.createDataFrame([([[0, 1], [1, 1]],), ([[1, 0]],)], "bag array<array<int>>")
    write_bags(df, path := tmp_path / "a.csv")
    assert local_rows(path) == [("1", [[0, 1], [1, 1]], None, []), ("2", [[1, 0]], None, [])]


@pytest.mark.slow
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


@pytest.mark.parametrize("format", quick_and_slow(["parquet"], ["csv", "jsonl"]))
def test_overwrites_only_its_own_output(spark, tmp_path, format):
    write_bags(frame(spark, BAGS), path := tmp_path / f"a.{format}")
    with pytest.raises(InputError, match="already exists"):
        write_bags(frame(spark, BAGS[:1]), path)
    write_bags(frame(spark, BAGS[:1]), path, overwrite=True)
    assert local_rows(path) == BAGS[:1]
    (path / "notes.txt" if path.is_dir() else path).write_text("id,x\nmine,1\n")
    with pytest.raises(InputError, match="will not be replaced"):
        write_bags(frame(spark, BAGS), path, overwrite=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"id":"x","bag":[[1,2,3]],"labels":["owl"],"notes":"typed in"}\n'),
        ("a.jsonl", '{"bag":[[1.0]],"labels":["owl"],"labelNames":["owl"]}\n'),
        ("a.csv", '\ufeff"id","x","labels"\r\n"a",1.5,"owl"\r\n'),
    ],
)
def test_a_file_that_only_looks_like_ours_is_not_replaced(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(InputError, match="will not be replaced"):
        outputs.BAGS.check_target(LocalFileSystem(), str(tmp_path / name), overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_paths_that_only_hadoop_can_open(spark, tmp_path, format):
    link = f"fs.viewfs.mounttable.{format}.link./data"
    spark.conf.set(link, tmp_path.as_uri())
    try:
        for rows in (BAGS[:1], BAGS):
            write_bags(frame(spark, rows), path := f"viewfs://{format}/data/a.{format}", overwrite=True)
        assert spark_rows(read_bags(spark, path)) == BAGS
        assert spark_rows(read_bags(spark, path.replace("/a.", "/*."))) == BAGS
        assert spark_rows(read_bags(spark, path, labels=path)) == BAGS
        np.save(tmp_path / "b 1.npy", [[2.0]])
        assert spark_rows(read_bags(spark, f"viewfs://{format}/data/*.npy")) == [("b 1", [[2]], None, [])]
    finally:
        spark.conf.unset(link)
