"""Trees in shards on two executors, one of which is killed while they grow."""

import os

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from spark_miml import local
from tests.cluster.processes import QUICK, ROOT, SPARK_HOME, SUBMIT, conf, run
from tests.events.samples import bags_and_labels

COUNT, MOST_BYTES = 3600, 300_000
PARAMS = {"num_iterations": 40}  # these labels have no noise, so boosting would go on improving
JOB = f"""
import logging, os, threading, time
import psutil
from pyspark.sql import SparkSession
from spark_miml.core.views import shards
from spark_miml.ml import BagAssembler, MIMLGlocal
from tests.events.samples import frame

spark = SparkSession.builder.getOrCreate()
tracker, shards._MOST_BYTES = spark.sparkContext.statusTracker(), {MOST_BYTES}


def kill_an_executor():
    seen = set()
    while len(seen) < 4:  # the first stage deals the bags, and each later one is a step
        seen.update(tracker.getActiveStageIds())
        time.sleep(0.02)
    running = psutil.process_iter(["ppid", "cmdline"])
    started_by_this_job = [p for p in running if p.info["ppid"] == os.getppid()]
    next(p for p in started_by_this_job if "ExecutorBackend" in str(p.info["cmdline"])).kill()
    print("Killed an executor.")

class AtTheShards(logging.Handler):
    def emit(self, record):
        if record.getMessage() == "Boosting trees on {COUNT:,} bags":
            threading.Thread(target=kill_an_executor, daemon=True).start()

logging.getLogger("spark_miml").addHandler(AtTheShards())
logging.getLogger("spark_miml").setLevel("INFO")
bags = BagAssembler(keepCols=["age"], infoCols=["number"]).transform(frame(spark, {COUNT}))
MIMLGlocal(views="trees", treeParams={PARAMS}, bagFeatureCols=["age"]).fit(bags).save("model")
"""


@pytest.mark.slow
def test_a_lost_executor_changes_nothing_in_the_trees(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(JOB)
    environment = os.environ | {"SPARK_HOME": str(SPARK_HOME), "PYTHONPATH": str(ROOT)}
    settings = conf(QUICK | {"spark.executorEnv.PYTHONPATH": ROOT})
    done = run(
        SUBMIT, "--master", "local-cluster[2,1,1024]", *settings, "job.py", env=environment, cwd=tmp_path
    )
    assert "Killed an executor." in done.stdout
    assert "Lost executor" in done.stdout + done.stderr

    monkeypatch.setattr("spark_miml.core.views.shards._MOST_BYTES", MOST_BYTES)
    alone, (bags, y) = (
        local.MIMLGlocalClassifier(views="trees", tree_params=PARAMS).fit(*bags_and_labels(COUNT)),
        bags_and_labels(200, 1),
    )
    found = local.load_model(tmp_path / "model").predict_proba(bags)
    np.testing.assert_allclose(found, alone.predict_proba(bags), atol=1e-4)
    assert roc_auc_score(y, found) > 0.99
