"""Gathers rows of instances into bags."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.ml import Transformer
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import SparseVector, VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.data.bags import LARGEST_VALUE
from spark_miml.core.data.schema import CATEGORY, TIME, TYPES
from spark_miml.core.rules import one_of
from spark_miml.errors import InputError
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly, time_among
from spark_miml.io.schema.bag_table import INFO, SUBJECT
from spark_miml.io.schema.fields import type_word
from spark_miml.io.spark.frames import arrow_schema
from spark_miml.ml.base.columns import FEATURE_NAMES, column, field, find, require_free, wrong_type
from spark_miml.ml.base.events import kind_of
from spark_miml.ml.base.params import COLUMN, COLUMNS, OPTIONAL_COLUMN, BagParams, OutputTypeParams, Setting
from spark_miml.ml.base.persistence import Persistent

CARRIED = ("labelCol", "unknownLabelsCol", "weightCol", "subjectCol")


class BagAssembler(BagParams, OutputTypeParams, Persistent, Transformer):
    """From one row for each instance to one row for each bag, in one shuffle.

    The output has the id, the bag, any `instanceInfo`, and the columns that are carried over, on which a
    bag's rows must agree.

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
    labelCol = Setting("a column of labels to carry over; used if present", "labels", OPTIONAL_COLUMN)
    unknownLabelsCol = Setting(
        "a column of unknown labels to carry over; used if present", "unknownLabels", OPTIONAL_COLUMN
    )
    weightCol = Setting("a column of the bags' weights to carry over", "", OPTIONAL_COLUMN)
    subjectCol = Setting("a column of subjects to carry over; used if present", SUBJECT, OPTIONAL_COLUMN)
    keepCols = Setting("further columns of the bag to carry over, such as age", None, COLUMNS)
    infoCols = Setting(
        f"columns that describe an instance and are no features; they go to {INFO}", None, COLUMNS
    )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        _refuse_cut_bags(dataset)
        key = field(dataset, self.getIdCol(), "string or number").name
        order = [field(dataset, self.getOrderCol(), "number or string")] if self.getOrderCol() else []
        info = [field(dataset, name, "any") for name in self.getInfoCols() or ()]
        carried = self._carried(dataset, key)
        used = {key, *carried, *(found.name for found in (*order, *info))}
        names = self.getInputCols() or [name for name in dataset.columns if name not in used]
        if not names:
            raise InputError("BagAssembler has no feature columns: every column has another use.")
        features = [field(dataset, name, TYPES) for name in names]
        require_free(dataset.select(*map(column, [key, *carried])), [self.getBagCol(), INFO * bool(info)])
        instance, faults = self._instance(features)
        assembly = self._assembly(arrow_schema(T.StructType(features)), next((o.name for o in order), None))
        order = order or [found for found in features if found.name == assembly.time]

        # collect_list skips nulls and keeps no order, so it gathers structs that are then sorted.
        row = [*(column(found.name).alias("place") for found in order), instance.alias("instance")]
        row += [_as_struct(info).alias("info")] if info else []
        grouped = dataset.groupBy(column(key).alias("key")).agg(
            F.sort_array(F.collect_list(F.struct(*row))).alias("rows"),
            *(
                F.collect_set(F.struct(values.alias("value"))).alias(f"carried{i}")
                for i, values in enumerate(carried.values())
            ),
        )

        bag = F.col("rows.instance")
        fault = F.when(F.col("key").isNull(), "has rows with a null id")
        for cause, holds in faults(bag).items():
            fault = fault.when(holds, cause)
        for i, name in enumerate(carried):
            fault = fault.when(F.size(f"carried{i}") > 1, f"has rows that disagree on {name!r}")
        if self.getHandleInvalid() == "skip":
            grouped = grouped.where(fault.isNull())
        text = F.coalesce(F.col("key").cast("string"), F.lit("null"))
        error = F.raise_error(F.concat(F.lit("Bag '"), text, F.lit("' "), fault, F.lit(".")))
        checked = F.when(fault.isNull(), bag).otherwise(error if self.getHandleInvalid() == "error" else None)

        scalars = all(isinstance(found.dataType, T.NumericType | T.BooleanType) for found in features)
        metadata = {ASSEMBLY: assembly.to_json()} | (
            {FEATURE_NAMES: list(assembly.features)} if scalars else {}
        )
        return grouped.select(
            F.col("key").alias(key),
            checked.alias(self.getBagCol(), metadata=metadata),
            *([F.col("rows.info").alias(INFO)] if info else []),
            *(
                F.when(F.size(f"carried{i}") == 1, F.col(f"carried{i}")[0]["value"]).alias(
                    name, metadata=dataset.schema[name].metadata
                )
                for i, name in enumerate(carried)
            ),
        )

    def _assembly(self, features: Iterable[pa.Field], order: str | None) -> Assembly:
        types = {feature.name: _type_word(feature.type) for feature in features}
        return Assembly(
            ids=[self.getIdCol()],
            order=order,
            time=time_among(types, order),
            features=types,
            info=self.getInfoCols() or [],
            bag_columns=self.getKeepCols() or [],
            labels=self.getLabelCol() or None,
            unknown_labels=self.getUnknownLabelsCol() or None,
            subject=self.getSubjectCol() or None,
        )

    def _carried(self, df: DataFrame, key: str) -> dict[str, Column]:
        """The bag's own columns. Lists of labels are compared as sets."""
        features = [name.lower() for name in self.getInputCols() or ()]
        carried = {}
        for param in CARRIED:
            name = self.getOrDefault(param)
            if name and (self.isSet(param) or (find(df, name) and name.lower() not in features)):
                found = field(df, name, "string or number, or an array of those")
                carried[found.name] = _as_set(found)
        for found in (field(df, name, "any") for name in self.getKeepCols() or ()):
            carried.setdefault(found.name, column(found.name))
        return {name: values for name, values in carried.items() if name != key}

    def _instance(
        self, features: list[T.StructField]
    ) -> tuple[Column, Callable[[Column], dict[str, Column]]]:
        """A row's instance, and for a bag of those, whether it has each fault."""
        is_numeric = not {kind_of(found) for found in features} & {CATEGORY, TIME, None}
        is_numeric &= not any(isinstance(found.dataType, T.DayTimeIntervalType) for found in features)
        if self.getOutputType() == "struct" or (self.getOutputType() == "auto" and not is_numeric):
            return _as_struct(features), lambda _: {}
        width = sum(found.metadata.get("ml_attr", {}).get("num_attrs", 1) for found in features)
        if self._gives_vectors(width):
            return _as_vector(features), partial(_faults, lambda x: F.unwrap_udt(x)["values"], _vector_size)
        return F.concat(*map(_as_numbers, features)), partial(_faults, lambda x: x, F.size)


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


def _as_set(found: T.StructField) -> Column:
    values = column(found.name)
    return F.sort_array(F.array_distinct(values)) if isinstance(found.dataType, T.ArrayType) else values


def _is_unusable(instance: Column) -> Column:
    # In Spark SQL, NaN is larger than any number.
    return instance.isNull() | F.exists(
        instance, lambda value: value.isNull() | (F.abs(value) > LARGEST_VALUE)
    )
