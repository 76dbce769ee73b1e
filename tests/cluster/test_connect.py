"""A client of a real Spark Connect server. It is a process of its own, since PySpark has one mode in each."""

import json
import shutil
import sys

import numpy as np
import pytest

from spark_miml import local
from tests import naive
from tests.cluster.processes import QUICK, ROOT, SPARK_HOME, connect_server, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not list(SPARK_HOME.glob("jars/spark-connect_*")), reason="no Connect server here"),
]

CLIENT = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from pyspark.ml import Pipeline
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit, TrainValidationSplitModel
from pyspark.sql import SparkSession, functions as F
from spark_miml import InputError
from spark_miml.io import read_bags
from spark_miml.ml import MIMLEvaluator, MIMLGlocal, MIMLGlocalModel, pairwise_distances
from spark_miml.rdd.training import connect
from spark_miml.rdd.training.ingest import training_data

url, bags, params, folder = sys.argv[1:]
spark = SparkSession.builder.remote(url).getOrCreate()
df, found = read_bags(spark, bags), {}

def refusal(action):
    try:
        action()
    except InputError as error:
        return str(error)

model = MIMLGlocal(**json.loads(params)).fit(df)
found["kept"] = refusal(lambda: model.save(f"{folder}/model"))
with ThreadPoolExecutor(1) as other_thread:
    other_thread.submit(lambda: model.write().overwrite().save(f"{folder}/model")).result()
scored = MIMLGlocalModel.load(f"{folder}/model").transform(df)
scored.select("id", "rawPrediction").write.parquet(f"{folder}/scores")
found["precision"] = MIMLEvaluator().evaluate(scored)

small, stage = df.where("id < 80"), MIMLGlocal(numMedoids=8, scaling="none", views="distances")
grid = ParamGridBuilder().addGrid(stage.regParam, [1e9, 0.1]).build()
tuner = TrainValidationSplit(
    estimator=Pipeline(stages=[stage]), estimatorParamMaps=grid, evaluator=MIMLEvaluator(), seed=0
)
tuner.fit(small).save(f"{folder}/tuned")
found["best"] = TrainValidationSplitModel.load(f"{folder}/tuned").bestModel.stages[0].getRegParam()

found["pairs"] = pairwise_distances(df.where("id < 5")).collect()
empty_bag = F.when(F.col("id") != 7, F.col("bag")).otherwise(F.slice("bag", 1, 0))
found["bad"] = refusal(lambda: stage.fit(small.withColumn("bag", empty_bag)))
a, b = (small.withMetadata("bag", {"featureNames": sorted("abcdefghijklmno", reverse=r)}) for r in (0, 1))
found["union"] = refusal(lambda: model.transform(a.unionByName(b).where("id > 0")))

connect.ConnectWorkers.inline_bytes = 0  # closures now go as files
with training_data(df.select(F.col("id").cast("string"), F.col("bag").alias("x")), True, False) as data:
    found["shares"] = data.reduce(lambda blocks: [sum(map(len, blocks))], lambda a, b: a + b, nbytes=2**40)
    thirds = [lambda block, n=n: block.where(block.keys % 3 == n) for n in (2, 0, 5, 1)]
    with data.parted(thirds) as on_parts:
        found["parts"] = on_parts(lambda _, blocks: [int(key % 3) for b in blocks for key in b.keys] or None)
found["views"] = [table.name for table in spark.catalog.listTables()]
print(json.dumps(found))
"""


def test_a_model_trains_tunes_saves_and_scores_over_connect(example, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format-1/MIMLGlocalModel", tmp_path / "model")
    (tmp_path / "bags.pq").mkdir()
    shutil.copy(example.path, tmp_path / "bags.pq")
    with connect_server(tmp_path, QUICK) as url:
        done = run(
            sys.executable, "-c", CLIENT, url, tmp_path / "bags.pq", json.dumps(example.params), tmp_path
        )
    found = json.loads(done.stdout.splitlines()[-1])

    model = example.assert_same_model(tmp_path / "model")
    example.assert_same_scores(tmp_path / "scores")
    assert "already exists" in found["kept"]
    assert not (tmp_path / "model/state.json").exists()
    assert found["precision"] == pytest.approx(
        model.score(example.bags, local.read_bags(example.path).labels)
    )
    assert found["best"] == 0.1
    left, right, distances = zip(*found["pairs"], strict=True)
    expected = naive.hausdorff_matrix(example.bags[:5], example.bags[:5], "average")
    np.testing.assert_allclose(distances, expected[left, right], rtol=1e-5)
    assert len(distances) == 10
    assert found["bad"] == "Bag '7' is empty."
    assert (len(found["shares"]), sum(found["shares"]), found["views"]) == (2, 600, [])
    assert min(found["shares"]) > 250
    assert ([set(part) for part in found["parts"]], sum(map(len, found["parts"]))) == ([{2}, {0}, {1}], 600)
    assert "order their features differently" in found["union"]

    model.save(tmp_path / "model", overwrite=True)  # Spark's own names and side files are ours to replace
    assert len([path for path in (tmp_path / "model").rglob("*") if path.match("part-*")]) == 2
