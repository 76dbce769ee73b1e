"""Write a model's outputs as Parquet, as JSON Lines, or as a CSV file for a spreadsheet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, AtomicType, MapType, NumericType

from spark_miml.io.schema.bag_table import ID, BagMetadata
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.outputs import POSITION, Output

# Other outputs are written by their type alone.
PREDICTION, RAW, PROBABILITY = "prediction", "rawPrediction", "probability"
KEY_INSTANCES, INSTANCE_SCORES = "keyInstances", "instanceScores"
NOVELTY, UNUSUAL_FEATURE = "novelty", "unusualFeature"
REASONS = "reasons"  # until it is written, a list for each label


def write_rows(output: Output, df: DataFrame, format: str, metadata: BagMetadata) -> None:
    """A table of plain columns. `df` has POSITION, and its first other column is the id."""
    names = [name for name in df.columns if name != POSITION]
    if format == "parquet":
        output.parquet(df.drop(POSITION))
    elif format == "jsonl":
        output.jsonl(df, list(map(column, names)))
    else:
        header = [metadata.id_name if names[0] == ID else names[0], *names[1:]]
        fields = [_one_cell(df, name) for name in names[1:]]
        output.table(df, column(names[0]), fields, header, _sep(format, metadata), metadata.decimal)


@dataclass(frozen=True)
class Scores:
    """`df` has POSITION, maybe `id`, the `kept` columns, and the outputs under their usual names."""

    df: DataFrame
    labels: Sequence[Any]
    kept: Sequence[str]
    metadata: BagMetadata  # of the input
    reasons: int = 0  # for each label, at most

    def write(self, output: Output, format: str) -> None:
        df = with_flat_reasons(self.df) if self.reasons else self.df
        if format == "parquet":
            output.parquet(df.drop(POSITION))
        elif format == "jsonl":
            names = [name for name in df.columns if name != POSITION]
            output.jsonl(df, [self._by_label(n) if n in self._vectors else column(n) for n in names])
        else:
            self._write_csv(output, _sep(format, self.metadata))

    @property
    def _outputs(self) -> list[str]:
        return [name for name in self.df.columns if name not in (POSITION, ID, *self.kept)]

    @property
    def _vectors(self) -> list[str]:
        """The outputs that have a number for each label."""
        if RAW not in self.df.columns and isinstance(self.df.schema[PREDICTION].dataType, ArrayType):
            return [PREDICTION]  # of several numeric targets
        return [name for name in self._outputs if isinstance(self.df.schema[name].dataType, VectorUDT)]

    def _by_label(self, name: str) -> Column:
        labels = F.array([F.lit(str(label)) for label in self.labels])
        return F.map_from_arrays(labels, label_values(self.df, name, len(self.labels), null=True)).alias(name)

    def _write_csv(self, output: Output, sep: str) -> None:
        df = self.df
        header, fields = [self.metadata.id_name, *self.kept], [_one_cell(df, name) for name in self.kept]
        for name in dict.fromkeys((PREDICTION, *self._outputs)):
            # Beside the probabilities, the scores and a map of the probabilities would tell nothing new.
            if (name == RAW and PROBABILITY in df.columns) or isinstance(df.schema[name].dataType, MapType):
                continue
            prefixes, field = self._cells(name)
            header += [f"{prefix}:{label}" for label in self.labels for prefix in prefixes] or [name]
            fields.append(field)
        output.table(df, F.col(ID) if ID in df.columns else None, fields, header, sep, self.metadata.decimal)

    def _cells(self, name: str) -> tuple[list[str], Column]:
        """An output as one cell; or the prefixes of each label's columns, and a struct of cells for each."""
        if name in self._vectors:
            return ["score" if name == RAW else name], F.arrays_zip(
                label_values(self.df, name, len(self.labels))
            )
        if name == INSTANCE_SCORES:
            return [name], self._for_each_label(lambda _, at: [F.transform(name, lambda own: own[at])])
        if name == REASONS:
            prefixes = list(reason_columns(F.col(name), self.reasons))
            return prefixes, self._for_each_label(
                lambda _, at: list(reason_columns(F.col(name)[at], self.reasons).values())
            )
        if name != KEY_INSTANCES:
            return [], _one_cell(self.df, name)
        keys = self.df.select(F.inline(name))
        info = keys.select("info.*").columns if "info" in keys.columns else []
        place, kind = "order" if "order" in keys.columns else "instance", keys.schema["label"].dataType

        def key_cells(label: Column, _: Column) -> list[Column]:
            key = F.get(F.filter(name, lambda key: key["label"] == label.cast(kind)), 0)
            return [key[place], key["scoreDrop"], *(key["info"][own] for own in info)]

        return ["keyInstance", "scoreDrop", *info], self._for_each_label(key_cells)

    def _for_each_label(self, cells: Callable[[Column, Column], list[Column]]) -> Column:
        """`cells` takes a label and its position."""

        def struct(label: Column, at: Column) -> Column:
            return F.struct(*(cell.alias(f"c{number}") for number, cell in enumerate(cells(label, at))))

        return F.transform(F.array(*map(F.lit, self.labels)), struct)


def with_flat_reasons(df: DataFrame) -> DataFrame:
    return df.withColumn(REASONS, F.flatten(REASONS))


def reason_columns(of_a_label: Column, count: int) -> dict[str, Column]:
    """reason1, contribution1, reason2 and so on."""
    fields = {"reason": "feature", "contribution": "contribution"}
    return {
        f"{name}{at + 1}": F.get(of_a_label, at)[own] for at in range(count) for name, own in fields.items()
    }


def label_values(df: DataFrame, name: str, count: int, null: bool = False) -> Column:
    """A number for each label, as an array. For a bad bag, the array is `null`, or else full of nulls."""
    kind, values = df.schema[name].dataType, F.col(name)
    if not isinstance(kind, ArrayType):
        values = vector_to_array(values) if isinstance(kind, VectorUDT) else F.array(values)
    values = F.when(F.col(name).isNotNull(), values)
    return values if null else values.otherwise(F.array_repeat(F.lit(None).cast("double"), count))


def _sep(format: str, metadata: BagMetadata) -> str:
    return "\t" if format == "tsv" else metadata.sep


def _one_cell(df: DataFrame, name: str) -> Column:
    """A column as a number, a text or a list of texts."""
    kind = df.schema[name].dataType
    if isinstance(kind, NumericType):
        return column(name)
    listable = isinstance(kind, ArrayType) and isinstance(kind.elementType, AtomicType)
    return column(name).cast("array<string>" if listable else "string")
