"""One run: one entry, trained and measured on one split."""

import platform
import time
from importlib import import_module
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from spark_miml import __version__
from spark_miml.experiment import correlation
from spark_miml.experiment.corpus import Corpus
from spark_miml.experiment.plan import Entry
from spark_miml.ml import MIMLEvaluator
from spark_miml.ml.evaluation import measure

Run = dict[str, Any]  # as it stands in results.json

_CHOSEN = ("scaling", "numMedoids", "sampleSize", "rank", "regParam", "solver", "gamma", "stopReason")
_LIBRARIES = {"numpy": "numpy", "scipy": "scipy", "scikit-learn": "sklearn", "pyarrow": "pyarrow"}


def versions(spark: SparkSession) -> dict[str, str]:
    libraries = {name: import_module(module).__version__ for name, module in _LIBRARIES.items()}
    return {
        "spark-miml": __version__,
        "python": platform.python_version(),
        "spark": spark.version,
        **libraries,
    }


def make_run(entry: Entry, train: DataFrame, test: DataFrame, corpus: Corpus) -> Run:
    spark, start = train.sparkSession, time.perf_counter()
    model = entry.estimator.fit(train)
    trained = time.perf_counter()
    evaluator = MIMLEvaluator(weightCol=corpus.weight_col)
    probability_col = model.getProbabilityCol() if model.hasParam("probabilityCol") else None
    found = measure(evaluator, model.transform(test), probability_col=probability_col)
    tested, summary, sums = time.perf_counter(), model.summary, found.sums
    run = {
        "numSkipped": summary.numSkipped,
        "metrics": sums.metrics(),
        "trainSeconds": round(trained - start, 3),
        "testSeconds": round(tested - trained, 3),
        "cores": spark.sparkContext.defaultParallelism,
        "params": entry.params,
        "chosen": {name: value for name in _CHOSEN if (value := getattr(summary, name, None)) is not None},
        "versions": versions(spark),
        "byLabel": dict(
            zip(("truePositives", "falsePositives", "falseNegatives"), sums.confusion.tolist(), strict=True)
        ),
    }
    if found.calibration is not None:
        names = "entries", "probabilitySums", "positives"
        run["calibration"] = dict(zip(names, found.calibration.tolist(), strict=True))
    if entry.method == "glocal":
        common = correlation.commonest(corpus.y)
        if summary.correlationFactors is not None:  # a mix of trees alone has no GLOCAL head
            run["objectiveHistory"] = summary.objectiveHistory
            run["labelCorrelation"] = correlation.penalty(summary, common)
        run["viewWeights"] = summary.viewWeights
        if summary.labelCorrelations is not None:
            run["residualCorrelation"] = correlation.residual(summary, common)
    return run
