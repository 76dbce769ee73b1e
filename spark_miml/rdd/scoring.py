"""Applies a model to rows, as one lazy UDF that also works on streams and over Spark Connect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType, StructType

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.blocks import WORK_BYTES
from spark_miml.core.data.schema import Schema
from spark_miml.errors import InputError
from spark_miml.io.arrow import faults_at_width, row_name, usable_rows
from spark_miml.io.event_columns import rows_of
from spark_miml.rdd.tally import TALLIES, Tally

_BATCH_ROWS, _BATCH_BYTES = 2000, 4 * 2**20  # a batch that has either is large enough


@dataclass(frozen=True)
class RowFunction:
    compute: Callable[
        ..., Sequence[Any]
    ]  # Bags, and any further columns -> an Arrow array for each of `fields`
    fields: StructType
    values_per_row: int  # that `compute` holds at once
    bags: bool  # otherwise each row is a vector, which `compute` gets as a bag of one instance
    width: int  # of the input
    columns: np.ndarray | None  # the input's features, in the model's order
    strict: bool  # a bad row is an error; otherwise its outputs are null
    schema: Schema | None = None  # of an event table

    def __call__(self, ids: Any, values: Any, *others: Any) -> Iterator[Any]:
        """Struct arrays that together have a row for each input row."""
        column = rows_of(values, self.bags, self.schema)
        faults = faults_at_width(column, self.width)
        if faults and self.strict:
            raise InputError(
                f"{row_name(ids, min(faults), 'bag' if self.bags else 'row')} {faults[min(faults)]}."
            )
        usable, struct = usable_rows(len(values), faults), to_arrow_type(self.fields)
        for piece in slices_within(column.nbytes + 8 * self.values_per_row, WORK_BYTES):
            rows = usable[slice(*np.searchsorted(usable, [piece.start, piece.stop]))]
            if len(rows):
                outputs = self.compute(
                    self._ordered(column.take(rows)), *(other.take(rows) for other in others)
                )
            else:
                outputs = [pa.array([], field.type) for field in struct]
            if len(rows) < piece.stop - piece.start:
                places = np.full(piece.stop - piece.start, -1)
                places[rows - piece.start] = np.arange(len(rows))
                outputs = [output.take(pa.array(places, mask=places < 0)) for output in outputs]
            arrays = [output.cast(field.type) for output, field in zip(outputs, struct, strict=True)]
            yield pa.StructArray.from_arrays(arrays, fields=list(struct))

    def _ordered(self, bags: Bags) -> Bags:
        if self.columns is None:
            return bags
        x = bags.instances[:, self.columns]
        return Bags(x.sorted_indices() if bags.is_sparse else np.ascontiguousarray(x), bags.offsets)


def apply_to_rows(
    spark: SparkSession, function: RowFunction, inputs: Sequence[tuple[Column, DataType]]
) -> Column:
    """A struct column of the function's fields. `inputs` are its arguments, each with its type."""
    kinds, tallies = [to_arrow_type(kind) for _, kind in inputs], TALLIES.get()

    def outputs(batches: Iterable[Sequence[pa.Array]]) -> Iterator[pa.StructArray]:
        tally = Tally()
        for ids, *columns in _joined(batches):
            waiting = ids
            for struct in function(ids, *columns):
                if tallies is not None:
                    tally, waiting = tally + Tally.of(waiting[: len(struct)], struct), waiting[len(struct) :]
                yield struct
        if tallies is not None and (task := TaskContext.get()):
            tallies.add({task.partitionId(): tally})

    def on_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return outputs(batches)

    def on_pandas(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        for struct in outputs(list(map(_from_pandas, batch, kinds)) for batch in batches):
            yield pa.RecordBatch.from_struct_array(struct).to_pandas()

    functions: Any = F
    has_arrow = hasattr(F, "arrow_udf") and tuple(map(int, spark.version.split(".")[:2])) >= (4, 1)
    udf = (
        functions.arrow_udf(on_arrow, function.fields)
        if has_arrow
        else functions.pandas_udf(on_pandas, function.fields)
    )
    # Otherwise Spark may run the UDF once more for each filter on its result.
    return udf.asNondeterministic()(*(column for column, _ in inputs))


def _joined(batches: Iterable[Sequence[pa.Array]]) -> Iterator[Sequence[pa.Array]]:
    """Spark may send batches as small as those in which it reads Parquet, and each has a fixed cost."""
    waiting: list[Sequence[pa.Array]] = []
    rows = size = 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch[0]), size + sum(column.nbytes for column in batch)
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield _concatenated(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield _concatenated(waiting)


def _concatenated(batches: Sequence[Sequence[pa.Array]]) -> Sequence[pa.Array]:
    return batches[0] if len(batches) == 1 else list(map(pa.concat_arrays, zip(*batches, strict=True)))


def _from_pandas(rows: Any, kind: Any) -> Any:
    if not isinstance(rows, pd.DataFrame):
        return pa.array(rows, kind)
    # A struct, of a vector or of an event table's columns. Its first field is null only if it is.
    fields = [pa.array(rows[field.name], field.type) for field in kind]
    return pa.StructArray.from_arrays(fields, list(rows.columns), mask=fields[0].is_null())
