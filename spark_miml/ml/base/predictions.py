"""A classifier's output columns: what the workers must return for each, and how it is made from that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, DoubleType, IntegerType, StructType

from spark_miml.core.model import Model
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY
from spark_miml.ml.base.columns import LabelType
from spark_miml.ml.base.stage import OutputColumn, vector_output

_COMPLETION = ("completed", "completedProbabilities")

# For each param that names an output column, in the columns' order, the fields that it needs of `Predictor`.
OUTPUT_PARAMS = {
    "rawPredictionCol": (),
    "probabilityCol": ("probabilities",),
    "predictionCol": (),
    "labelProbabilitiesCol": ("probabilities",),
    "keyInstancesCol": ("keys", "drops"),
    "instanceScoresCol": ("instanceScores",),
    "completedLabelsCol": _COMPLETION,
    "completedProbabilityCol": _COMPLETION,
}


@dataclass(frozen=True)
class Predictions:
    model: Model
    label_type: LabelType
    names: Mapping[str, str]  # of the columns that are wanted, by param

    def fields(self) -> StructType:
        doubles, labels = ArrayType(DoubleType()), ArrayType(self.label_type.carrier)
        kinds: dict[str, DataType] = {
            "predicted": labels,
            "completed": labels,
            "keys": ArrayType(IntegerType()),
        }
        kinds["instanceScores"] = ArrayType(doubles)
        fields = StructType()
        for name in dict.fromkeys(
            ["scores", "predicted", *(each for param in self.names for each in OUTPUT_PARAMS[param])]
        ):
            fields.add(name, kinds.get(name, doubles))
        return fields

    def columns(self, known_labels: Column | None) -> list[OutputColumn]:
        labels, kind = self.model.labels, self.label_type.name

        def predicted(result: Column) -> Column:
            return result["predicted"].cast(f"array<{kind}>")

        def prediction(result: Column) -> Column:
            if not self.model.one_class:
                return predicted(result)
            return result["predicted"][0].cast(
                kind if kind == "string" else "double"
            )  # as Spark's evaluators want

        def by_label(result: Column) -> Column:
            return F.map_from_arrays(
                F.array(*map(F.lit, labels)).cast(f"array<{kind}>"), result["probabilities"]
            )

        def keys(result: Column) -> Column:
            zipped = F.arrays_zip(predicted(result), result["keys"], result["drops"])
            return zipped.cast(f"array<struct<label:{kind},instance:int,scoreDrop:double>>")

        def completed(result: Column) -> Column:
            assert known_labels is not None
            # The union keeps any known label that the model never saw.
            both = F.array_union(result["completed"], F.coalesce(known_labels, result["completed"]))
            return both.cast(f"array<{kind}>")

        vectors = {
            "rawPredictionCol": "scores",
            "probabilityCol": "probabilities",
            "completedProbabilityCol": "completedProbabilities",
        }
        others: dict[str, Callable[[Column], Column]] = {
            "predictionCol": prediction,
            "labelProbabilitiesCol": by_label,
            "keyInstancesCol": keys,
            "instanceScoresCol": lambda result: result["instanceScores"],
            "completedLabelsCol": completed,
        }
        return [
            vector_output(name, vectors[param], len(labels), {LABEL_NAMES_KEY: labels})
            if param in vectors
            else OutputColumn(name, others[param])
            for param, name in self.names.items()
        ]
