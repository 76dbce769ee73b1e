"""Finds the rows that hold given bags."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from spark_miml.core.data.hashing import content_keys
from spark_miml.io.arrow import BagColumn, faults_at_width, usable_rows


def ids_by_key(df: DataFrame, width: int, keys: np.ndarray) -> list[Any]:
    """For each content key, the lowest `id` of the rows whose bag `x` has it. One pass."""

    def matches(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            column = BagColumn(batch["x"])
            rows = usable_rows(batch.num_rows, faults_at_width(column, width))
            if len(rows):
                found = content_keys(column.take(rows))
                wanted = np.isin(found, keys)
                yield pa.record_batch(
                    [batch["id"].take(rows[wanted]), pa.array(found[wanted].view(np.int64))], ["id", "key"]
                )

    found = df.mapInArrow(matches, StructType().add("id", df.schema["id"].dataType).add("key", "long"))
    lowest = {row[0]: row[1] for row in found.groupBy("key").agg(F.min("id")).collect()}
    return [lowest.get(key) for key in keys.view(np.int64).tolist()]
