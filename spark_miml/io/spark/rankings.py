"""Scores as a long table of plain columns: a row for each bag and label, with the bag's rank."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_miml.io.schema.bag_table import ID
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.outputs import POSITION
from spark_miml.io.spark.score_writer import PROBABILITY, RAW, label_values

LABEL, SCORE, RANK, MODEL = "label", "score", "rank", "model"
LONG_COLUMNS = (LABEL, PROBABILITY, SCORE, RANK, MODEL)
_AT, _VALUES = "_labelPosition", "_labelValues"


def long_table(
    df: DataFrame,
    labels: Column,
    count: int,
    model_id: str,
    kept: Sequence[str],
    further: Sequence[str],
    within: Sequence[str],
    top: int | None,
) -> DataFrame:
    """`id`, `kept`, `label`, `probability` (else `score`), `rank`, `model`, `further` and a new POSITION.

    `labels` is an array of the `count` labels. Ranks count from 1 for each label, among the bags that agree
    in the columns `within`. With `top`, Spark keeps that many rows of each ranking in every task, and
    shuffles only those.
    """
    if ID not in df.columns:
        df = df.withColumn(ID, F.row_number().over(Window.orderBy(POSITION)))
    shown, value = (PROBABILITY, PROBABILITY) if PROBABILITY in df.columns else (RAW, SCORE)
    # Probabilities near 1 may round to the same number where the scores still differ.
    both = F.arrays_zip(label_values(shown, count).alias("shown"), label_values(RAW, count).alias("raw"))
    rows = df.select(POSITION, *map(column, [ID, *kept, *further]), F.posexplode(both).alias(_AT, _VALUES))
    rows = rows.withColumns(
        {LABEL: labels[F.col(_AT)], value: F.col(_VALUES)["shown"], MODEL: F.lit(model_id)}
    )
    groups = [*(column(name) for name in within if name.lower() not in (LABEL, MODEL)), F.col(_AT)]
    ranking = Window.partitionBy(*groups).orderBy(F.desc(value), F.desc(f"{_VALUES}.raw"), ID, POSITION)
    rows = rows.withColumn(RANK, F.row_number().over(ranking))
    if top is not None:
        rows = rows.where(F.col(RANK) <= top).where(F.col(value).isNotNull())
    return rows.select(
        *map(column, [ID, *kept, LABEL, value]),
        F.when(F.col(value).isNotNull(), F.col(RANK)).alias(RANK),
        *map(column, [MODEL, *further]),
        F.struct(*(own.alias(f"c{at}") for at, own in enumerate([*groups, F.col(RANK)]))).alias(POSITION),
    )
