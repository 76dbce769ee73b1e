"""Checks the user's columns against the schema alone, and selects them in the form that the workers read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.data.form import positions_by_name
from spark_miml.core.data.schema import Schema
from spark_miml.core.rules import label_text
from spark_miml.errors import InputError, suggestion
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly
from spark_miml.io.schema.bag_table import FEATURE_NAMES, FIRST_INDEX
from spark_miml.io.spark.frames import column, empty_if_null

MEDOID_DISTANCES = "medoidDistances"  # in the metadata of the features that BagKMedoids makes


def find(df: DataFrame, name: str) -> T.StructField | None:
    """The field that Spark would resolve: an exact match, else one that differs in case."""
    fields = [found for found in df.schema if found.name == name]
    fields = fields or [found for found in df.schema if found.name.lower() == name.lower()]
    if len(fields) > 1:
        raise InputError(f"There are {len(fields)} columns named {name!r}.")
    return fields[0] if fields else None


def field(df: DataFrame, name: str, expected: str) -> T.StructField:
    found = find(df, name)
    if found is None:
        raise InputError(
            f"There is no column {name!r}; expected one of type {expected}.{suggestion(name, df.columns)}"
        )
    return found


def wrong_type(found: T.StructField, expected: str) -> InputError:
    return InputError(
        f"Column {found.name!r} must be of type {expected}, not {found.dataType.simpleString()}."
    )


def require_free(df: DataFrame, names: Iterable[str]) -> None:
    """Refuse output columns that would replace an input, or each other."""
    seen = set()
    for name in filter(None, names):
        if find(df, name):
            raise InputError(f"The output column {name!r} already exists. Drop it, or choose another name.")
        if name.lower() in seen:
            raise InputError(f"Two outputs are both named {name!r}.")
        seen.add(name.lower())


def as_text(df: DataFrame, name: str, required: bool) -> Column:
    """An id or group column of any type as text; nulls if it is optional and absent."""
    found = field(df, name, "string or number") if name and required else find(df, name)
    return (column(found.name) if found else F.lit(None)).cast("string")


@dataclass(frozen=True)
class Input:
    """A column of bags or of feature vectors, with vectors unwrapped into structs."""

    values: Column
    kind: T.DataType
    bags: bool
    feature_names: list[str] | None
    medoid_distances: bool = False
    first_index: int | None = None  # if the bags were read from index:value pairs
    schema: Schema | None = None  # of an event table
    assembly: Assembly | None = None

    def require_first_index(self, first_index: int | None) -> None:
        if None not in (first_index, self.first_index) and first_index != self.first_index:
            raise InputError(
                f"The model's features count from {first_index}, but these bags were read as counting from"
                f" {self.first_index}. Read them with first_index={first_index}."
            )

    def match(self, width: int, names: Sequence[str] | None) -> tuple[int, np.ndarray | None]:
        """The width that rows must have for a model with these features, and where those features are."""
        if not names or not self.feature_names or list(names) == self.feature_names:
            return width, None
        return len(self.feature_names), positions_by_name(
            names, self.feature_names, "The bags lack the model's feature"
        )


def _vector_fields(vector: Column) -> Column:
    fields, kind = F.unwrap_udt(vector), VectorUDT.sqlType()["indices"].dataType
    return fields.withField("indices", empty_if_null(fields["indices"], kind))


def as_vector(kind: T.DataType) -> tuple[Any, T.DataType] | None:
    """How to select a value of this type as an instance, and its type then."""
    if isinstance(kind, T.UserDefinedType) and type(kind).__name__ == VectorUDT.__name__:
        return _vector_fields, VectorUDT.sqlType()
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.DecimalType):
        return (lambda value: value.cast("array<double>")), T.ArrayType(T.DoubleType())
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType):
        return None, T.ArrayType(kind.elementType)
    return None


def instance_fields(df: DataFrame, name: str) -> list[T.StructField]:
    """The instances' fields if the bags are arrays of structs; otherwise none."""
    found = find(df, name)
    instance = found and getattr(found.dataType, "elementType", None)
    return instance.fields if isinstance(instance, T.StructType) else []


def assembly_of(bag: T.StructField) -> Assembly | None:
    return Assembly.from_json(bag.metadata.get(ASSEMBLY))


def _numeric_structs(bag: T.StructField, fields: list[T.StructField], wanted: Sequence[str] | None) -> Input:
    fields = [found for found in fields if not wanted or found.name in wanted]
    positions_by_name(wanted or [], [found.name for found in fields], "The bags lack the model's feature")
    for found in fields:
        if not isinstance(found.dataType, T.NumericType | T.BooleanType):
            raise wrong_type(found, "number")
    values = F.transform(column(bag.name), lambda row: F.array(*(row[f.name].cast("double") for f in fields)))
    names = [found.name for found in fields]
    return Input(values, T.ArrayType(T.ArrayType(T.DoubleType())), True, names, assembly=assembly_of(bag))


def bag_input(df: DataFrame, name: str, wanted: Sequence[str] | None = None) -> Input:
    """Bags of numbers. Of structs, the `wanted` fields are taken, or else all."""
    expected = "array<array<number>> or array<vector> or array<struct>"
    found = field(df, name, expected)
    if fields := instance_fields(df, name):
        return _numeric_structs(found, fields, wanted)
    instance = as_vector(found.dataType.elementType) if isinstance(found.dataType, T.ArrayType) else None
    if instance is None:
        raise wrong_type(found, expected)
    select, kind = instance
    values = (
        F.transform(column(found.name), lambda instance: select(instance)) if select else column(found.name)
    )
    return Input(
        values,
        T.ArrayType(kind),
        True,
        found.metadata.get(FEATURE_NAMES),
        first_index=found.metadata.get(FIRST_INDEX),
        assembly=assembly_of(found),
    )


def vector_input(df: DataFrame, name: str) -> Input:
    expected = "vector or array<number>"
    found = field(df, name, expected)
    vector = as_vector(found.dataType)
    if vector is None:
        raise wrong_type(found, expected)
    select, kind = vector
    values = select(column(found.name)) if select else column(found.name)
    return Input(values, kind, False, None, MEDOID_DISTANCES in found.metadata)


@dataclass(frozen=True)
class LabelType:
    """The element type of a label column, by its SQL name."""

    name: str

    @property
    def carrier(self) -> T.DataType:
        """The type in which such labels travel to Python."""
        if self.name == "string":
            return T.StringType()
        return T.LongType() if self.name.endswith("int") else T.DoubleType()


def is_scalar(found: T.StructField) -> bool:
    """Whether a column of labels holds one class in each row, and not a set."""
    return isinstance(found.dataType, T.StringType | T.NumericType)


def label_field(df: DataFrame, name: str) -> tuple[T.StructField, LabelType]:
    expected = "array<string> or array<number> (or string or number, for one class a row)"
    found = field(df, name, expected)
    element = found.dataType if is_scalar(found) else getattr(found.dataType, "elementType", None)
    if not isinstance(element, T.StringType | T.NumericType):
        raise wrong_type(found, expected)
    return found, LabelType("string" if isinstance(element, T.StringType) else element.simpleString())


def label_sets(df: DataFrame, name: str, like: LabelType) -> Column:
    """A column of label sets that must be of the same kind, text or numbers, as `like`.

    One class becomes a set of one label.
    """
    expected = "array<string>" if like.name == "string" else "array<number>"
    found = field(df, name, expected)
    untyped = isinstance(getattr(found.dataType, "elementType", found.dataType), T.NullType)
    if not untyped and (label_field(df, name)[1].name == "string") != (like.name == "string"):
        raise wrong_type(found, expected)
    values = column(found.name)
    return (F.when(values.isNotNull(), F.array(values)) if is_scalar(found) else values).cast(
        T.ArrayType(like.carrier)
    )


def refuse_indicator_vectors(df: DataFrame, name: str, used_labels: Iterable[Any]) -> None:
    """Refuse labels written as [1, 0, 0]. It costs a job only if `used_labels` are 0 or ±1, or nearly."""
    found, used = label_field(df, name)[0], set(map(label_text, used_labels))
    only_flags = used <= {"0", "1"} or used <= {"-1", "1"}
    if is_scalar(found) or not (only_flags or ({"0", "1"} < used and len(used) <= 4)):
        return
    values = column(found.name)
    rows = [tuple(row[0]) for row in df.select(values).where(values.isNotNull()).limit(1000).collect()]
    # As sets, such rows would repeat a label, or all be the same.
    lengths, sets = set(map(len, rows)), set(map(frozenset, rows))
    repeating = sum(len(set(row)) < len(row) for row in rows)
    any_sign = repeating > 0 or len(sets) < len(set(rows))
    most_repeat = 2 * repeating > len(rows)  # needed where values other than flags may be real labels
    if len(lengths) == 1 and (any_sign if only_flags else most_repeat):
        raise InputError(
            f"Column {found.name!r} holds indicator vectors, such as {list(rows[0])}. It must list the "
            "labels that apply instead, by name or by number: [0, 2] for [1, 0, 1]."
        )


def weights(df: DataFrame, name: str) -> Column:
    found = field(df, name, "number")
    if not isinstance(found.dataType, T.NumericType):
        raise wrong_type(found, "number")
    return column(found.name).cast("double")


def subjects(df: DataFrame, name: str) -> Column:
    """Numbers stay numbers, so that `subject_keys` takes 7 and 7.0 for one subject, as it does in `local`."""
    found = field(df, name, "string or number")
    values = column(found.name)
    return values if isinstance(found.dataType, T.IntegralType | T.DoubleType) else values.cast("string")
