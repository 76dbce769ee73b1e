"""The stages that the contract runs on. A new stage needs a row here, or the contract fails."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_schema

from spark_miml import ml
from spark_miml.core.data.dataset import Dataset, Workers
from spark_miml.rdd.training.packing import _items


@dataclass(frozen=True)
class Case:
    stage: type
    params: dict = field(default_factory=dict)  # that make it quick on the contract's data
    inputs: tuple = ()  # the params that name input columns; other ...Col params name outputs
    changes: dict = field(default_factory=dict)  # for each other param, a value that must change the result
    idle: tuple = ()  # params that can have no effect on so few bags

    def make(self, **params):
        return self.stage(**{**self.params, **params})


LABELS = ("idCol", "labelCol", "unknownLabelsCol", "weightCol", "subjectCol")
MEDOIDS = {"numMedoids": 7, "sampleSize": 21, "medoidSize": 2, "distanceMeasure": "max"}
GLOCAL = {
    "rank": 2,
    "numGroups": 2,
    "regParam": 0.5,
    "factorRegParam": 0.1,
    "latentParam": 3.0,
    "globalParam": 0.5,
    "localParam": 0.5,
    "solver": "iterative",
    "maxIter": 1,
    "tol": 0.5,
    "seed": 7,
}
DECISIONS = {
    "minLabels": 3,
    "decisionRule": "macroF1",
    "threshold": 0.01,
    "labelThresholds": {"a": 0.0},
}
VIEWS = {"scaling": "unit", "views": "distances", "lossTolerance": 0.9, "treeParams": {"num_leaves": 2}}
BASELINE = {"scaling": "unit", "minLabels": 3, "seed": 7}
SVM = {**BASELINE, "gamma": 0.7, "cost": 0.05}

ESTIMATORS = [
    Case(ml.InstanceScaler, {}, ("idCol", "inputCol"), {"scaling": "unit", "outputType": "vector"}),
    Case(ml.BagKMedoids, {"numMedoids": 20}, ("idCol", "bagCol"), {**MEDOIDS, "seed": 7}),
    Case(ml.Glocal, {}, (*LABELS, "featuresCol", "groupCol"), {**GLOCAL, **DECISIONS}),
    Case(
        ml.MIMLGlocal,
        {"numMedoids": 20, "scaling": "standard", "views": "distances,similarities"},
        (*LABELS, "bagCol", "groupCol"),
        {**MEDOIDS, **GLOCAL, **DECISIONS, **VIEWS},
    ),
    Case(
        ml.BagRegressor,
        {"numMedoids": 20, "scaling": "standard", "views": "distances,similarities"},
        ("idCol", "labelCol", "weightCol", "subjectCol", "bagCol", "groupCol"),
        {**MEDOIDS, **GLOCAL, **VIEWS},
    ),
    Case(ml.MIMLSVM, {"scaling": "standard"}, (*LABELS, "bagCol"), {**SVM, **MEDOIDS}),
    Case(ml.MIMLSVMPlus, {"scaling": "standard"}, (*LABELS, "bagCol"), SVM, idle=("seed",)),
    Case(
        ml.MIMLBoost,
        {"scaling": "standard", "maxIter": 2, "instancesPerRound": 300},
        (*LABELS, "bagCol"),
        {**SVM, "maxIter": 1, "instancesPerRound": 100},
    ),
    Case(
        ml.MIMLKNN,
        {"scaling": "standard"},
        (*LABELS, "bagCol"),
        {**BASELINE, "distanceMeasure": "max", "numNeighbours": 3, "numCiters": 2},
        idle=("seed",),
    ),
    Case(ml.M3MIML, {"scaling": "standard"}, (*LABELS, "bagCol"), {**BASELINE, "cost": 0.05}, idle=("seed",)),
    Case(
        ml.DMIMLSVM,
        {"scaling": "standard", "maxIter": 2},
        (*LABELS, "bagCol"),
        {**SVM, "gapParam": 2.0, "meanRegParam": 0.01, "maxIter": 1},
        idle=("seed",),
    ),
    Case(
        ml.MIMLLOC,
        {"scaling": "standard", "codeParam": 0.05, "numClusters": 4, "maxIter": 2},
        (*LABELS, "bagCol"),
        {**SVM, **MEDOIDS, "numClusters": 2, "codeParam": 50.0, "maxIter": 1},
    ),
]


@contextmanager
def fitting_in_process():
    """Estimators run their passes in this process, for tests that fit many times on valid rows."""

    @contextmanager
    def training_data(df, bags, skip_invalid, declared_labels=(), schema=None):
        rows = [row.asDict(recursive=True) for row in df.collect()]
        (packed,) = _items(pa.RecordBatch.from_pylist(rows, to_arrow_schema(df.schema)), bags, schema)
        labels, groups = sorted(packed.used_labels() | set(declared_labels)), sorted(packed.used_groups())
        labels = list(declared_labels) if "targets" in df.columns else labels
        blocks = list(packed.blocks(*({name: i for i, name in enumerate(each)} for each in (labels, groups))))
        yield Dataset(blocks, Workers(), packed.width, labels, groups, schema=schema)

    with mock.patch("spark_miml.ml.base.stage.training_data", training_data):
        yield
