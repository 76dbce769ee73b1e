"""Two months of a shop's jobs through spark-submit, with a catalog that outlives each run."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyspark
import pytest

from spark_miml import local

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SETTINGS = """
input = "log.parquet"
id-col = "customer"
overwrite = true
[train]
ignore-cols = "night"
views = "statistics"
[score]
model = "live"
output = "table:scores"
partition-by = "night"
long = true
"""
# A JVM takes long to start, so the commands share one. It is killed as soon as the last one writes a file.
JOBS = """
import json, os, shutil, signal, threading
from pathlib import Path
from pyspark.sql import SparkSession
from spark_miml.cli import main

SparkSession.builder.enableHiveSupport().getOrCreate().sparkContext.setLogLevel("OFF")

def run(command, night, *flags):
    status = main([command, "--config", "shop.toml", "--where", f"night = '{night}'", *flags])
    print("status", status, flush=True)

def kill_while_writing():
    while not any(files for top in Path("spark-warehouse/scores").glob(".*") for *_, files in os.walk(top)):
        threading.Event().wait(0.002)
    os.killpg(0, signal.SIGKILL)

run("train", "jan", "--model", "live")
run("score", "feb-1", "--json", "january.json")
run("train", "shuffled", "--model", "live")
run("train", "feb", "--model", "candidate")
run("evaluate", "feb-1", "--model", "candidate", "--against", "live")
shutil.rmtree("live"), shutil.move("candidate", "live")
run("score", "feb-2", "--json", "february.json")
run("score", "feb-1", "--top", "5")
threading.Thread(target=kill_while_writing, daemon=True).start()
run("score", "feb-1")
"""


def events(night, seed, count):
    """A customer leaves if one of three amounts is large."""
    amounts = np.random.default_rng(seed).uniform(0, 100, (count, 3)).round(2)
    labels = np.where(amounts.max(axis=1) > 80, "leaves", "stays")
    rows = {"customer": np.repeat([f"{night}/{n}" for n in range(count)], 3), "amount": amounts.ravel()}
    labels = np.random.default_rng(0).permutation(labels) if night == "shuffled" else labels
    return pd.DataFrame(
        rows | {"kind": ["tea", "jam", "tea"] * count, "label": labels.repeat(3), "night": night}
    )


def submit(*arguments):
    settings = {"driver.host": "127.0.0.1", "ui.enabled": "false", "sql.shuffle.partitions": 1}
    command = [Path(pyspark.__file__).parent / "bin/spark-submit", "--master", "local[1]"]
    command += ["--driver-java-options", "-XX:TieredStopAtLevel=1"]
    command += [word for key, value in settings.items() for word in ("--conf", f"spark.{key}={value}")]
    environment = os.environ | {"SPARK_HOME": str(Path(pyspark.__file__).parent), "PYTHONPATH": str(ROOT)}
    options = {"capture_output": True, "text": True, "start_new_session": True, "timeout": 600}
    return subprocess.run([*command, *arguments], env=environment, **options)


def nights():
    rows = pd.read_parquet("spark-warehouse/scores")
    return {night: (len(own), *set(own["model"])) for night, own in rows.groupby("night", observed=True)}


def test_two_months(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = {"jan": 100, "shuffled": 100, "feb": 200, "feb-1": 40, "feb-2": 30}
    log = pd.concat(events(night, seed, count) for seed, (night, count) in enumerate(sizes.items()))
    log.to_parquet("log.parquet", index=False)
    Path("shop.toml").write_text(SETTINGS)
    Path("jobs.py").write_text(JOBS)

    done = submit("jobs.py")
    statuses = [int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("status ")]
    assert (statuses, done.returncode) == ([0, 0, 3, 0, 0, 0, 0], -signal.SIGKILL), done.stderr[-3000:]
    old, new = (
        json.loads(Path(f"{month}.json").read_text())["model"]["id"] for month in ("january", "february")
    )
    assert (old != new, local.load_model("live").summary_.numRows) == (True, 200)
    assert nights() == {"feb-1": (2 * 5, new), "feb-2": (2 * 30, new)}

    done = submit(ROOT / "jobs/score.py", "--config", "shop.toml", "--where", "night = 'feb-1'")
    assert done.returncode == 0, done.stderr[-3000:]
    assert nights() == {"feb-1": (2 * 40, new), "feb-2": (2 * 30, new)}
    assert done.stdout.splitlines()[0] == "Scored 40 bags (0 invalid) into table:scores"
    assert "Loading live" in done.stderr.splitlines()
