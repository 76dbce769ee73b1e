"""What tells one bag from another: its id, and its cut-off if it has one."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, TimestampNTZType, TimestampType

from spark_miml.io.schema.bag_table import CUTOFF, ID


def has_cutoffs(df: DataFrame) -> bool:
    """A column of that name which holds no times is an ordinary one."""
    times = DateType | TimestampType | TimestampNTZType
    return CUTOFF in df.columns and isinstance(df.schema[CUTOFF].dataType, times)


def cutoff_columns(df: DataFrame) -> list[str]:
    return [CUTOFF] if has_cutoffs(df) else []


def key_columns(df: DataFrame) -> list[str]:
    return ([ID] if ID in df.columns else []) + cutoff_columns(df)


def time_text(time: Column) -> Column:
    """A midnight is shown as its date."""
    return F.regexp_replace(time.cast("string"), " 00:00:00$", "")
