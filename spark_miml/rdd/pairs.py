"""All distances between the bags of DataFrames, as a shuffle of tiles."""

import functools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from spark_miml.core.data.bags import Bags, wrong_width
from spark_miml.core.data.blocks import BLOCK_BYTES, row_slices
from spark_miml.core.data.hashing import content_keys
from spark_miml.core.distances.hausdorff import Hausdorff
from spark_miml.errors import InputError
from spark_miml.io.arrow import BagColumn
from spark_miml.rdd.ingest import training_data

_BAGS_PER_TILE = 1000


def pair_distances(sides: Sequence[DataFrame], distance: str, schema: StructType) -> DataFrame:
    """`sides` is one DataFrame of `id` and `x`, for its upper triangle, or two."""
    counts, widths = [], []
    for side in sides:
        if side.isEmpty():
            return side.sparkSession.createDataFrame([], schema)
        with training_data(
            side.withColumn("id", F.col("id").cast("string")), bags=True, skip_invalid=False
        ) as data:
            counts.append(
                1 + int(max(data.source.receipt.rows / _BAGS_PER_TILE, data.source.nbytes / BLOCK_BYTES))
            )
            widths.append(data.width)
    if widths[0] != widths[-1]:
        raise InputError(f"Every bag of the second DataFrame {wrong_width(widths[1], widths[0])}.")
    symmetric = len(sides) == 1

    def deal(side: int, row: Any) -> Iterator[tuple[tuple[int, int], tuple[int, bytes]]]:
        """Send a piece of a tile to every pair of tiles that it is part of."""
        tile, piece = row[0], bytes(row[1])
        if side == 0:
            yield from (((tile, j), (0, piece)) for j in range(tile if symmetric else 0, counts[-1]))
        if side == 1 or symmetric:
            yield from (((i, tile), (1, piece)) for i in range(tile if symmetric else counts[0]))

    def compute(pair: tuple[tuple[int, int], Iterable[tuple[int, bytes]]]) -> Iterator[tuple[bytes]]:
        (i, j), pieces = pair
        left, right = ([pickle.loads(piece) for side, piece in pieces if side == wanted] for wanted in (0, 1))
        diagonal = symmetric and i == j
        if left and (right or diagonal):
            for batch in _distances(left, left if diagonal else right, distance, diagonal):
                yield (pickle.dumps(batch),)

    dealt = [
        side.mapInArrow(_splitter(count), "tile int, piece binary").rdd.flatMap(
            functools.partial(deal, number)
        )
        for number, (side, count) in enumerate(zip(sides, counts, strict=True))
    ]
    spark = sides[0].sparkSession
    tasks = min(
        counts[0] * counts[-1], max(4 * spark.sparkContext.defaultParallelism, counts[0] * counts[-1] // 16)
    )
    batches = spark.createDataFrame(
        spark.sparkContext.union(dealt).groupByKey(tasks).flatMap(compute), "batch binary"
    )
    # Results cross the JVM as whole batches, not row by row.
    return batches.mapInArrow(
        lambda it: (pickle.loads(each.as_py()) for batch in it for each in batch[0]), schema
    )


def _splitter(count: int) -> Any:
    def split(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in filter(len, batches):
            bags = BagColumn(batch["x"]).take(np.arange(batch.num_rows))
            tiles = (content_keys(bags) % np.uint64(count)).astype(np.int32)
            for tile in np.unique(tiles):
                rows = np.flatnonzero(tiles == tile)
                piece = pickle.dumps((batch["id"].take(rows), bags[rows]))
                yield pa.RecordBatch.from_arrays(
                    [pa.array([tile]), pa.array([piece], pa.binary())], ["tile", "piece"]
                )

    return split


def _distances(left: list[Any], right: list[Any], distance: str, diagonal: bool) -> Iterator[Any]:
    left_ids, right_ids = (pa.concat_arrays([ids for ids, _ in side]) for side in (left, right))
    a, b = (Bags.concat([bags for _, bags in side]) for side in (left, right))
    kernel = Hausdorff(b, distance)
    for rows in row_slices(len(a), 16 * len(b)):
        values = kernel(a[rows])
        i, j = np.triu_indices(len(values), rows.start + 1 if diagonal else -len(values), len(b))
        columns = [left_ids.take(i + rows.start), right_ids.take(j), pa.array(values[i, j])]
        yield pa.RecordBatch.from_arrays(columns, ["left", "right", "distance"])
