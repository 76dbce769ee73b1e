"""Scores a command's input, for `score`, `explain` and `evaluate`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark import Accumulator, StorageLevel
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_miml.errors import EmptyInput
from spark_miml.io.schema.bag_table import BAG, ID
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.keys import key_columns
from spark_miml.io.spark.outputs import POSITION, with_position
from spark_miml.io.spark.reader import Source
from spark_miml.io.spark.score_writer import PREDICTION, REASONS
from spark_miml.ml.base.columns import find
from spark_miml.ml.base.explanations import ExplainingModel
from spark_miml.ml.base.supervised import SupervisedModel
from spark_miml.rdd.failures import naming
from spark_miml.rdd.progress import phase
from spark_miml.rdd.tally import ByPartition, Tally, tallying

log = logging.getLogger("spark_miml")

_REASONS, _ROUNDING = "_reasons", 1e-9
_PARTITION_STEP = 2**33  # between the first POSITION of one partition and that of the next


@dataclass(frozen=True)
class Scored:
    """`df` is lazy. It lacks the bad bags if they are to be skipped; otherwise their outputs are null."""

    df: DataFrame
    data: str  # the input's name
    skips: bool
    tallies: Accumulator[ByPartition]

    def counts(self, allow_empty: bool = False) -> Tally:
        """To be called once an action has computed `df`. Warns of bad bags."""
        tally = sum(self.tallies.value.values(), Tally())
        total = tally.good + tally.bad
        if not total and not allow_empty:
            raise EmptyInput(f"{self.data} has no bags.", self.data)
        if tally.bad:
            fate = "skipped" if self.skips else "left without scores"
            examples = f", such as {', '.join(map(repr, tally.bad_ids))}" if tally.bad_ids else ""
            log.warning(f"{tally.bad:,} of {total:,} bags are invalid and were {fate}{examples}.")
        return tally

    @contextmanager
    def held(self) -> Iterator[Tally]:
        """Scores the bags now, and keeps the result for work that reads it several times."""
        with holding(self.df, self.data):
            yield self.counts()


@contextmanager
def holding(scores: DataFrame, data: str) -> Iterator[None]:
    scores.persist(StorageLevel.MEMORY_AND_DISK)
    try:
        with naming(data), phase(scores.sparkSession, "Scoring"):
            scores.count()
        yield
    finally:
        scores.unpersist()


def score(
    model: SupervisedModel,
    source: Source,
    carried: Sequence[Column | str],
    data: str,
    reasons: int | None = None,
) -> Scored:
    """Each bag's POSITION, its key columns, `carried` and the model's outputs, with that many `reasons`."""
    df, skips = source.df, model.getHandleInvalid() == "skip"
    encoder = model._learned.form.encoder
    own = {found.name for name in (encoder.bag_columns if encoder else ()) if (found := find(df, name))}
    own -= {BAG, *key_columns(df), *df.select(*carried).columns}
    bags = with_position(df).select(POSITION, *key_columns(df), BAG, *map(column, own), *carried)
    scorer = model.copy().setParams(handleInvalid="keep") if skips else model
    with naming(data):
        bags = _on_every_core(bags, source)
        if reasons:
            assert isinstance(scorer, ExplainingModel)
            bags = scorer._with_reasons(bags, reasons, _REASONS)
        with tallying(df.sparkSession.sparkContext) as tallies:
            scored = scorer.transform(bags).drop(BAG, *own)
    if reasons:  # a feature that moved nothing is no reason
        moved = F.transform(
            _REASONS, lambda own: F.filter(own, lambda one: F.abs(one["contribution"]) > _ROUNDING)
        )
        scored = scored.withColumn(REASONS, moved).drop(_REASONS)
    return Scored(scored.where(F.col(PREDICTION).isNotNull()) if skips else scored, data, skips, tallies)


def _on_every_core(bags: DataFrame, source: Source) -> DataFrame:
    """Bags that are stored whole are shuffled only if they lie in fewer partitions than there are cores."""
    cores = bags.sparkSession.sparkContext.defaultParallelism
    if cores == 1 or (source.metadata.own_columns and _filled_partitions(source.df) >= cores):
        return bags
    return bags.repartition(cores, POSITION)


def _filled_partitions(df: DataFrame) -> int:
    """Spark splits a Parquet file by size, and a row group fills only one of the partitions that it spans.

    Looking for each partition's first row reads no bag.
    """
    if not df.inputFiles():
        return df.rdd.getNumPartitions()
    return len(with_position(df.select()).where(F.col(POSITION) % _PARTITION_STEP == 0).collect())


def with_ids(scored: DataFrame) -> DataFrame:
    """Bags that have no ids are numbered from 1. This reads `scored` twice, so it should be held."""
    if ID in scored.columns:
        return scored
    numbers = scored.select(POSITION, F.row_number().over(Window.orderBy(POSITION)).alias(ID))
    return scored.join(numbers, POSITION)
