"""One pass over a DataFrame of bags: which are bad, and the range of each feature."""

from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import BAG, FEATURE_NAMES, ID, faults, flat
from spark_miml.io.schema.options import shown
from spark_miml.io.spark.frames import Batches, bag_arrays, per_partition

_FIRST_BAGS = 100


@dataclass
class Inspection:
    """Sizes and ranges cover the good bags."""

    width: int
    sizes: Counter[int] = field(default_factory=Counter)  # how many bags have each size
    lowest: Any = np.inf
    highest: Any = -np.inf
    bad: int = 0
    first_fault: str | None = None

    @property
    def count(self) -> int:
        return self.sizes.total() + self.bad

    @property
    def instances(self) -> int:
        return sum(size * count for size, count in self.sizes.items())

    def merge(self, later: "Inspection") -> "Inspection":
        lowest, highest = np.minimum(self.lowest, later.lowest), np.maximum(self.highest, later.highest)
        fault = self.first_fault or later.first_fault
        return Inspection(self.width, self.sizes + later.sizes, lowest, highest, self.bad + later.bad, fault)

    def refuse_faults(self, path: str | None = None) -> None:
        if self.first_fault:
            raise InputError(f"{path}: bag {self.first_fault}." if path else f"Bag {self.first_fault}.")


def inspect(df: DataFrame) -> Inspection:
    """The expected width is that of the feature names, or else that of most of the first bags."""
    ids = F.col(ID).cast("string") if ID in df.columns else F.lit(None).cast("string")
    bags = df.select(ids.alias(ID), bag_arrays(df).alias(BAG))
    width = len(df.schema[BAG].metadata.get(FEATURE_NAMES, []))
    if not width:
        firsts = bags.select(F.size(F.get(BAG, 0)).alias("width")).where("width > 0").take(_FIRST_BAGS)
        width = Counter(row[0] for row in firsts).most_common(1)[0][0] if firsts else 0

    def look(batches: Batches) -> Inspection:
        return reduce(Inspection.merge, (_inspect(batch, width) for batch in batches), Inspection(width))

    return reduce(Inspection.merge, per_partition(bags, look), Inspection(width))


def _inspect(batch: pa.RecordBatch, width: int) -> Inspection:
    ids, bags = batch.columns
    found = dict(faults(bags, width))
    result = Inspection(width, bad=len(found))
    for at in list(found)[:1]:
        result.first_fault = f"{shown(ids[at].as_py()) if ids[at].is_valid else 'without an id'} {found[at]}"
    sizes, _, values = flat(bags.take(np.setdiff1d(np.arange(len(bags)), list(found))))
    if len(sizes):
        instances = values.reshape(-1, width)
        result.sizes, result.lowest, result.highest = (
            Counter(sizes.tolist()),
            instances.min(0),
            instances.max(0),
        )
    return result
