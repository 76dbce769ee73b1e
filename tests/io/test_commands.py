"""What `score`, `convert` and `describe` add to reading and writing."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

from spark_miml import InputError, local
from spark_miml.io import read_bags
from spark_miml.ml import MIMLGlocalModel
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.io.helpers import quick_and_slow

# ruff: noqa: F811 (the fixture's name is an argument)

NEW = "id,words,owl,frog\na,1:4.0,?,0\na,2:0.1,?,0\nb,2:0.2,1,?\n"


def trained(labels_of):
    """Instances that are large in the first feature mean an owl, and in the third a frog."""
    marks = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 6)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(marks), 2, 3))
    bags = [np.array([[4 * owl, 0, 0], [0, 0, 4 * frog]]) for owl, frog in marks] + noise
    kind = local.MIMLGlocalClassifier if labels_of(marks).ndim == 2 else local.BagClassifier
    model = kind(views="distances", scaling="none").fit(list(bags), labels_of(marks))
    model.save("model")
    Path("new.csv").write_text(NEW)
    return model


@pytest.mark.parametrize("format", quick_and_slow(["csv"], ["jsonl", "parquet"]))
def test_instance_scores_and_completed_labels(run, spark, format):
    model = trained(lambda marks: pd.DataFrame(marks[:, ::-1], columns=["frog", "owl"]))
    flags = ["--instance-scores", "--complete", "--output", f"out.{format}"]
    run("score", "--input", "new.csv", "--model", "model", *flags)
    bags = [np.array([[4, 0, 0], [0, 0.1, 0]]), np.array([[0, 0.2, 0]])]
    if format == "csv":
        with open("out.csv", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        cells = [
            [row[f"instanceScores:{name}"].lstrip("'").split(";") for name in ("frog", "owl")] for row in rows
        ]
        scores = [np.array(own, float).T for own in cells]
        completed = [row["completedLabels"].split("; ") for row in rows]
        chances = [[float(row[f"completedProbability:{name}"]) for name in ("frog", "owl")] for row in rows]
    else:
        lines = Path("out.jsonl").read_text().splitlines() if format == "jsonl" else []
        rows = sorted(
            list(map(json.loads, lines)) or pq.read_table("out.parquet").to_pylist(),
            key=lambda row: row["id"],
        )
        scores, completed = ([row[name] for row in rows] for name in ("instanceScores", "completedLabels"))
        vectors = [row["completedProbability"] for row in rows]
        chances = [own.get("values") or [own["frog"], own["owl"]] for own in vectors]
    assert "labels" not in rows[0]
    assert completed == [["owl"], ["owl"]]
    np.testing.assert_allclose(np.vstack(scores), np.vstack(model.instance_scores(bags)), atol=1e-5)
    np.testing.assert_allclose(chances, model.complete(bags, np.array([[0, np.nan], [np.nan, 1]])), atol=1e-5)


@pytest.mark.slow
def test_one_class_for_each_bag_is_one_cell(run, spark):
    trained(lambda marks: np.where(marks[:, 0], "owl; barn", "none"))
    for format in ("csv", "jsonl"):
        run(
            "score",
            "--input",
            "new.csv",
            "--label-cols",
            "owl,frog",
            "--model",
            "model",
            "--output",
            f"out.{format}",
        )
    with open("out.csv", encoding="utf-8-sig") as table, open("out.jsonl") as lines:
        for rows in (csv.DictReader(table), map(json.loads, lines)):
            assert [row["prediction"] for row in rows] == ["owl; barn", "none"]


@pytest.mark.parametrize("pattern", ["in/*.csv", "i?/{a,all}.csv", "i*"])
def test_an_output_may_not_match_the_pattern_that_is_read(run, spark, pattern):
    Path("in").mkdir()
    Path("in/a.csv").write_text(NEW)
    assert "this command reads" in run("convert", "--input", pattern, "--output", "in/all.csv", status=2).err


@pytest.mark.slow
def test_a_model_remembers_the_first_index(run, spark):
    rows = [f"d{n},{n % 2},{4 - n % 2}:2,{5 + n % 5}:1\n" for n in range(30)]
    Path("train.data").write_text(rows[0].replace("4:2", "0:1,4:2") + "".join(rows[1:]))
    Path("new.data").write_text("".join(rows))
    flags = ["--id-col", "0", "--label-cols", "1", "--model", "model"]
    run("train", "--input", "train.data", *flags, "--set", "views=distances", "--set", "scaling=none")
    run("score", "--input", "new.data", *flags, "--output", "out.jsonl")
    predicted = [json.loads(line)["prediction"] for line in Path("out.jsonl").read_text().splitlines()]
    assert predicted == [[], ["class"]] * 15
    shifted = read_bags(spark, "new.data", id_col=0, label_cols=1, num_features=10)
    with pytest.raises(InputError, match="first_index=0"):
        MIMLGlocalModel.load(str(Path("model").absolute())).transform(shifted)


def test_events_are_filtered_by_a_label_files_column_described_and_converted(run, spark):
    Path("a.csv").write_text("id,kind,amount,split\ns1,call,1,x\ns1,visit,,x\ns2,call,3,x\ns3,call,4,x\n")
    Path("l.csv").write_text("patient,slide,label,age\np1,s1,a,60\np1,s2,a,60\np2,s3,b,50\n")
    flags = ["--input", "a.csv", "--labels", "l.csv", "--where", "patient='p1' and split='x'"]
    lines = [line.split() for line in run("describe", *flags).out.splitlines()]
    assert lines[0] == ["bags:", "2"]
    assert ["subjects:", "1"] in lines
    assert [line for line in lines if line[1:2] in (["instance"], ["bag"])] == [
        ["kind", "instance", "text", "0.0%"],
        ["amount", "instance", "number", "33.3%"],
        ["patient", "bag", "text"],
        ["age", "bag", "number"],
    ]
    run("convert", *flags, "--combine", "subject", "--output", "out")
    back = local.read_bags("out")
    assert (back.ids, back.bags[0].kind.tolist()) == (["p1"], ["call", "visit", "call"])


@pytest.mark.slow
def test_ids_that_a_filter_leaves_without_bags_get_no_warning(run, spark):
    Path("a.jsonl").write_text('{"id": 1, "x": 0.5}\n{"id": 2, "x": 1.5}\n')
    Path("l.csv").write_text("id,label\n1,a\n2,b\n3,b\n")
    command = ["describe", "--input", "a.jsonl", "--labels", "l.csv"]
    assert "name no bag: 1 ('3')" in run(*command).err
    assert "name no bag" not in run(*command, "--where", "id = 1").err


@pytest.mark.slow
def test_describe_sparse_bags(run, spark):
    one, other = (Vectors.sparse(2**20, {0: 1.0, at: 2.0}) for at in (5, 9))
    bags = [([one, other],), ([other, one],), ([one],), ([Vectors.sparse(7, {})],)]
    spark.createDataFrame(bags, ["bag"]).write.parquet(str(Path("a").absolute()))
    lines = run("describe", "--input", "a", "--bad-bags", "keep").out.splitlines()
    assert "wrong width: 7 features where 1048576" in lines[1]
    assert lines[5].startswith("constant features: 1,048,574 (0, 1, 2, 3, 4, 6, 7, 8, 10,")
    assert lines[6] == "duplicate bags: 1"
