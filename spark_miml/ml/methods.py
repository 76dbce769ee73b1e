"""The classifiers by the names that settings files use."""

from types import new_class
from typing import Any

from pyspark.sql import SparkSession

from spark_miml import ml
from spark_miml.core.learners.table import LEARNERS
from spark_miml.errors import InputError
from spark_miml.ml.base.classifier import Classifier, ClassifierModel
from spark_miml.ml.base.params import BagParams
from spark_miml.ml.base.persistence import fetch_stage, saved_chain
from spark_miml.ml.base.supervised import Supervised, SupervisedModel
from spark_miml.ml.classification import Glocal


def stage_of(method: str) -> type[Classifier[Any]]:
    """The class that `spark_miml.ml` exports for a learner, or else one that is made here."""
    for stage in vars(ml).values():
        if isinstance(stage, type) and issubclass(stage, Classifier) and stage._method == method:
            return stage

    def made(name: str, base: Any) -> Any:
        return new_class(
            name, (BagParams, base), {"method": method}, lambda body: body.update(__module__=__name__)
        )

    return made(method, Classifier[made(f"{method}Model", ClassifierModel)])  # type: ignore[misc]


# The learners of bags are those that scale instances.
METHODS = {
    method: stage_of(method)
    for method, learner in LEARNERS.items()
    if "scaling" in learner.param_names and "min_labels" in learner.param_names
}


def load_model(path: str) -> SupervisedModel:
    """A saved classifier or regressor, or the one with which a saved pipeline or tuner ends."""
    spark = SparkSession.active()
    path = saved_chain(spark, path)[-1].path
    saved = fetch_stage(spark, path)
    stages: list[type[Supervised[Any]]] = [*METHODS.values(), Glocal, ml.BagRegressor]
    classes = {stage._model_class().__name__: stage._model_class() for stage in stages}
    if saved.name not in classes:
        raise InputError(f"{path} holds a {saved.name}, not a trained classifier.")
    return classes[saved.name]._from_saved(saved, path)
