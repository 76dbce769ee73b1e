"""Gathers rows of instances into bags."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any, Self

import pyarrow as pa
from pyspark.ml import Transformer
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import SparseVector, VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.data.bags import LARGEST_VALUE
from spark_miml.core.data.schema import CATEGORY, TIME, TYPES
from spark_miml.core.rules import Rule, one_of
from spark_miml.errors import InputError
from spark_miml.io.schema.assembly import ASSEMBLY, NO_TIME, TIME_TYPES, Assembly, time_among
from spark_miml.io.schema.bag_table import CUTOFF, INFO, SUBJECT
from spark_miml.io.schema.fields import type_word
from spark_miml.io.schema.times import checked_zone, cutoff_time, window_seconds
from spark_miml.io.spark.frames import arrow_schema
from spark_miml.io.storage.model_format import SavedStage
from spark_miml.ml.base.columns import FEATURE_NAMES, column, field, find, require_free, wrong_type
from spark_miml.ml.base.events import (
    clock_seconds,
    cutoff_field,
    in_session_zone,
    is_time,
    kind_of,
    unusable_type,
)
from spark_miml.ml.base.params import COLUMN, COLUMNS, OPTIONAL_COLUMN, BagParams, OutputTypeParams, Setting
from spark_miml.ml.base.persistence import Persistent

CARRIED = ("labelCol", "unknownLabelsCol", "weightCol", "subjectCol")
_DATE_IN_TEXT = r"^\s*(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})\b"

_TIME = Rule("a time", lambda value: cutoff_time(value, "cutoff").isoformat())
_LENGTH = Rule(
    "a length of time",
    lambda value: (
        value if window_seconds(value, "window") and isinstance(value, str) else f"{value.total_seconds():f}s"
    ),
)
_ZONE = Rule("a time zone", lambda value: checked_zone(value, "timeZone") and value)


class BagAssembler(BagParams, OutputTypeParams, Persistent, Transformer):
    """From one row for each instance to one row for each bag, in one shuffle.

    The output has the id, any cut-off, the bag, any `instanceInfo`, and the columns that are carried over, on
    which a bag's rows must agree. A row whose event columns are all null is no event, so that
    `cases.join(events, "id", "left")` gives an empty bag for an id that has none.

    Examples
    --------
    >>> rows = spark.createDataFrame([("a", 1.0, 2.0), ("a", 3.0, 4.0)], ["id", "x", "y"])
    >>> BagAssembler(inputCols=["x", "y"]).transform(rows).first()
    Row(id='a', bag=[[1.0, 2.0], [3.0, 4.0]])
    >>> orders = spark.createDataFrame([("a", "tea", 2.5), ("a", "jam", None)], ["id", "item", "price"])
    >>> BagAssembler().transform(orders).first().bag
    [Row(item='jam', price=None), Row(item='tea', price=2.5)]
    """

    idCol = Setting("the column that says which bag a row belongs to", "id", COLUMN)
    inputCols = Setting("the feature columns; unset, all columns that have no other use", None, COLUMNS)
    orderCol = Setting(
        "the column that orders a bag's instances; unset, their first date or timestamp, then their values",
        "",
        OPTIONAL_COLUMN,
    )
    outputType = Setting(
        "whether instances are structs, which may hold texts, times and nulls, or arrays, or vectors, which "
        "stay sparse; auto, structs if a column is not numeric, and vectors if they are very wide",
        "auto",
        one_of("auto", "array", "vector", "struct"),
    )
    labelCol = Setting(
        "a column of labels or targets to carry over; used if present", "labels", OPTIONAL_COLUMN
    )
    unknownLabelsCol = Setting(
        "a column of unknown labels to carry over; used if present", "unknownLabels", OPTIONAL_COLUMN
    )
    weightCol = Setting("a column of the bags' weights to carry over", "", OPTIONAL_COLUMN)
    subjectCol = Setting("a column of subjects to carry over; used if present", SUBJECT, OPTIONAL_COLUMN)
    keepCols = Setting("further columns of the bag to carry over, such as age", None, COLUMNS)
    infoCols = Setting(
        f"columns that describe an instance and are no features; they go to {INFO}", None, COLUMNS
    )

    cutoffCol = Setting(
        "the column of the time at which a bag is judged. There is a bag for each id and cut-off, with the "
        "events before it. Used if present",
        CUTOFF,
        OPTIONAL_COLUMN,
    )
    cutoff = Setting("one cut-off for all bags, such as 2025-06-01", None, _TIME)
    window = Setting("how long before a cut-off events count, such as 365d", None, _LENGTH)
    timeZone = Setting("the zone in which hours and weekdays are taken; unset, the session's", None, _ZONE)

    # A stage that was saved before model format 4 makes the bags that its pipeline was trained on: its order
    # column is sorted as it is stored and is no feature, and a row of nulls is an instance.
    _is_early = False

    @classmethod
    def _from_saved(cls, saved: SavedStage, path: str) -> Self:
        stage = super()._from_saved(saved, path)
        if "cutoffCol" not in saved.default_params:
            stage._is_early = True
            stage._setDefault(cutoffCol="")
        return stage

    def _to_saved(self) -> SavedStage:
        saved = super()._to_saved()
        if self._is_early:
            del saved.default_params["cutoffCol"]
        return saved

    def _transform(self, dataset: DataFrame) -> DataFrame:
        _refuse_cut_bags(dataset)
        key = field(dataset, self.getIdCol(), "string or number").name
        order = field(dataset, self.getOrderCol(), "number, time or string") if self.getOrderCol() else None
        info = [field(dataset, name, "any") for name in self.getInfoCols() or ()]
        dataset, cutoffs = self._with_cutoffs(dataset)
        keys = [key, *([cutoffs.name] if cutoffs else [])]
        carried = self._carried(dataset, keys)
        features = self._features(dataset, order, {*keys, *carried, *(found.name for found in info)})
        for found in (*filter(None, [order]), *info, *(dataset.schema[name] for name in carried)):
            if "map<" in found.dataType.simpleString():  # Spark can neither sort nor compare them
                raise unusable_type(found)
        require_free(dataset.select(*map(column, [*keys, *carried])), [self.getBagCol(), INFO * bool(info)])
        instance, faults = self._instance(features)
        assembly = self._assembly(arrow_schema(T.StructType(features)), order.name if order else None)
        assembly = in_session_zone(assembly, dataset, features, self.getTimeZone())
        time = next((found for found in features if found.name == assembly.time), None)

        is_event = F.lit(True)
        if cutoffs:
            assembly = replace(assembly, cutoff=cutoffs.name)
            is_event = _is_within(time, cutoffs, assembly)
        elif self._gives_structs(features) and not self._is_early:
            own = (*features, *filter(None, [order]), *info)
            is_event = reduce(or_, (column(found.name).isNotNull() for found in own))

        # collect_list skips nulls and keeps no order, so it gathers structs that are then sorted.
        row = [*self._sort_keys(order or time), instance.alias("instance")]
        row += [_as_struct(info).alias("info")] if info else []
        grouped = dataset.groupBy(*(column(name).alias(f"key{i}") for i, name in enumerate(keys))).agg(
            F.sort_array(F.collect_list(F.when(is_event, F.struct(*row)))).alias("rows"),
            *(
                F.collect_set(F.struct(values.alias("value"))).alias(f"carried{i}")
                for i, values in enumerate(carried.values())
            ),
        )

        for i, name in enumerate(carried):
            if _may_be_targets(dataset.schema[name]) and name not in (self.getKeepCols() or ()):
                grouped = grouped.withColumn(f"carried{i}", _as_sets_if_several(F.col(f"carried{i}")))

        bag = F.col("rows.instance")
        fault = F.when(F.col("key0").isNull(), "has rows with a null id")
        if cutoffs:
            fault = fault.when(F.col("key1").isNull(), "has no cut-off")
        if order and len(self._sort_keys(order)) > 1:
            unclear = F.exists("rows", lambda row: row["isText"] & row["place"].rlike(_DATE_IN_TEXT))
            fault = fault.when(
                unclear, f"has dates as text in {order.name!r}; convert them with to_timestamp"
            )
        for cause, holds in faults(bag).items():
            fault = fault.when(holds, cause)
        for i, name in enumerate(carried):
            fault = fault.when(F.size(f"carried{i}") > 1, f"has rows that disagree on {name!r}")
        if self.getHandleInvalid() == "skip":
            grouped = grouped.where(fault.isNull())
        text = F.coalesce(F.col("key0").cast("string"), F.lit("null"))
        error = F.raise_error(F.concat(F.lit("Bag '"), text, F.lit("' "), fault, F.lit(".")))

        def checked(is_valid: Column, value: Column) -> Column:
            return F.when(is_valid, value).otherwise(error if self.getHandleInvalid() == "error" else None)

        metadata: dict[str, Any] = {ASSEMBLY: assembly.to_json()}
        if all(isinstance(found.dataType, T.NumericType | T.BooleanType) for found in features):
            metadata[FEATURE_NAMES] = [found.name for found in features]
        return grouped.select(
            *(F.col(f"key{i}").alias(name) for i, name in enumerate(keys)),
            checked(fault.isNull(), bag).alias(self.getBagCol(), metadata=metadata),
            *([F.col("rows.info").alias(INFO)] if info else []),
            *(
                checked(F.size(f"carried{i}") == 1, F.col(f"carried{i}")[0]["value"]).alias(
                    name, metadata=dataset.schema[name].metadata
                )
                for i, name in enumerate(carried)
            ),
        )

    def _with_cutoffs(self, df: DataFrame) -> tuple[DataFrame, T.StructField | None]:
        name, given, is_set = self.getCutoffCol(), self.getCutoff(), self.isSet("cutoffCol")
        has_other_use = name.lower() in map(str.lower, [self.getOrderCol(), *(self.getInputCols() or ())])
        name = "" if has_other_use and not is_set else name
        found = cutoff_field(df, name, is_set and not given, any(map(is_time, df.schema)))
        if given is None:
            if self.getWindow() and not found:
                raise InputError(f"window needs cutoff, or cut-offs in the column {name!r}.")
            return df, found
        if find(df, name := name or CUTOFF):
            raise InputError(
                f"The rows have a column {name!r}, so cutoff does not apply. Drop it, or unset cutoff."
            )
        kind = "timestamp" if cutoff_time(given, "cutoff").tzinfo else "timestamp_ntz"
        df = df.withColumn(name, F.lit(given).cast(kind))
        return df, df.schema[name]

    def _features(self, df: DataFrame, order: T.StructField | None, used: set[str]) -> list[T.StructField]:
        """A time that orders the bag stays a feature."""
        may_be_structs = self.getOutputType() in ("auto", "struct")
        if order and not (is_time(order) and may_be_structs and not self._is_early):
            used = used | {order.name}
        names = self.getInputCols() or [name for name in df.columns if name not in used]
        if not names:
            raise InputError("BagAssembler has no feature columns: every column has another use.")
        return [field(df, name, TYPES) for name in names]

    def _sort_keys(self, order: T.StructField | None) -> list[Column]:
        """Texts that are numbers or ISO times are sorted as those, and come before the other texts."""
        if order is None:
            return []
        place = column(order.name).alias("place")
        if self._is_early or not isinstance(order.dataType, T.StringType):
            return [place]
        name = "`" + order.name.replace("`", "``") + "`"
        rank = F.expr(f"coalesce(try_cast({name} AS double), double(try_cast({name} AS timestamp)))")
        return [(rank.isNull() & column(order.name).isNotNull()).alias("isText"), rank.alias("rank"), place]

    def _assembly(self, features: Iterable[pa.Field], order: str | None) -> Assembly:
        types = {feature.name: _type_word(feature.type) for feature in features}
        return Assembly(
            ids=[self.getIdCol()],
            order=order,
            time=time_among((name for name, kind in types.items() if kind in TIME_TYPES), order),
            features=types,
            listed=bool(self.getInputCols()),
            info=self.getInfoCols() or [],
            bag_columns=self.getKeepCols() or [],
            window=window_seconds(self.getWindow(), "window") if self.getWindow() else None,
            labels=self.getLabelCol() or None,
            unknown_labels=self.getUnknownLabelsCol() or None,
            subject=self.getSubjectCol() or None,
        )

    def _carried(self, df: DataFrame, keys: list[str]) -> dict[str, Column]:
        """The bag's own columns. Lists of labels are compared as sets."""
        features = [name.lower() for name in self.getInputCols() or ()]
        carried = {}
        for param in CARRIED:
            name = self.getOrDefault(param)
            if name and (self.isSet(param) or (find(df, name) and name.lower() not in features)):
                found = field(df, name, "string or number, or an array of those")
                is_set = isinstance(found.dataType, T.ArrayType) and not _may_be_targets(found)
                carried[found.name] = _as_set(column(found.name)) if is_set else column(found.name)
        for found in (field(df, name, "any") for name in self.getKeepCols() or ()):
            carried.setdefault(found.name, column(found.name))
        return {name: values for name, values in carried.items() if name not in keys}

    def _gives_structs(self, features: list[T.StructField]) -> bool:
        is_numeric = not {kind_of(found) for found in features} & {CATEGORY, TIME, None}
        is_numeric &= not any(isinstance(found.dataType, T.DayTimeIntervalType) for found in features)
        return self.getOutputType() == "struct" or (self.getOutputType() == "auto" and not is_numeric)

    def _instance(
        self, features: list[T.StructField]
    ) -> tuple[Column, Callable[[Column], dict[str, Column]]]:
        """A row's instance, and for a bag of those, whether it has each fault."""
        if self._gives_structs(features):
            return _as_struct(features), lambda _: {}
        width = sum(found.metadata.get("ml_attr", {}).get("num_attrs", 1) for found in features)
        if self._gives_vectors(width):
            return _as_vector(features), partial(_faults, lambda x: F.unwrap_udt(x)["values"], _vector_size)
        return F.concat(*map(_as_numbers, features)), partial(_faults, lambda x: x, F.size)


def _is_within(time: T.StructField | None, cutoffs: T.StructField, assembly: Assembly) -> Column:
    """Whether a row's event lies before its cut-off, and within the window."""
    if time is None:
        raise InputError(NO_TIME)
    cutoff, then = (clock_seconds(f.dataType, assembly.time_zone, column(f.name)) for f in (cutoffs, time))
    return (then < cutoff) & (cutoff - then <= (assembly.window or float("inf")))


def _type_word(kind: pa.DataType) -> str:
    return "interval" if pa.types.is_duration(kind) else type_word(kind)


def _faults(
    values: Callable[[Column], Column], size: Callable[[Column], Column], bag: Column
) -> dict[str, Column]:
    return {
        'holds a NaN, an infinite or a missing value (outputType="struct" takes missing ones)': F.exists(
            bag, lambda instance: _is_unusable(values(instance))
        ),
        "is ragged: its instances differ in width": F.exists(bag, lambda x: size(x) != size(bag[0])),
    }


def _as_struct(fields: list[T.StructField]) -> Column:
    return F.struct(*(column(found.name).alias(found.name) for found in fields))


def _refuse_cut_bags(df: DataFrame) -> None:
    """A tuner splits rows by a column of random numbers, which it leaves in the DataFrame."""
    for name in df.columns:
        if tuner := re.fullmatch(r"(CrossValidator|TrainValidationSplit)_\w+_rand", name):
            raise InputError(
                f"{tuner[1]} has split rows of instances, which cuts each bag in two and spoils its figures. "
                "Assemble the bags first, with BagAssembler(...).transform(rows), and tune the rest on those."
            )


def _as_numbers(found: T.StructField) -> Column:
    kind, values = found.dataType, column(found.name)
    if isinstance(kind, T.NumericType | T.BooleanType):
        return F.array(values.cast("double"))
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType):
        return values.cast("array<double>")
    if isinstance(kind, VectorUDT):
        return F.when(values.isNotNull(), vector_to_array(values))
    raise wrong_type(found, "number, array<number> or vector")


def _as_vector(features: list[T.StructField]) -> Column:
    is_vector = [isinstance(found.dataType, VectorUDT) for found in features]
    if is_vector == [True]:
        return column(features[0].name)

    def joined(*parts: Any) -> SparseVector | None:
        size, entries = 0, []
        for part in parts:
            if part is None or (isinstance(part, list) and None in part):
                return None
            pairs = (
                zip(part.indices, part.values, strict=True)
                if isinstance(part, SparseVector)
                else enumerate(part)
            )
            entries += [(size + index, value) for index, value in pairs if value]
            size += len(part)
        return SparseVector(size, entries)

    parts = (
        column(found.name) if vector else _as_numbers(found)
        for found, vector in zip(features, is_vector, strict=True)
    )
    return F.udf(joined, VectorUDT(), useArrow=False)(*parts)


def _vector_size(vector: Column) -> Column:
    fields = F.unwrap_udt(vector)
    return F.coalesce(fields["size"], F.size(fields["values"]))


def _may_be_targets(found: T.StructField) -> bool:
    return isinstance(getattr(found.dataType, "elementType", None), T.NumericType)


def _as_set(values: Column) -> Column:
    return F.sort_array(F.array_distinct(values))


def _as_sets_if_several(carried: Column) -> Column:
    """Numbers that all rows list alike keep their places, as targets must. Numbered labels need not."""
    sets = F.transform(carried, lambda one: F.struct(_as_set(one["value"]).alias("value")))
    return F.when(F.size(carried) > 1, F.array_distinct(sets)).otherwise(carried)


def _is_unusable(instance: Column) -> Column:
    # In Spark SQL, NaN is larger than any number.
    return instance.isNull() | F.exists(
        instance, lambda value: value.isNull() | (F.abs(value) > LARGEST_VALUE)
    )
