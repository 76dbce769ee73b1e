import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score

from spark_miml import local
from spark_miml.io import read_bags
from spark_miml.ml import MIMLGlocalModel
from tests.cli.conftest import CENTRES, survey_rows
from tests.io.helpers import local_rows, save
from tests.io.samples import ARFF, BAGS, REFUSED

OWL, FROG = CENTRES
NEAR_OWL = [[0.0, 0.0], [0.0, 0.0], [5.0, 0.0]]


def test_a_european_csv_is_scored_into_one_like_it(run, spark, survey):
    rows = [[row[3], row[0], "@pond", row[2], row[1]] for row in survey_rows(8, 1)]
    lines = [";".join(str(cell).replace(".", ",") for cell in row) for row in rows]
    Path("new.csv").write_text("\n".join(["LENGTH;Recording;site;Pitch;when", *lines]), "cp1252")
    flags = ["--id-col", "recording", "--order-col", "when", "--keep", "site", "--explain"]
    printed = run("score", "--input", "new.csv", "--model", survey.model, "--output", "out.csv", *flags)
    assert "Features (2): pitch, length" in printed.err
    assert sorted(os.listdir()) == ["new.csv", "out.csv"]
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file, delimiter=";"))
    assert list(table[0])[:5] == [
        "Recording",
        "site",
        "prediction",
        f"probability:{OWL}",
        f"probability:{FROG}",
    ]
    assert [(row["Recording"], row["site"]) for row in table] == [
        (f"{8 - n:03d}", "'@pond") for n in range(8)
    ]
    assert [row["prediction"] for row in table[:3]] == ["", "'=owl", '"frog; tree"']
    assert [(row[f"keyInstance:{OWL}"], row[f"keyInstance:{FROG}"]) for row in table[:3]] == [
        ("", ""),
        ("9", ""),
        ("", "5"),
    ]
    bags = read_bags(spark, "new.csv", id_col="recording", order_col="when", feature_cols="pitch,length")
    expected = [
        row.probability[0] for row in MIMLGlocalModel.load(str(survey.model)).transform(bags).collect()
    ]
    written = [row[f"probability:{OWL}"] for row in table]
    assert not any("." in text for text in written)
    np.testing.assert_allclose([float(text.replace(",", ".")) for text in written], expected, atol=1e-9)


@pytest.fixture
def calls(spark):
    rows = [
        ("old", NEAR_OWL, "x", 1),
        ("a", NEAR_OWL, "x", 2),
        ("nan", [[np.nan, 0.0]], "y", 2),
        ("null", None, "z", 2),
    ]
    df = spark.createDataFrame(rows, "id string, bag array<array<double>>, site string, day int")
    df.coalesce(1).write.partitionBy("day").saveAsTable("calls")
    yield ["--input", "table:calls", "--where", "day = 2"]
    spark.sql("drop table calls")


@pytest.mark.slow
def test_a_nightly_job(run, spark, survey, calls):
    score = ["score", *calls, "--model", survey.model, "--output", "out", "--keep", "site,day", "--overwrite"]
    assert "table:calls: Bag 'n" in run(*score, status=2).err
    assert os.listdir() == []
    printed = run(*score, "--set", "handleInvalid=keep")
    assert "2 of 3 bags are invalid" in printed.err
    table = pq.read_table("out")
    assert table.column_names == ["id", "site", "day", "rawPrediction", "probability", "prediction"]
    found = {row["id"]: (row["site"], row["day"], row["prediction"]) for row in table.to_pylist()}
    assert found == {"a": ("x", 2, [OWL]), "nan": ("y", 2, None), "null": ("z", 2, None)}
    assert "(2 invalid)" in run(*score, "--set", "handleInvalid=skip", "--set", "threshold=0").out
    assert pq.read_table("out")["prediction"].to_pylist() == [[OWL, FROG]]

    location = spark.table("calls").inputFiles()[0].split("/day=")[0]
    assert "which this command reads" in run(*score, "--output", f"{location}/day=3", status=2).err
    assert "No row of table:calls passes" in run(*score, "--where", "day = 9", status=2).err
    assert "'site', 'day'" in run(*score, "--where", "dya = 9", status=2).err
    assert "not a valid SQL condition" in run(*score, "--where", "day = = (", status=2).err
    assert "no table 'call'" in run(*score, "--input", "table:call", status=2).err


def test_one_partition_is_read_once_and_scored_on_every_core(run, spark, survey):
    reads = spark.sparkContext.accumulator(0)

    def counted(row):
        reads.add(1)
        return row

    rows = spark.sparkContext.parallelize([(n, NEAR_OWL) for n in range(20)], 1).map(counted)
    spark.createDataFrame(rows, "id int, bag array<array<double>>").createOrReplaceTempView("one_partition")
    run("score", "--input", "table:one_partition", "--model", survey.model, "--output", "out")
    assert reads.value == 20
    parts = [pq.read_table(file).num_rows for file in Path("out").glob("part-*")]
    assert (sum(parts), len(parts), min(parts) > 0) == (20, 2, True)


def test_instance_scores_in_csv_are_no_formula_if_the_first_is_negative(run, survey):
    pq.write_table(pa.table({"bag": [NEAR_OWL]}), "a.parquet")
    run("score", "--input", "a.parquet", "--model", survey.model, "--output", "out.csv", "--instance-scores")
    (row,) = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    found = [list(map(float, row[f"instanceScores:{label}"].lstrip("'").split(";"))) for label in (OWL, FROG)]
    np.testing.assert_allclose(
        np.transpose(found), local.load_model(survey.model).instance_scores([NEAR_OWL])[0]
    )
    assert row[f"instanceScores:{OWL}"].startswith("'-")


def test_json_lines_give_scores_by_label_and_bags_without_ids_are_carried(run, survey):
    pq.write_table(pa.table({"bag": [NEAR_OWL], "note": ["x"]}), "a.parquet")
    run("score", "--input", "a.parquet", "--model", survey.model, "--output", "out.jsonl", "--explain")
    record = json.loads(Path("out.jsonl").read_text())
    assert (record["bag"], record["note"], record["prediction"]) == (NEAR_OWL, "x", [OWL])
    assert record["probability"][OWL] > 0.5 > record["probability"][FROG]
    assert record["keyInstances"][0]["instance"] == 2


@pytest.mark.slow
def test_label_columns_and_typed_columns_can_be_kept(run, survey):
    pq.write_table(
        pa.table({"bag": [NEAR_OWL] * 2, "class": ["-a", "b"], "depth": [-1.5, None]}), "a.parquet"
    )
    run(
        "score", "--input", "a.parquet", "--model", survey.model, "--output", "o.csv", "--keep", "class,depth"
    )
    rows = [line.split(",")[:3] for line in Path("o.csv").read_text("utf-8-sig").splitlines()]
    assert rows == [['"id"', '"class"', '"depth"'], ["1", '"\'-a"', "-1.5"], ["2", '"b"', ""]]
    run("score", "--input", survey.csv, "--model", survey.model, "--output", "o", "--keep", OWL)
    assert sorted(pq.read_table("o")[OWL].to_pylist()) == ["0"] * 20 + ["1"] * 20


def test_outputs_are_checked_before_the_input_is_read(run, survey):
    Path("in.csv").write_text("not a table")
    Path("mine.csv").write_text("id,prediction\n")
    Path("folder").mkdir()
    Path("folder/notes").write_text("x")
    Path("link.csv").symlink_to("in.csv")
    shutil.copytree(survey.model, "model")
    score = ["score", "--input", "in.csv", "--model", "model", "--overwrite", "--output"]
    for output in ("mine.csv", "folder"):
        assert "will not be replaced" in run(*score, output, status=2).err
        assert (
            "will not be replaced"
            in run("train", "--input", "in.csv", "--overwrite", "--model", output, status=2).err
        )
    for output in ("./in.csv", "link.csv", ".", "model", "model/out"):
        assert "which this command reads" in run(*score, output, status=2).err
    assert "--overwrite" in run("train", "--input", "in.csv", "--model", "model", status=2).err
    assert (Path("mine.csv").read_text(), os.listdir("folder")) == ("id,prediction\n", ["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "numMedoids=3"], "numMedoids cannot be changed"),
        (["--set", "treshold=0.3"], "Did you mean 'threshold'?"),
        (["--set", "labelThresholds.owl=0.3"], "'owl'"),
        (["--keep", "site"], "no column 'site'"),
        (["--model", "absent"], "no model at absent"),
    ],
)
def test_score_refuses(run, survey, flags, message):
    pq.write_table(pa.table({"id": ["a"], "bag": [NEAR_OWL]}), "a.parquet")
    assert (
        message
        in run(
            "score", "--input", "a.parquet", "--model", survey.model, "--output", "o", *flags, status=2
        ).err
    )
    assert os.listdir() == ["a.parquet"]


def test_evaluate_agrees_with_scikit_learn(run, spark, survey):
    header, *lines = survey.csv.read_text().splitlines()
    flipped = [line[:-3] + line[-3:][::-1] for line in lines[:24]]  # so that the model is sometimes wrong
    Path("test.csv").write_text("\n".join([header, *flipped, *lines[24:]]))
    Path("both.toml").write_text("numMedoids = 7\nminLabels = 0\n")
    printed = run(
        "evaluate",
        "--input",
        "test.csv",
        "--model",
        survey.model,
        "--json",
        "r.json",
        "--config",
        "both.toml",
    )
    options = {"label_cols": "4..5", "order_col": "when"}
    truth = local.read_bags("test.csv", **options).labels
    scored = MIMLGlocalModel.load(str(survey.model)).transform(read_bags(spark, "test.csv", **options))
    scores, ranked = (
        np.array([row[0] for row in scored.select("rawPrediction").collect()]),
        truth.sum(axis=1) == 1,
    )
    expected = label_ranking_average_precision_score(truth[ranked], scores[ranked])
    report = json.loads(Path("r.json").read_text())
    assert report["averagePrecision"] == pytest.approx(expected) != 1
    assert f"averagePrecision {expected:.4f}" in " ".join(printed.out.split())
    assert report["areaUnderROC"] == pytest.approx(roc_auc_score(truth, scores))
    assert [(row["label"], row["support"]) for row in report["byLabel"]] == [(OWL, 20), (FROG, 20)]
    assert printed.out.splitlines()[-1].startswith(FROG)


@pytest.mark.slow
def test_train_counts_the_bags_that_it_skips(run, survey):
    Path("a.csv").write_text(survey.csv.read_text() + "x,1,inf,2,0,0\n")
    train = [*survey.train, "--input", "a.csv", "--model", "m"]
    assert "a.csv, line 122: column 'pitch' of bag 'x'" in run(*train, status=2).err
    assert os.listdir() == ["a.csv"]
    assert "(40 labelled, 1 skipped)" in run(*train, "--set", "handleInvalid=skip").out


def test_train_says_how_to_name_the_labels(run, spark):
    pq.write_table(pa.table({"bag": [NEAR_OWL], "tags": [["a"]]}), "a.parquet")
    assert (
        "has no labels. Name their columns"
        in run("train", "--input", "a.parquet", "--model", "m", status=2).err
    )


def test_describe(run, spark):
    bags = [[[1.0, 7], [2, 7]], [[2.0, 7], [1, 7]], [[3.0, 7]], [[4.0, 7]] * 5, None]
    labels = [["a", "b"], ["a"], [], None, ["a"]]
    pq.write_table(pa.table({"id": list("pqrrs"), "bag": bags, "labels": labels}), "a.parquet")
    assert "a.parquet: bag 's' is null." in run("describe", "--input", "a.parquet", status=2).err
    assert run("describe", "--input", "a.parquet", "--bad-bags", "keep").out.splitlines() == [
        "bags: 5",
        "invalid bags: 1 (bag 's' is null)",
        "instances: 10",
        "bag size: min 1, median 2, mean 2.50, max 5",
        "features: 2",
        "constant features: 1 (1)",
        "duplicate bags: 1",
        "repeated ids: 1",
        "labels: 2",
        "labels per bag: 1.00",
        "bags with no label: 1",
        "unlabelled bags: 1",
        "",
        "label      bags    share    unknown",
        "a             3    60.0%          0",
        "b             1    20.0%          0",
    ]


def test_convert_filters_and_keeps_the_order(run, spark):
    Path("a.arff").write_text(ARFF, "utf-8")
    run("convert", "--input", "a.arff", "--output", "a.parquet", "--where", "id <> 'b3'")
    assert local_rows("a.parquet") == BAGS[:2]


@pytest.mark.parametrize("case", ["csv cut short", "arff ragged", "jsonl text"])
def test_convert_writes_nothing_from_a_bad_file(run, spark, tmp_path, case):
    files, options, _ = REFUSED[case]
    path, _ = save(tmp_path, files, {})
    flags = ["--label-cols", options["label_cols"]] if options else []
    assert f"error: {path}" in run("convert", "--input", path, "--output", "out", *flags, status=2).err
    assert os.listdir() == [path.name]


def test_damage_deep_in_a_parquet_folder_is_bad_input(run, spark):
    spark.range(2, numPartitions=2).select("id", F.lit(NEAR_OWL).alias("bag")).write.parquet(
        os.path.abspath("a")
    )
    last = max(Path("a").glob("part-*"))
    last.write_bytes(last.read_bytes()[:-50])
    assert f"{last.name} cannot be read" in run("describe", "--input", "a", status=2).err
