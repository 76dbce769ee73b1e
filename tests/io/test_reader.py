"""Spark's readers. The samples that take a path of their own through Spark run by default, the rest in CI."""

import json
import logging

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from spark_miml import InputError
from spark_miml.io import read_bags
from spark_miml.io.formats import lines as spark_lines
from spark_miml.io.local_reader import read_local
from tests.io.samples import BAGS, REFUSED, SAME, local_rows, quick_or_slow, save, spark_rows
from tests.io.test_local_reader import PUBLIC

QUICK_SAME = [
    "csv utf-16",
    "csv windows-1252",
    "ordered by a column",
    "folder of parts",
    "jsonl bom",
    "jsonl parts",
    "jsonl listed labels",
    "arff with mulan",
]
QUICK_REFUSED = [
    "csv text",
    "csv disagreement",
    "csv parts differ",
    "jsonl ragged",
    "parquet cut short",
    "ids differ",
]


@pytest.mark.parametrize("case", quick_or_slow(SAME, QUICK_SAME))
def test_ordinary_variations_read_as_the_clean_file(spark, tmp_path, case):
    path, options = save(tmp_path, *SAME[case])
    df = read_bags(spark, path, **options)
    assert df.dtypes == [("id", "string"), ("bag", "array<array<double>>"), ("labels", "array<string>")]
    assert spark_rows(df) == BAGS
    assert df.schema["bag"].metadata.get("featureNames") == read_local(path, **options).feature_names


@pytest.mark.parametrize("case", quick_or_slow(REFUSED, QUICK_REFUSED))
def test_bad_files_are_refused_at_once_with_the_cause(spark, tmp_path, case):
    files, options, message = REFUSED[case]
    path, options = save(tmp_path, files, options)
    with pytest.raises(InputError, match=message):
        read_bags(spark, path, **options)


@pytest.mark.parametrize("name", quick_or_slow(PUBLIC, ["musk"]))
def test_public_sets_read_as_they_do_without_spark(spark, data_dir, name):
    for file, options in PUBLIC[name][0]:
        df = read_bags(spark, data_dir / name / file, **options)
        assert spark_rows(df) == local_rows(data_dir / name / file, **options)


@pytest.fixture
def tiny_splits(spark):
    spark.conf.set("spark.sql.files.maxPartitionBytes", "400")
    yield
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_a_file_in_many_splits_keeps_its_order_and_its_line_numbers(spark, tmp_path, tiny_splits):
    lines = ["A title", "", "id,x"] + [f"b{99 - row // 3},{row}" for row in range(150)]
    (path := tmp_path / "a.csv").write_text("\r\n".join(lines))
    expected = [(f"b{99 - bag}", [[3.0 * bag + at] for at in range(3)], None, []) for bag in range(50)]
    assert spark_rows(read_bags(spark, path)) == expected
    lines[120] = "b1,oops"
    path.write_text("\r\n".join(lines))
    with pytest.raises(InputError, match=r"a\.csv, line 121: column 'x' of bag 'b1' holds 'oops'"):
        read_bags(spark, path)


def test_a_split_inside_a_quoted_cell_is_mended(spark, tmp_path, tiny_splits, monkeypatch):
    monkeypatch.setattr(spark_lines, "CHUNK_CHARS", 300)
    note = '"' + "a,9,line\n" * 20 + '"'
    (path := tmp_path / "a.csv").write_text(
        "id,x,note\n" + "".join(f"b{n},{n + 2},{note}\n" for n in range(5))
    )
    assert spark_rows(read_bags(spark, path)) == [(f"b{n}", [[n + 2.0]], None, []) for n in range(5)]


def test_json_lines_keep_other_columns_and_agree_on_types_across_splits(spark, tmp_path, tiny_splits):
    records = [{"id": n, "bag": [[n]], "labels": [], "site.info": {"depth": 1}} for n in range(10)]
    records[-1] |= {"labels": [3], "site.info": {"depth": 1.5, "name": "x"}}
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    df = read_bags(spark, path)
    types = ["bigint", "array<array<double>>", "array<bigint>", "struct<depth:double,name:string>"]
    assert df.dtypes == list(zip(["id", "bag", "labels", "site.info"], types, strict=True))
    assert [(row.id, row[3].depth) for row in df.collect()] == [
        (n, 1.5 if n == 9 else 1.0) for n in range(10)
    ]


def test_parquet_of_vectors_is_lazy_and_keeps_its_columns(spark, tmp_path):
    rows = [(5, [Vectors.dense(1, 2), Vectors.sparse(2, {1: 3})], [2.0], "x")]
    spark.createDataFrame(rows, ["Bag ID", "calls", "Labels", "a.b"]).write.parquet(str(tmp_path / "a"))
    df = read_bags(spark, tmp_path / "a")
    assert (df.columns, [tuple(row) for row in df.collect()]) == (["id", "bag", "labels", "a.b"], rows)
    assert local_rows(tmp_path / "a") == [(5, [[1, 2], [0, 3]], [2.0], [])]


def test_parquet_with_one_row_an_instance(spark, tmp_path):
    rows = [(7, 2, 1.5, 5, 1, 1), (8, 1, 2.5, 6, None, 0), (7, 1, 3.5, 7, 1, 1)]
    df = spark.createDataFrame(rows, "id int, t int, `x.y` float, n long, a int, b int").selectExpr(
        "*", "3 as day"
    )
    df.coalesce(1).write.partitionBy("day").parquet(str(tmp_path / "a"))
    options = {"label_cols": "a,b", "order_col": "t"}
    expected = [(7, [[3.5, 7], [1.5, 5]], ["a", "b"], []), (8, [[2.5, 6]], [], ["a"])]
    assert (
        spark_rows(read_bags(spark, tmp_path / "a", **options))
        == local_rows(tmp_path / "a", **options)
        == expected
    )
    with pytest.raises(InputError, match=r"a: column 'a' of bag 8 holds a NaN or a missing value"):
        read_bags(spark, tmp_path / "a", label_cols="b")


def test_metadata_names_labels_that_no_bag_has(spark, tmp_path, caplog):
    files = {"a.csv": "id,x\na,2\nb,3\n", "l.csv": "id,rare,usual\na,0,?\nb,0,1\nstray,0,0\n"}
    path, options = save(tmp_path, files, {"labels": "l.csv"})
    with caplog.at_level(logging.WARNING, "spark_miml"):
        df = read_bags(spark, path, **options)
    assert df.schema["labels"].metadata == {"labelNames": ["rare", "usual"]}
    assert spark_rows(df) == [("a", [[2]], [], ["usual"]), ("b", [[3]], ["usual"], [])]
    assert "name no bag: 1 ('stray')" in caplog.text


@pytest.mark.parametrize("case", ["csv missing value", "arff missing value", "jsonl null"])
def test_bad_bags_can_be_passed_on(spark, tmp_path, case):
    path, options = save(tmp_path, *REFUSED[case][:2])
    good, bad, _ = (row.bag for row in read_bags(spark, path, bad_bags="keep", **options).collect())
    assert good == BAGS[0][1]
    assert np.isnan(np.array(bad, dtype=float)).any()


def test_labels_from_a_second_file_keep_the_bags_in_file_order(spark, tmp_path):
    ids = [f"r{i * 7 % 20}" for i in range(20)]
    (tmp_path / "bags.csv").write_text("id,pitch\n" + "".join(f"{name},2.5\n" for name in ids))
    (tmp_path / "tags.csv").write_text("id,label\n" + "".join(f"{name},owl\n" for name in sorted(ids)))
    bags = read_bags(spark, tmp_path / "bags.csv", labels=str(tmp_path / "tags.csv"))
    assert [row.id for row in bags.collect()] == ids
