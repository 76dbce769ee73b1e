"""All distances between the bags of DataFrames, as a shuffle of tiles."""

import itertools
import pickle
from collections.abc import Iterator, Sequence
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
_SENT = ["i", "j", "side", "piece"]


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
                1 + int(max(data.source.checksum.rows / _BAGS_PER_TILE, data.source.nbytes / BLOCK_BYTES))
            )
            widths.append(data.width)
            cores = data.workers.parallelism
    if widths[0] != widths[-1]:
        raise InputError(f"Every bag of the second DataFrame {wrong_width(widths[1], widths[0])}.")
    symmetric = len(sides) == 1

    def pairs_of(side: int, tile: int) -> Iterator[tuple[int, int, int]]:
        """The pairs of tiles that a tile is part of, and whether it is their left (0) or right (1) one."""
        if side == 0:
            yield from ((tile, j, 0) for j in range(tile if symmetric else 0, counts[-1]))
        if side == 1 or symmetric:
            yield from ((i, tile, 1) for i in range(tile if symmetric else counts[0]))

    def sent(side: int) -> DataFrame:
        def send(batches: Iterator[Any]) -> Iterator[Any]:
            for tile, piece in _pieces(batches, counts[side]):
                for place in pairs_of(side, tile):
                    yield pa.record_batch([pa.array([value]) for value in (*place, piece)], names=_SENT)

        return sides[side].mapInArrow(send, "i long, j long, side long, piece binary")

    def compute(batches: Iterator[Any]) -> Iterator[Any]:
        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        for (i, j), group in itertools.groupby(rows, lambda row: row[:2]):
            tiles: tuple[list[Any], list[Any]] = [], []
            for *_, side, piece in group:
                tiles[side].append(pickle.loads(piece))
            diagonal = symmetric and i == j
            if tiles[0] and (tiles[1] or diagonal):
                yield from _distances(tiles[0], tiles[0 if diagonal else 1], distance, diagonal)

    pieces, pairs = sent(0) if symmetric else sent(0).union(sent(1)), counts[0] * counts[-1]
    tasks = min(pairs, max(4 * cores, pairs // 16))
    return pieces.repartition(tasks, "i", "j").sortWithinPartitions("i", "j").mapInArrow(compute, schema)


def _pieces(batches: Iterator[Any], count: int) -> Iterator[tuple[int, bytes]]:
    """Each batch's share of each of `count` tiles, as pickled ids and bags. A bag's hash gives its tile."""
    for batch in filter(len, batches):
        bags = BagColumn(batch["x"]).take(np.arange(batch.num_rows))
        tiles = content_keys(bags) % np.uint64(count)
        for tile in np.unique(tiles):
            rows = np.flatnonzero(tiles == tile)
            yield int(tile), pickle.dumps((batch["id"].take(rows), bags[rows]))


def _distances(left: list[Any], right: list[Any], distance: str, diagonal: bool) -> Iterator[Any]:
    left_ids, right_ids = (pa.concat_arrays([ids for ids, _ in side]) for side in (left, right))
    a, b = (Bags.concat([bags for _, bags in side]) for side in (left, right))
    kernel = Hausdorff(b, distance)
    for rows in row_slices(len(a), 16 * len(b)):
        values = kernel(a[rows])
        i, j = np.triu_indices(len(values), rows.start + 1 if diagonal else -len(values), len(b))
        columns = [left_ids.take(i + rows.start), right_ids.take(j), pa.array(values[i, j])]
        yield pa.RecordBatch.from_arrays(columns, ["left", "right", "distance"])
