"""A method and its params as plain keys and values, such as a settings file holds."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from spark_miml.core.params import PARAMS, spark_name
from spark_miml.errors import InputError, suggestion
from spark_miml.io.schema.columns import folded
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.reader import Source
from spark_miml.ml.base.columns import find
from spark_miml.ml.methods import METHODS
from spark_miml.ml.regression import BagRegressor

METHOD = "method"
DEFAULT_METHOD = "glocal"
# The reader gives these columns their usual names, so a param that names one is passed on to the reader.
READER_OPTIONS = {
    "idCol": ("id_col", "id"),
    "bagCol": ("bag_col", "bag"),
    "labelCol": ("label_cols", "labels"),
    "subjectCol": ("subject_col", "subject"),
}
CARRIED = ("groupCol", "weightCol")  # these name further columns, which the reader must keep
BAG_FEATURES = "bagFeatureCols"
TRAINABLE = (*map(spark_name, PARAMS), "handleInvalid", *READER_OPTIONS, *CARRIED, BAG_FEATURES)
# What `score` and `evaluate` may set on a trained model.
CHANGEABLE = (
    *(spark_name(name) for name, spec in PARAMS.items() if not spec.for_training),
    *("handleInvalid", "labelProbabilitiesCol"),
)


def every_param() -> dict[str, dict[str, Any]]:
    """For each param's name, the methods that have it, each with its `Setting`."""
    found: dict[str, dict[str, Any]] = {}
    for method, stage in METHODS.items():
        for param in stage().params:
            found.setdefault(param.name, {})[method] = param
    return found


def with_numeric_weights(source: Source, *names: str | None) -> Source:
    """Text files carry every column as text. Text that is no number becomes null, which is a bad weight."""
    df = source.df
    for found in (find(df, name) for name in names if name):
        if found and isinstance(found.dataType, StringType):
            df = df.withColumn(
                found.name, F.replace(column(found.name), F.lit(source.metadata.decimal), F.lit("."))
            )
            df = df.withColumn(found.name, F.expr(f"try_cast(`{found.name.replace('`', '``')}` AS double)"))
    return replace(source, df=df)


def in_the_row(source: Source, bag_features: Collection[str]) -> list[str]:
    """Without those that the reader found among the instances' columns, and so put into the bags."""
    inside = set(map(folded, source.metadata.feature_names or ()))
    return [name for name in bag_features if folded(name) not in inside]


@dataclass(frozen=True)
class Configuration:
    """`origins` tells for each key where it was given, for messages."""

    values: dict[str, Any]
    origins: dict[str, str]

    def reader_defaults(self) -> dict[str, Any]:
        """The reader options that these values imply."""
        options = {
            option: self.values[key]
            for key, (option, usual) in READER_OPTIONS.items()
            if self.values.get(key, usual) != usual
        }
        if carried := [str(self.values[key]) for key in CARRIED if self.values.get(key)]:
            options["carried"] = carried
        if isinstance(own := self.values.get(BAG_FEATURES), list):
            options["bag_features"] = list(map(str, own))
        return options | (
            {} if self.values.get("handleInvalid", "error") == "error" else {"bad_bags": "keep"}
        )

    def estimator(self, numeric: bool = False) -> Any:
        """The estimator that `method` names, or that for `numeric` targets, with every param set."""
        method = self.values.get(METHOD, DEFAULT_METHOD)
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(
                f"{self.origins[METHOD]}: method must be one of {', '.join(METHODS)}, not {method!r}."
                + suggestion(str(method), METHODS)
            )
        if numeric and method != DEFAULT_METHOD:
            raise InputError(f"{self.origins[METHOD]}: the method {method} cannot learn numeric targets.")
        estimator = BagRegressor() if numeric else METHODS[method]()
        owner = "a model of numeric targets" if numeric else f"the method {method}"
        self._refuse_unknown([param.name for param in estimator.params], owner)
        self._set(estimator, self.values.keys() - {METHOD, *READER_OPTIONS})
        return estimator

    def apply_to_model(self, model: Any) -> None:
        """Set the params that bear on scoring. A file may hold training's too, and so serve both."""
        self._refuse_unknown(every_param(), "this model")
        for key in self.values.keys() - {*CHANGEABLE, *READER_OPTIONS, "weightCol"}:
            if self.origins[key] == "--set":
                raise InputError(
                    f"--set: {key} cannot be changed after training. These can: {', '.join(CHANGEABLE)}."
                )
        self._set(model, self.values.keys() & CHANGEABLE)

    def _refuse_unknown(self, known: Collection[str], owner: str) -> None:
        for key in self.values:
            if key != METHOD and key not in known:
                hint = suggestion(key, [METHOD, *known])
                raise InputError(f"{self.origins[key]}: {owner} has no setting {key!r}.{hint}")

    def _set(self, stage: Any, keys: Collection[str]) -> None:
        for key in sorted(keys):
            try:
                stage.setParams(**{key: self.values[key]})
            except InputError as error:
                raise InputError(f"{self.origins[key]}: {error}") from None
