"""All distances between the bags of DataFrames, as a shuffle of tiles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from spark_miml.core.data.bags import wrong_width
from spark_miml.core.data.blocks import BLOCK_BYTES, row_slices
from spark_miml.core.distances import Hausdorff
from spark_miml.errors import InputError
from spark_miml.rdd.tiles import FrameSize, Piece, over_tile_pairs

_BAGS_PER_TILE = 1000


def pair_distances(sides: Sequence[DataFrame], distance: str, schema: StructType) -> DataFrame:
    """`sides` is one DataFrame of `id` and `x`, for its upper triangle, or two."""
    sizes = [FrameSize.of(side) for side in sides]
    if not all(size.rows for size in sizes):
        return sides[0].sparkSession.createDataFrame([], schema)
    if sizes[0].width != sizes[-1].width:
        raise InputError(f"Every bag of the second DataFrame {wrong_width(sizes[1].width, sizes[0].width)}.")

    def distances(left: Piece, right: Piece) -> Iterator[Any]:
        (left_ids, a), (right_ids, b) = left, right
        hausdorff = Hausdorff(b, distance)
        for rows in row_slices(len(a), 16 * len(b)):
            values = hausdorff(a[rows])
            i, j = np.triu_indices(len(values), rows.start + 1 if left is right else -len(values), len(b))
            columns = [left_ids.take(i + rows.start), right_ids.take(j), pa.array(values[i, j])]
            yield pa.RecordBatch.from_arrays(columns, ["left", "right", "distance"])

    counts = [1 + max(size.rows // _BAGS_PER_TILE, size.nbytes // BLOCK_BYTES) for size in sizes]
    return over_tile_pairs(sides, counts, sizes[0].width, distances, schema)
