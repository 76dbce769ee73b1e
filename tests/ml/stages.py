"""The stages that the contract runs on. A new stage needs a row here, or the contract fails."""

from dataclasses import dataclass, field

from spark_miml import ml


@dataclass(frozen=True)
class Case:
    stage: type
    params: dict = field(default_factory=dict)  # that make it quick on the contract's data
    inputs: tuple = ()  # the params that name input columns; other ...Col params name outputs
    changes: dict = field(default_factory=dict)  # for each other param, a value that must change the result

    def make(self, **params):
        return self.stage(**{**self.params, **params})


LABELS = ("idCol", "labelCol", "unknownLabelsCol")
MEDOIDS = {"numMedoids": 7, "sampleSize": 21, "distanceMeasure": "max"}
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
    "minLabels": 3,
    "threshold": 0.01,
    "labelThresholds": {"a": 0.0},
}
BASELINE = {"scaling": "unit", "gamma": 0.7, "cost": 0.05, "minLabels": 3, "seed": 7}

ESTIMATORS = [
    Case(ml.InstanceScaler, {}, ("idCol", "inputCol"), {"scaling": "unit"}),
    Case(ml.BagKMedoids, {"numMedoids": 20}, ("idCol", "bagCol"), {**MEDOIDS, "seed": 7}),
    Case(ml.Glocal, {}, (*LABELS, "featuresCol", "groupCol"), GLOCAL),
    Case(
        ml.MIMLGlocal,
        {"numMedoids": 20, "scaling": "standard"},
        (*LABELS, "bagCol", "groupCol"),
        {**MEDOIDS, **GLOCAL, "scaling": "unit"},
    ),
    Case(ml.MIMLSVM, {"scaling": "standard"}, (*LABELS, "bagCol"), {**BASELINE, **MEDOIDS}),
    Case(ml.MIMLSVMPlus, {"scaling": "standard"}, (*LABELS, "bagCol"), BASELINE),
    Case(
        ml.MIMLBoost,
        {"scaling": "standard", "maxIter": 2, "instancesPerRound": 300},
        (*LABELS, "bagCol"),
        {**BASELINE, "maxIter": 1, "instancesPerRound": 100},
    ),
]
