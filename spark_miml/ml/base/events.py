"""Selects the columns of an event table in the form that `EventColumn` reads.

Whatever is a number in a raw bag becomes one here, in SQL, so that no time passes through a session's zone.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.schema import (
    BOOLEAN,
    CATEGORY,
    EMBEDDING,
    NUMBER,
    TIME,
    TYPES,
    Schema,
    require_kind,
)
from spark_miml.errors import InputError, suggestion
from spark_miml.io.event_columns import ARRAYS, OF_THE_BAG
from spark_miml.ml.base.columns import (
    Input,
    as_vector,
    assembly_of,
    bag_input,
    column,
    field,
    find,
    instance_fields,
)
from spark_miml.rdd.training.workers import collect

_ROWS_FOR_A_WIDTH = 1000


def kind_of(found: T.StructField) -> str | None:
    """How a column is taken; None if it can hold only nulls."""
    kind = found.dataType
    if isinstance(kind, T.NullType):
        return None
    if isinstance(kind, T.BooleanType):
        return BOOLEAN
    if isinstance(kind, T.NumericType | T.DayTimeIntervalType):
        return NUMBER
    if isinstance(kind, T.StringType | T.CharType | T.VarcharType):
        return CATEGORY
    if isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType):
        return TIME
    if as_vector(kind):
        return EMBEDDING
    raise InputError(
        f"Column {found.name!r} is of type {kind.simpleString()}, and must be {TYPES}. Convert it, or leave "
        "it out."
    )


@dataclass(frozen=True)
class _Feature:
    found: T.StructField
    values: Column  # an array with an entry for each instance, or else the bag's one value
    of_the_bag: bool = False

    def raw(self, kind: str) -> tuple[Column, T.DataType]:
        """As a column of this kind, with its type then."""
        given = self.found.dataType
        wanted = {CATEGORY: T.StringType(), EMBEDDING: T.ArrayType(T.DoubleType())}.get(kind, T.DoubleType())
        convert = None
        if vector := as_vector(given):
            convert, wanted = vector
        elif isinstance(given, T.FloatType):
            wanted = given
        elif isinstance(given, T.DateType | T.TimestampNTZType | T.DayTimeIntervalType):
            convert = _seconds if kind == NUMBER else _seconds_since_1970
        values = self.values
        if convert:
            values = convert(values) if self.of_the_bag else F.transform(values, lambda value: convert(value))
        wanted = wanted if self.of_the_bag else T.ArrayType(wanted)
        return values if vector else values.cast(wanted), wanted


def _seconds(interval: Column) -> Column:
    return interval.cast("interval day to second").cast("decimal(20,6)")


def _seconds_since_1970(time: Column) -> Column:
    return _seconds(time.cast("timestamp_ntz") - F.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'"))


def training_events(df: DataFrame, bag_col: str, bag_features: Sequence[str]) -> Input:
    """An embedding's width is 0, until `with_widths` has looked at the rows."""
    own = [field(df, name, TYPES) for name in bag_features]
    if fields := instance_fields(df, bag_col):
        names, kinds = [found.name for found in fields], [kind_of(found) or NUMBER for found in fields]
    else:
        names = bag_input(df, bag_col).feature_names or []
        names, kinds = names or [bag_col], [NUMBER] * len(names) or [EMBEDDING]
    names, kinds = [*names, *(found.name for found in own)], kinds + [kind_of(f) or NUMBER for f in own]
    schema = Schema(names, kinds, [int(kind != EMBEDDING) for kind in kinds], len(own))
    return _events(df, bag_col, schema, names[schema.instance_columns :])


def scoring_events(df: DataFrame, bag_col: str, encoder: Encoder) -> Input:
    """A column that had one value a bag in training may lie in the instances, or in the bag's row."""
    return _events(df, bag_col, encoder.schema, encoder.bag_columns)


def _events(df: DataFrame, bag_col: str, schema: Schema, in_the_row: Sequence[str]) -> Input:
    bag, fields = column(field(df, bag_col, "array<struct>").name), instance_fields(df, bag_col)
    arrays = None if fields else bag_input(df, bag_col)
    size = F.when(F.exists(bag, lambda instance: instance.isNull()), -1).when(bag.isNotNull(), F.size(bag))
    parts: dict[str, tuple[Column, T.DataType]] = {"size": (size, T.IntegerType())}
    features, done = {found.name: _Feature(found, bag[found.name]) for found in fields}, 0
    if arrays:
        leading = slice(schema.instance_columns)
        is_numeric = Schema(schema.names[leading], schema.kinds[leading], schema.widths[leading]).is_numeric
        if is_numeric and arrays.feature_names in (None, schema.names[leading]):
            parts[ARRAYS], done = (arrays.values, arrays.kind), schema.instance_columns
        else:
            features = _array_entries(bag, arrays)
    for at, (name, kind) in list(enumerate(zip(schema.names, schema.kinds, strict=True)))[done:]:
        feature = features.get(name)
        if not feature and name in in_the_row and (found := find(df, name)):
            feature = _Feature(found, column(found.name), of_the_bag=True)
        if not feature:
            others = {*features, *(df.columns if name in in_the_row else ())} - {bag_col, *schema.names}
            raise InputError(f"The bags lack the model's feature {name!r}.{suggestion(name, others)}")
        require_kind(name, kind, kind_of(feature.found), feature.found.dataType.simpleString())
        parts[f"{OF_THE_BAG * feature.of_the_bag}_{at}"] = feature.raw(kind)
    return Input(
        F.struct(*(values.alias(name) for name, (values, _) in parts.items())),
        T.StructType([T.StructField(name, kind) for name, (_, kind) in parts.items()]),
        True,
        None,
        first_index=arrays.first_index if arrays else None,
        schema=schema,
        assembly=assembly_of(field(df, bag_col, "array<struct>")),
    )


def _array_entries(bag: Column, arrays: Input) -> dict[str, _Feature]:
    assert isinstance(arrays.kind, T.ArrayType)
    are_vectors = isinstance(arrays.kind.elementType, T.StructType)

    def entry(at: int) -> Column:
        return F.transform(bag, lambda row: F.get(vector_to_array(row) if are_vectors else row, at))

    named = enumerate(arrays.feature_names or ())
    return {name: _Feature(T.StructField(name, T.DoubleType()), entry(at)) for at, name in named}


def with_widths(df: DataFrame, source: Input) -> Input:
    """A small job for each embedding finds the width that most of its first values have."""
    assert source.schema
    assert isinstance(source.kind, T.StructType)
    widths = list(source.schema.widths)
    for at in (at for at, width in enumerate(widths) if not width):
        name = next((name for name in source.kind.names if name.endswith(f"_{at}")), ARRAYS)
        values = source.values[name]
        rows = df.select((values if name.startswith(OF_THE_BAG) else F.explode(values)).alias("x")).dropna()
        size = F.size("x")
        if isinstance(rows.schema["x"].dataType, T.StructType):
            size = F.coalesce(F.col("x")["size"], F.size(F.col("x")["values"]))
        sizes = Counter(row[0] for row in collect(rows.select(size).limit(_ROWS_FOR_A_WIDTH)) if row[0])
        widths[at] = max(sorted(sizes), key=sizes.__getitem__, default=1)
    return replace(source, schema=replace(source.schema, widths=widths))
