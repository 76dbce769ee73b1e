"""The built package, in processes of its own: a cluster, Spark Connect, a small heap, fresh installs."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pyspark
import pytest
from pyspark.ml import PipelineModel

from spark_miml import local
from spark_miml.ml import MIMLGlocalModel

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
FIXTURE = ROOT / "tests/fixtures/format-1/MIMLGlocalModel"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "build.sh", "build", folder)
    return folder


def environment_without_the_package(folder):
    """A Python that sees our dependencies but not us: it does not follow the editable install's .pth file."""
    run(sys.executable, "-m", "venv", folder)
    packages = run(
        folder / "bin/python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"
    ).stdout
    Path(packages.strip(), "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    absent = "import importlib.util as u; assert not u.find_spec('spark_miml')"
    run(folder / "bin/python", "-c", absent, cwd=folder)
    python = str(folder / "bin/python")
    return os.environ | {
        "PYSPARK_PYTHON": python,
        "PYSPARK_DRIVER_PYTHON": python,
        "SPARK_HOME": str(SPARK_HOME),
    }


def test_spark_submit_trains_and_scores_on_executors_that_lack_the_package(dist, data_dir, tmp_path):
    (tmp_path / "events").mkdir()
    options = {"env": environment_without_the_package(tmp_path / "python"), "cwd": tmp_path}
    submit = [
        SPARK_HOME / "bin/spark-submit",
        "--master",
        "local-cluster[2,1,1024]",
        "--py-files",
        dist / "spark_miml.zip",
    ]
    for setting in ("enabled=true", "compress=false", "rolling.enabled=false", f"dir={tmp_path / 'events'}"):
        submit += ["--conf", f"spark.eventLog.{setting}"]
    scene, settings = data_dir / "scene/scene.arff", ["--set", "numMedoids=100", "--set", "sampleSize=1000"]
    run(*submit, ROOT / "jobs/train.py", "--input", scene, "--model", "model", *settings, **options)

    (log,) = (tmp_path / "events").glob("app-*")
    stages, python_tasks = {}, set()
    for event in map(json.loads, log.read_text().splitlines()):
        if event["Event"] == "SparkListenerStageSubmitted":
            if any(rdd["Name"] == "PythonRDD" for rdd in event["Stage Info"]["RDD Info"]):
                stages[event["Stage Info"]["Stage ID"]] = event["Properties"].get("spark.job.description", "")
        elif event["Event"] == "SparkListenerTaskEnd" and event["Stage ID"] in stages:
            python_tasks.add((stages[event["Stage ID"]], event["Task Info"]["Executor ID"]))
    for work in ("Computing distances among", "Assigning all bags", "Summing the features"):
        executors = {executor for text, executor in python_tasks if work in text}
        assert executors
        assert executors <= {"0", "1"}

    run(
        *submit,
        ROOT / "jobs/score.py",
        "--input",
        scene,
        "--model",
        "model",
        "--output",
        "out.parquet",
        **options,
    )
    rows = sorted(pq.read_table(tmp_path / "out.parquet").to_pylist(), key=lambda row: int(row["id"]))
    scores = [row["rawPrediction"] for row in rows]
    data = local.read_bags(scene)
    alone = local.MIMLGlocalClassifier(n_medoids=100, sample_size=1000).fit(data.bags, data.labels)
    found = [each["values"] if isinstance(each, dict) else each for each in scores]
    np.testing.assert_allclose(found, alone.decision_function(data.bags), rtol=0, atol=1e-6)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_outside_the_checkout(dist, tmp_path, source):
    (wheel,) = dist.glob("*.whl")
    assert "spark_miml/py.typed" in zipfile.ZipFile(wheel).namelist()
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    environment = environment_without_the_package(tmp_path / "python")
    del environment["PYSPARK_PYTHON"], environment["PYSPARK_DRIVER_PYTHON"], environment["SPARK_HOME"]
    options, bin_folder = {"env": environment, "cwd": tmp_path}, tmp_path / "python/bin"
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(
        bin_folder / "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
        **options,
    )

    demo = run(bin_folder / "spark-miml", "demo", **options)
    ours, guess = map(
        float, next(line for line in demo.stdout.splitlines() if "averagePrecision" in line).split()[1:]
    )
    assert ours > 0.95 > 0.5 > guess
    assert "WARN" not in demo.stdout + demo.stderr
    bags = [{"id": i, "bag": [[i % 2 + i / 100]], "labels": ["even", "odd"][i % 2 :][:1]} for i in range(20)]
    (tmp_path / "bags.jsonl").write_text("\n".join(map(json.dumps, bags)))
    run(bin_folder / "spark-miml", "train", "--input", "bags.jsonl", "--model", "m", **options)
    run(
        bin_folder / "spark-miml",
        "score",
        "--input",
        "bags.jsonl",
        "--model",
        "m",
        "--output",
        "o.parquet",
        **options,
    )
    assert {row["id"]: row["prediction"] for row in pq.read_table(tmp_path / "o.parquet").to_pylist()} == {
        bag["id"]: bag["labels"] for bag in bags
    }


CONNECT = """
import json, sys
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession
from spark_miml import InputError
from spark_miml.ml import MIMLEvaluator, MIMLGlocal, MIMLGlocalModel
spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
df = spark.createDataFrame([(1, [[1.0, 2.0, 3.0, 4.0], [0.0] * 4], ["a"])], ["id", "bag", "labels"])
model = PipelineModel.load(sys.argv[2])
assert type(model.stages[0]) is MIMLGlocalModel
scored = model.transform(df)
try:
    MIMLGlocal().fit(df)
except InputError as error:
    print(json.dumps([list(scored.first().rawPrediction), MIMLEvaluator().evaluate(scored), str(error)]))
"""


@pytest.mark.skipif(
    not list(SPARK_HOME.glob("jars/spark-connect_*")), reason="this PySpark has no Connect server"
)
def test_over_connect_models_load_and_score_but_do_not_train(spark, tmp_path):
    model = MIMLGlocalModel.load(str(FIXTURE)).setParams(
        keyInstancesCol="keys", labelProbabilitiesCol="byLabel"
    )
    PipelineModel([model]).save(str(tmp_path / "pipeline"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [SPARK_HOME / "bin/spark-submit", "--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    for setting in ("address=127.0.0.1", f"port={port}"):
        command += ["--conf", f"spark.connect.grpc.binding.{setting}"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(5)  # after that, the client retries
            done = run(
                sys.executable, "-c", CONNECT, f"sc://127.0.0.1:{port}", tmp_path / "pipeline", timeout=300
            )
        finally:
            server.terminate()
    scores, precision, refusal = json.loads(done.stdout)
    (expected,) = local.load_model(FIXTURE).decision_function([[[1, 2, 3, 4], [0] * 4]])
    np.testing.assert_allclose(scores, expected, atol=1e-9)
    assert precision == 1 / np.sum(expected >= expected[0])
    assert "MIMLGlocal.fit needs classic Spark" in refusal


LARGE = """
import sys
from dataclasses import replace
import numpy as np
from pyspark.sql import SparkSession
from spark_miml.core.data.bags import Bags
from spark_miml.ml import MIMLGlocalModel
conf = {"spark.driver.memory": "1g", "spark.ui.enabled": "false"}
spark = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
model = MIMLGlocalModel.load(sys.argv[1])
medoids = Bags.of(np.random.default_rng(0).normal(size=(6, 1_100_000, 4)))
model._state = replace(model._state, embedding=replace(model._state.embedding, medoids=medoids))
model.save(sys.argv[2])
df = spark.createDataFrame([([[1.0, 2.0, 3.0, 4.0]],)], ["bag"])
print(MIMLGlocalModel.load(sys.argv[2]).transform(df).collect()[0].rawPrediction.toArray().tolist())
"""


def test_a_model_of_200_mb_saves_loads_and_scores_on_a_heap_of_1_gb(tmp_path):
    done = run(sys.executable, "-c", LARGE, FIXTURE, tmp_path / "large")
    assert sum(path.stat().st_size for path in (tmp_path / "large").rglob("*")) > 200 * 2**20
    expected = local.load_model(tmp_path / "large").decision_function([[[1, 2, 3, 4]]])
    np.testing.assert_allclose([json.loads(done.stdout)], expected, atol=1e-9)
