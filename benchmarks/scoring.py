"""How fast default models score, against the baseline commit and against reading the bags."""

import json
import tempfile
from functools import cache
from pathlib import Path

import psutil
from pyspark.sql import DataFrame, SparkSession

from benchmarks import data, forecasts, release
from benchmarks.harness import best_time, compute_all, run_sections, spark_session
from benchmarks.synthetic import BagGenerator, generate_bags
from spark_miml import local
from spark_miml.cli.tables import aligned
from spark_miml.io import read_bags
from spark_miml.ml import MIMLGlocalModel

SCRATCH = tempfile.TemporaryDirectory()
SPLITS = 3

# Both run in a process of their own, on the baseline commit or on today's code.
IN_LOCAL = """
    import json, sys, time, warnings
    import numpy as np
    from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score
    from threadpoolctl import threadpool_limits
    from benchmarks import data
    from spark_miml import local

    def cpu(function, *arguments):
        start = time.process_time()
        function(*arguments)
        return time.process_time() - start

    warnings.simplefilter("ignore")
    threadpool_limits(1)
    name, found = sys.argv[1], []
    for seed in range(int(sys.argv[2])):
        bags, y, test, truth = data.lung(seed)[:4] if name == "Lung" else data.split(name, seed)
        model, many = local.MIMLGlocalClassifier(**json.loads(sys.argv[3])), test * (4000 // len(test))
        training = cpu(model.fit, bags, y)
        metric = roc_auc_score if name == "Lung" else label_ranking_average_precision_score
        scoring = min(cpu(model.predict_proba, many) for _ in range(2)) / len(many)
        found.append([training, scoring, metric(truth, model.decision_function(test))])
    print(np.mean(found, axis=0).tolist())
"""
FLIGHTS = """
    import sys
    from sklearn.metrics import roc_auc_score
    from benchmarks import events
    from benchmarks.harness import best_time, compute_all, spark_session
    from spark_miml.io import read_bags
    from spark_miml.ml import MIMLGlocalModel

    (train, test), folder = events.split("Flights"), sys.argv[1]
    model, training = events.trained("Flights", train)
    area = roc_auc_score(test[events.LABELS["Flights"]], model.predict_proba(events.bags_of("Flights", test)))
    model.save(f"{folder}/model")
    with spark_session(driver_memory="2g") as spark:
        rows = str(events.FOLDER / "flights/flights.parquet")
        bags = read_bags(spark, rows, id_col="id", ignore_cols="flight_id", label_cols="")
        bags.repartition(2).write.parquet(f"{folder}/bags")
        bags, model = spark.read.parquet(f"{folder}/bags"), MIMLGlocalModel.load(f"{folder}/model")
        seconds = best_time(compute_all, model.transform(bags), repeats=2)
        print([training, seconds / bags.count(), float(area)])
"""


@cache
def _flights(commit: str | None) -> list[float]:
    return release.run(FLIGHTS, Path(SCRATCH.name, f"flights-{commit}"), commit=commit)


def _compared(name: str, old: list[float], new: list[float]) -> None:
    print(
        f"{name}: scores {old[1] / new[1]:.1f} times as fast ({1 / new[1]:,.0f} bags a second); "
        f"{old[2]:.4f} to {new[2]:.4f}; trains in {old[0]:.1f} to {new[0]:.1f} CPU s",
        flush=True,
    )


def in_local() -> None:
    """One core in `local`, from the baseline commit to today: means of three splits, with their accuracy"""
    for name in ("Lung", "Reuters", "Scene"):
        old = release.run(IN_LOCAL, name, SPLITS, "{}")
        for params in ({}, {"loss_tolerance": 0.05})[: 1 + (name == "Scene")]:
            _compared(
                f"{name} {params or ''}",
                old,
                release.run(IN_LOCAL, name, SPLITS, json.dumps(params), commit=None),
            )


def flights() -> None:
    """Flights' 37,976 bags through Spark's local[2]: the baseline commit to today's code, with the AUC"""
    _compared("Flights", _flights(release.BASELINE), _flights(None))


def _stored(spark: SparkSession, name: str, bags: DataFrame, model: local.MIMLGlocalClassifier) -> Path:
    folder = Path(SCRATCH.name, name)
    model.save(folder / "model")
    bags.write.parquet(str(folder / "bags"))
    return folder


def _workers_memory() -> float:
    """The most that one Python worker holds now, in MB."""
    workers = (
        child for child in psutil.Process().children(recursive=True) if "pyspark.daemon" in child.cmdline()
    )
    return max(worker.memory_info().rss for worker in workers) / 2**20


def _speeds(folders: dict[str, Path]) -> None:
    rows = []
    with spark_session(driver_memory="2g") as spark:
        for name, folder in folders.items():
            for setting in ("parquet.columnarReaderBatchSize", "execution.arrow.maxRecordsPerBatch"):
                spark.conf.set(f"spark.sql.{setting}", 256 if "Lung" in name else 4096)  # its bags have 70 KB
            bags, model = (
                spark.read.parquet(str(folder / "bags")),
                MIMLGlocalModel.load(str(folder / "model")),
            )
            reading, scoring = (best_time(compute_all, df, repeats=2) for df in (bags, model.transform(bags)))
            count = bags.count()
            rows.append([name, count, round(count / scoring), scoring / reading, round(_workers_memory())])
    print(aligned(["", "bags", "bags a second", "scoring over reading", "a worker's MB"], rows))


def throughput() -> None:
    """Bags in Parquet through Spark's local[2], beside reading them alone"""
    _flights(None)
    cases = forecasts.tables("cdnow")[1]
    cdnow, (slides, diagnoses, *_) = forecasts.bags_of("cdnow", cases, label_cols=["returns"]), data.lung(0)
    scenes, y = BagGenerator().take(20_000)
    by_scene = local.MIMLGlocalClassifier().fit(scenes.to_list(), y > 0)
    with spark_session(driver_memory="2g") as spark:
        logs = read_bags(
            spark,
            forecasts.FOLDER / "cdnow/events.parquet",
            labels=forecasts.FOLDER / "cdnow/cases.parquet",
            label_cols="returns",
        )
        many_slides = data.frame(spark, slides, diagnoses).crossJoin(spark.range(10).select()).repartition(2)
        folders = {
            "Flights": Path(SCRATCH.name, "flights-None"),
            "CDNOW": _stored(
                spark, "cdnow", logs, local.MIMLGlocalClassifier().fit(cdnow.bags, cdnow.labels)
            ),
            "Lung, ten times over": _stored(
                spark, "lung", many_slides, local.MIMLGlocalClassifier().fit(slides, diagnoses)
            ),
        }
        for count in (100_000, 1_000_000):
            folders[f"{count:,} Scene-like"] = _stored(
                spark, str(count), generate_bags(spark, count, BagGenerator(), 2), by_scene
            )
    _speeds(folders)


if __name__ == "__main__":
    run_sections(in_local, flights, throughput)
