"""Write a model's outputs as Parquet, as JSON Lines, or as a CSV file for a spreadsheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, NumericType

from spark_miml.io.schema.bag_table import ID, Facts
from spark_miml.io.schema.cells import join_list, write_number, write_text
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.outputs import POSITION, Output

PREDICTION, RAW, PROBABILITY, KEY_INSTANCES = "prediction", "rawPrediction", "probability", "keyInstances"


@dataclass(frozen=True)
class Scores:
    """`df` has POSITION, maybe `id`, the `kept` columns, and the outputs under their usual names."""

    df: DataFrame
    labels: Sequence[Any]
    kept: Sequence[str]
    facts: Facts  # of the input

    def write(self, output: Output, format: str) -> None:
        if format == "parquet":
            output.parquet(self.df.drop(POSITION))
        elif format == "jsonl":
            names = [name for name in self.df.columns if name != POSITION]
            output.jsonl(
                self.df, [self._by_label(n) if n in (RAW, PROBABILITY) else column(n) for n in names]
            )
        else:
            self._write_csv(output, "\t" if format == "tsv" else self.facts.sep)

    def _by_label(self, name: str) -> Column:
        labels = F.array([F.lit(str(label)) for label in self.labels])
        return F.map_from_arrays(labels, _values(name)).alias(name)

    def _write_csv(self, output: Output, sep: str) -> None:
        df, labels, decimal = self.df, list(self.labels), self.facts.decimal
        measure = PROBABILITY if PROBABILITY in df.columns else RAW
        explained = KEY_INSTANCES in df.columns
        header = [self.facts.id_name, *self.kept, PREDICTION]
        header += [f"{'score' if measure == RAW else measure}:{label}" for label in labels]
        if explained:
            header += [f"{part}:{label}" for label in labels for part in ("keyInstance", "scoreDrop")]
        is_number = [isinstance(df.schema[name].dataType, NumericType) for name in self.kept]

        def cell(value: Any, numeric: bool = False) -> str:
            if value is None or numeric or type(value) in (int, float):
                return write_number(value, decimal)
            if isinstance(value, list):
                return write_text(join_list(value))
            return write_text(str(value))

        def rows_of(predicted: Any, values: Any, keys: Any, *kept: Any) -> list[list[str]]:
            cells = [*map(cell, kept, is_number), cell(predicted), *map(cell, values or [None] * len(labels))]
            if explained:
                by_label = {key["label"]: key for key in keys or []}
                for key in (by_label.get(label, {}) for label in labels):
                    cells += [cell(key.get("order", key.get("instance"))), cell(key.get("scoreDrop"))]
            return [cells]

        keys = F.col(KEY_INSTANCES) if explained else F.lit(0)
        fields = [F.col(PREDICTION), _values(measure), keys, *map(self._plain, self.kept)]
        output.csv(df, F.col(ID) if ID in df.columns else None, fields, header, sep, rows_of)

    def _plain(self, name: str) -> Column:
        """A kept column as a text or a list of texts."""
        kind = self.df.schema[name].dataType
        listable = isinstance(kind, ArrayType) and isinstance(kind.elementType, AtomicType)
        return column(name).cast("array<string>" if listable else "string")


def _values(name: str) -> Column:
    return F.when(F.col(name).isNotNull(), vector_to_array(F.col(name)))
