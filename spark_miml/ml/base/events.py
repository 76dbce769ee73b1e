"""Selects the columns of an event table in the form that `EventColumn` reads.

Whatever is a number in a raw bag becomes one here, in SQL, so that times are on the model's clock.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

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
from spark_miml.io.event_columns import ARRAYS, CUTOFF, OF_THE_BAG
from spark_miml.io.schema.assembly import NO_CUTOFF, Assembly, no_time
from spark_miml.io.schema.typed_columns import refuse_split_times
from spark_miml.io.spark.frames import session_zone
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
    if is_time(found):
        return TIME
    if as_vector(kind):
        return EMBEDDING
    raise unusable_type(found)


def unusable_type(found: T.StructField) -> InputError:
    kind, name = found.dataType, found.name
    advice = (
        f"Select a column for each key, as {name}['key']" if isinstance(kind, T.MapType) else "Convert it"
    )
    return InputError(
        f"Column {name!r} is of type {kind.simpleString()}, and must be {TYPES}. {advice}, or leave it out."
    )


@dataclass(frozen=True)
class _Feature:
    found: T.StructField
    values: Column  # an array with an entry for each instance, or else the bag's one value
    of_the_bag: bool = False

    def raw(self, kind: str, zone: str | None) -> tuple[Column, T.DataType]:
        """As a column of this kind, with its type then."""
        given = self.found.dataType
        wanted = {CATEGORY: T.StringType(), EMBEDDING: T.ArrayType(T.DoubleType())}.get(kind, T.DoubleType())
        convert = None
        if vector := as_vector(given):
            convert, wanted = vector
        elif isinstance(given, T.FloatType):
            wanted = given
        elif isinstance(given, T.DayTimeIntervalType):
            convert = _seconds
        elif is_time(self.found):
            convert = partial(clock_seconds, given, zone)
        values = self.values
        if convert:
            values = convert(values) if self.of_the_bag else F.transform(values, lambda value: convert(value))
        wanted = wanted if self.of_the_bag else T.ArrayType(wanted)
        return values if vector else values.cast(wanted), wanted


def _seconds(interval: Column) -> Column:
    return interval.cast("interval day to second").cast("decimal(20,6)")


def is_time(found: T.StructField) -> bool:
    return isinstance(found.dataType, T.DateType | T.TimestampType | T.TimestampNTZType)


def clock_seconds(kind: T.DataType, zone: str | None, time: Column) -> Column:
    """The seconds since 1970 on a clock in `zone`, or else in UTC. A time without a zone is on that clock."""
    if isinstance(kind, T.TimestampType):
        return (F.from_utc_timestamp(time, zone) if zone else time).cast("double")
    return _seconds(time.cast("timestamp_ntz") - F.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'")).cast("double")


def in_session_zone(
    assembly: Assembly, df: DataFrame, fields: Sequence[T.StructField], given: str | None
) -> Assembly:
    has_zone = any(isinstance(found.dataType, T.TimestampType) for found in fields)
    return assembly.in_zone(given, None, session_zone(df.sparkSession), has_zone)


def cutoff_field(df: DataFrame, name: str, is_required: bool, has_times: bool) -> T.StructField | None:
    """Where the events have no times, a column that is only named as cut-offs are may hold anything else."""
    found = (field(df, name, "date or timestamp") if is_required else find(df, name)) if name else None
    if found and not is_time(found) and (is_required or has_times):
        raise no_time(found.name, found.dataType.simpleString())
    return found if found and is_time(found) else None


def _assembly(df: DataFrame, bag_col: str) -> Assembly:
    found = assembly_of(field(df, bag_col, "array<struct>"))
    return found or in_session_zone(Assembly(), df, instance_fields(df, bag_col), None)


def bag_cutoffs(df: DataFrame, bag_col: str, name: str, is_set: bool) -> T.StructField | None:
    """The column `name`; unless the user set that, the one with which the bags were gathered."""
    gathered = _assembly(df, bag_col).cutoff
    if gathered and not is_set and not find(df, name):
        name = gathered
    has_times = any(map(is_time, instance_fields(df, bag_col)))
    return cutoff_field(df, name, is_set or bool(gathered), has_times)


def training_events(
    df: DataFrame, bag_col: str, bag_features: Sequence[str], cutoffs: T.StructField | None
) -> Input:
    """An embedding's width is 0, until `with_widths` has looked at the rows."""
    own = [field(df, name, TYPES) for name in bag_features]
    if fields := instance_fields(df, bag_col):
        names, kinds = [found.name for found in fields], [kind_of(found) or NUMBER for found in fields]
    else:
        names = bag_input(df, bag_col).feature_names or []
        names, kinds = names or [bag_col], [NUMBER] * len(names) or [EMBEDDING]
    names, kinds = [*names, *(found.name for found in own)], kinds + [kind_of(f) or NUMBER for f in own]
    schema = Schema(names, kinds, [int(kind != EMBEDDING) for kind in kinds], len(own))
    assembly = _assembly(df, bag_col)
    assembly = replace(assembly, cutoff=(assembly.cutoff or cutoffs.name) if cutoffs else None)
    if not fields and not assembly.has_columns_of_numbers:
        assembly = replace(assembly, order=None)
    schema = assembly.arranging(schema, cutoffs is not None)
    source = _events(df, bag_col, schema, names[schema.instance_columns :], assembly.time_zone, cutoffs)
    return replace(source, assembly=assembly)


def scoring_events(
    df: DataFrame,
    bag_col: str,
    encoder: Encoder,
    model: Assembly | None,
    cutoff_col: str,
    tells_positions: bool,
) -> Input:
    """A column that had one value a bag in training may lie in the instances, or in the bag's row."""
    schema, given, cutoffs = encoder.schema, _assembly(df, bag_col), None
    if schema.event_time:
        name = next((name for name in (cutoff_col, given.cutoff) if name and find(df, name)), None)
        if name is None:
            raise InputError(
                f"{NO_CUTOFF} Give cutoff (--cutoff), or each bag's own in the column {cutoff_col!r}."
            )
        cutoffs = cutoff_field(df, name, True, True)
    refuse_split_times(model, [found.name for found in instance_fields(df, bag_col)])
    order = None
    if model and model.order and schema.ordered and not schema.sorted_by and given.order is None:
        names = [found.name for found in instance_fields(df, bag_col)] or bag_input(df, bag_col).feature_names
        order = model.order if model.order in (names or ()) else None
        # Sorting here would shift the positions by which explanations name the instances.
        if tells_positions if order else given.ids:
            raise model.unordered()
    zone = model.zone_for(given) if model else None
    return _events(df, bag_col, schema, encoder.bag_columns, zone, cutoffs, order)


def _events(
    df: DataFrame,
    bag_col: str,
    schema: Schema,
    in_the_row: Sequence[str],
    zone: str | None,
    cutoffs: T.StructField | None,
    order: str | None = None,
) -> Input:
    """With an `order`, the instances are first sorted by that field."""
    bag, fields = column(field(df, bag_col, "array<struct>").name), instance_fields(df, bag_col)
    arrays = None if fields else bag_input(df, bag_col)
    size = F.when(F.exists(bag, lambda instance: instance.isNull()), -1).when(bag.isNotNull(), F.size(bag))
    parts: dict[str, tuple[Column, T.DataType]] = {"size": (size, T.IntegerType())}
    if order:
        bag = _sorted(bag, [order, *schema.names], fields, arrays)
    features, done = {found.name: _Feature(found, bag[found.name]) for found in fields}, 0
    if arrays:
        leading = slice(schema.instance_columns)
        is_numeric = Schema(schema.names[leading], schema.kinds[leading], schema.widths[leading]).is_numeric
        if is_numeric and not order and arrays.feature_names in (None, schema.names[leading]):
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
        parts[f"{OF_THE_BAG * feature.of_the_bag}_{at}"] = feature.raw(kind, zone)
    if cutoffs:
        parts[CUTOFF] = clock_seconds(cutoffs.dataType, zone, column(cutoffs.name)), T.DoubleType()
    return Input(
        F.struct(*(values.alias(name) for name, (values, _) in parts.items())),
        T.StructType([T.StructField(name, kind) for name, (_, kind) in parts.items()]),
        True,
        None,
        first_index=arrays.first_index if arrays else None,
        schema=schema,
    )


def _sorted(
    bag: Column, keys: Sequence[str], fields: Sequence[T.StructField], arrays: Input | None
) -> Column:
    names = [found.name for found in fields] or list((arrays.feature_names if arrays else None) or ())
    places = [name if fields else names.index(name) for name in keys if name in names]

    def keyed(row: Column) -> Column:
        return F.struct(*(row[place].alias(f"key{at}") for at, place in enumerate(places)), row.alias("row"))

    return F.sort_array(F.transform(bag, keyed))["row"]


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
