"""Scores as a long table of plain columns: a row for each bag and label, with the bag's rank."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_miml.io.schema.bag_table import ID
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.outputs import POSITION
from spark_miml.io.spark.score_writer import (
    NOVELTY,
    PREDICTION,
    PROBABILITY,
    RAW,
    REASONS,
    UNUSUAL_FEATURE,
    Scores,
    label_values,
    reason_columns,
)

LABEL, SCORE, RANK, MODEL = "label", "score", "rank", "model"
LONG_COLUMNS = (LABEL, PROBABILITY, SCORE, RANK, MODEL)
_AT, _VALUES = "_labelPosition", "_labelValues"


def long_table(
    scores: Scores, labels: Column, model_id: str, within: Sequence[str], top: int | None
) -> DataFrame:
    """`id`, the kept columns, `label`, `probability` (`score` or `prediction`), `rank`, `model`, POSITION.

    Novelty and reasons follow `model`, if there are any. `labels` is an array of the labels. Ranks count from
    1 for each label, among the bags that agree in the columns `within`. With `top`, Spark keeps that many
    rows of each ranking in every task, and shuffles only those.
    """
    df, kept, count = scores.df, scores.kept, len(scores.labels)
    further = [name for name in (NOVELTY, UNUSUAL_FEATURE) if name in df.columns]
    if ID not in df.columns:
        df = df.withColumn(ID, F.row_number().over(Window.orderBy(POSITION)))
    raw = RAW if RAW in df.columns else PREDICTION  # a regressor has no scores
    shown = PROBABILITY if PROBABILITY in df.columns else raw
    value = SCORE if shown == RAW else shown
    # Probabilities near 1 may round to the same number where the scores still differ.
    by_label = [label_values(df, shown, count).alias("shown"), label_values(df, raw, count).alias("raw")]
    if scores.reasons:  # a null array would make the whole zip null, and drop a bad bag's rows
        by_label.append(F.coalesce(REASONS, F.array()).alias(REASONS))
    exploded = F.posexplode(F.arrays_zip(*by_label)).alias(_AT, _VALUES)
    rows = df.select(POSITION, *map(column, [ID, *kept, *further]), exploded)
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
        *(own.alias(name) for name, own in reason_columns(F.col(_VALUES)[REASONS], scores.reasons).items()),
        F.struct(*(own.alias(f"c{at}") for at, own in enumerate([*groups, F.col(RANK)]))).alias(POSITION),
    )
