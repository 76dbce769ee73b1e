"""The commands as processes of their own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from spark_miml.io.storage.publish import LocalFileSystem, locate
from spark_miml.ml import MIMLGlocalModel

pytestmark = pytest.mark.slow

# Runs a command, and kills it with its JVM just before the given rename.
DIES = """
import os, signal, sys
from spark_miml.cli import main
from spark_miml.io.spark.hadoop import FileSystem

rename, renames = FileSystem.rename, iter(range(int(sys.argv[1])))

def fatal(*arguments):
    if next(renames, None) is None:
        os.killpg(os.getpid(), signal.SIGKILL)
    rename(*arguments)

FileSystem.rename = fatal
sys.exit(main(sys.argv[2:]))
"""


def spawn(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, start_new_session=True, env=os.environ | environment
    )


@pytest.mark.parametrize(("renames", "survivor"), [(0, "old"), (1, "old"), (2, "new")])
def test_killing_train(run, survey, renames, survivor):
    train = [*survey.train, "--model", "m", "--overwrite", "--set"]
    run(*train, "numMedoids=5")
    assert spawn("-c", DIES, renames, *train, "numMedoids=6").returncode == -signal.SIGKILL
    assert MIMLGlocalModel.load("m").summary.numMedoids == {"old": 5, "new": 6}[survivor]
    run(*train, "numMedoids=6")
    assert (os.listdir(), MIMLGlocalModel.load("m").summary.numMedoids) == (["m"], 6)


@pytest.mark.parametrize(
    ("output", "renames", "survivor"),
    [("out", 0, 1), ("out", 1, 1), ("out", 2, 40), ("out.csv", 0, 1), ("out.csv", 2, 1)],
)
def test_killing_score(run, survey, output, renames, survivor):
    def rows():
        path = locate(LocalFileSystem(), output)
        return (
            len(Path(path).read_bytes().splitlines()) - 1
            if output == "out.csv"
            else pq.read_table(path).num_rows
        )

    score = ["score", "--input", survey.csv, "--model", survey.model, "--output", output, "--overwrite"]
    run(*score, "--where", "id = '001'")
    assert spawn("-c", DIES, renames, *score).returncode == -signal.SIGKILL
    assert rows() == survivor
    run(*score)
    assert (os.listdir(), rows()) == ([output], 40)


def test_a_failure_on_a_worker_prints_our_lines_and_nothing_else(run, survey):
    Path("a.jsonl").write_text('{"id": "wide", "bag": [[1, 2, 3]]}\n')
    done = spawn(
        "-m", "spark_miml.cli", "score", "--input", "a.jsonl", "--model", survey.model, "--output", "out"
    )
    assert (done.returncode, done.stdout, os.listdir()) == (2, "", ["a.jsonl"])
    assert done.stderr.splitlines() == [
        f"Loading {survey.model}",
        "Reading a.jsonl",
        "Scoring",
        "spark-miml: error: a.jsonl: Bag 'wide' has the wrong width: 3 features where 2 are expected.",
    ]


def test_the_users_spark_settings_win(run):
    code = """
import argparse, json
from spark_miml.cli.session import spark_session
with spark_session(argparse.Namespace(command="x", master=None, verbose=False)) as spark:
    print(json.dumps(dict(spark.sparkContext.getConf().getAll())))
"""
    Path("spark-defaults.conf").write_text(
        "spark.master local[1]\nspark.driver.memory 700m\nspark.rdd.compress true\n"
    )
    conf = json.loads(spawn("-c", code, SPARK_CONF_DIR=os.getcwd()).stdout)
    keys = ("master", "driver.memory", "rdd.compress", "sql.parquet.columnarReaderBatchSize", "driver.host")
    assert [conf[f"spark.{key}"] for key in keys] == ["local[1]", "700m", "true", "64", "127.0.0.1"]


def test_without_java_one_line_says_so(run):
    done = spawn("-m", "spark_miml.cli", "describe", "--input", "a.csv", PATH="", JAVA_HOME="")
    assert (done.returncode, done.stderr.count("\n"), "needs Java" in done.stderr) == (1, 1, True)
