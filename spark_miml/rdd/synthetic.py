"""Generates bags on the workers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from spark_miml.core.data.bags import offsets_of
from spark_miml.core.data.synthetic import CHUNK, BagGenerator
from spark_miml.io.arrow import lists, matrix_rows

_SCHEMA = "id long, bag array<array<double>>, labels array<string>, unknownLabels array<string>"


def generate_bags(
    spark: SparkSession, count: int, generator: BagGenerator, partitions: int | None = None
) -> DataFrame:
    """The bags of `generator.take(count)`, whatever the number of partitions."""

    def generate(batches: Iterator[Any]) -> Iterator[Any]:
        names = pa.array(generator.label_names)
        for number in (each for batch in batches for each in batch["id"].to_pylist()):
            bags, y = generator.chunk(number, min(CHUNK, count - number * CHUNK))
            columns = [
                pa.array(number * CHUNK + np.arange(len(bags))),
                lists(matrix_rows(bags.instances), bags.offsets),
            ]
            columns += [
                lists(names.take(np.nonzero(m)[1]), offsets_of(m.sum(axis=1))) for m in (y > 0, y == 0)
            ]
            yield pa.RecordBatch.from_arrays(columns, ["id", "bag", "labels", "unknownLabels"])

    return spark.range(0, -(-count // CHUNK), numPartitions=partitions).mapInArrow(generate, _SCHEMA)
