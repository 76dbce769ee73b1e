"""What all estimators do to read training data, and all models to add columns."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar, get_args

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType, StructType

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.form import Form
from spark_miml.core.state import from_state, to_state
from spark_miml.errors import InputError
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly
from spark_miml.io.spark.unions import with_unions_aligned
from spark_miml.ml.base.columns import Input, as_text, bag_input, require_free
from spark_miml.ml.base.events import with_widths
from spark_miml.ml.base.params import RowParams
from spark_miml.ml.base.persistence import Persistent, require_supported
from spark_miml.rdd.scoring import RowFunction, apply_to_rows
from spark_miml.rdd.training.ingest import training_data


class RowStage(RowParams, Persistent):
    """An estimator or its model. The params that the two share say what is read and written."""

    _feature_names: list[str] | None = None  # of a model

    def _input(self, df: DataFrame) -> Input:
        return bag_input(df, self.getBagCol(), self._feature_names)

    def _output_names(self) -> list[str]:
        """The new columns; '' stands for one that is switched off."""
        raise NotImplementedError

    def _ids(self, df: DataFrame) -> Column:
        return as_text(df, self.getIdCol(), required=self.isSet("idCol"))


@dataclass(frozen=True)
class OutputColumn:
    name: str
    value: Callable[[Column], Column]  # from the struct that the workers return
    metadata: dict[str, Any] = field(default_factory=dict)


def vector_output(name: str, source: str, size: int, metadata: dict[str, Any] | None = None) -> OutputColumn:
    def value(result: Column) -> Column:
        return F.when(result[source].isNotNull(), array_to_vector(result[source]))

    return OutputColumn(name, value, {"ml_attr": {"num_attrs": size}, **(metadata or {})})


class Learned(Protocol):
    @property
    def form(self) -> Form: ...


L = TypeVar("L", bound=Learned)


class BaseModel(RowStage, Model, Generic[L]):
    """`_learned` is what `core` trained: a `@saved` dataclass with a `form`."""

    _state: L | None = None
    _first_index: int | None = None
    _assembly: Assembly | None = None

    @property
    def _learned(self) -> L:
        if self._state is None:
            raise InputError(f"This {type(self).__name__} is empty. Get one from fit() or load().")
        return self._state

    @property
    def numFeatures(self) -> int:
        """The width of the instances that it takes."""
        return self._learned.form.raw_width

    @property
    def featureNames(self) -> list[str] | None:
        """The training features' names, if the bag column's metadata gave them."""
        return self._feature_names and list(self._feature_names)

    @property
    def firstIndex(self) -> int | None:
        """Whether the training features counted from 0 or 1, if they were read from index:value pairs."""
        return self._first_index

    def setParams(self, **params: Any) -> Self:
        """Sets params by name. Those that only act in training cannot change."""
        for setting in self._declared():
            if setting.for_training and setting.name in params:
                raise InputError(f"{setting.name} acts in training, so a trained model cannot change it.")
        return super().setParams(**params)

    def _to_state(self) -> dict[str, Any]:
        return {
            "model": to_state(self._learned),
            "featureNames": self._feature_names,
            "firstIndex": self._first_index,
            ASSEMBLY: self._assembly and self._assembly.to_json(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._state, self._feature_names = from_state(state["model"]), state["featureNames"]
        self._first_index, self._assembly = state.get("firstIndex"), Assembly.from_json(state.get(ASSEMBLY))

    def _add_columns(
        self,
        df: DataFrame,
        compute: Callable[..., Sequence[Any]],
        fields: StructType,
        values_per_row: int,
        outputs: Sequence[OutputColumn],
        others: Sequence[tuple[Column, DataType]] = (),
    ) -> DataFrame:
        """Lazily run `compute` once on each row's bag and `others`. It must never capture the stage."""
        require_supported(df.sparkSession)
        require_free(df, self._output_names())
        df = with_unions_aligned(df)
        source, handle_invalid = self._input(df), self.getHandleInvalid()
        source.require_first_index(self._first_index)
        width, columns = source.match(self._learned.form.raw_width, self._feature_names)
        function = RowFunction(
            compute,
            fields,
            values_per_row,
            source.bags,
            width,
            columns,
            handle_invalid == "error",
            source.schema,
        )
        work = f"spark_miml_{uuid.uuid4().hex[:8]}"
        arguments = [(self._ids(df), StringType()), (source.values, source.kind), *others]
        df = df.withColumn(work, apply_to_rows(df.sparkSession, function, arguments))
        if handle_invalid == "skip":
            df = df.where(F.col(work)[fields[0].name].isNotNull())
        inputs = df.columns
        for output in filter(lambda output: output.name, outputs):
            value = output.value(F.col(work)).alias(output.name, metadata=output.metadata)
            # Over Connect, only `select` keeps the metadata.
            df = df.withColumn(output.name, value) if output.name in inputs else df.select("*", value)
        return df.drop(work)


M = TypeVar("M", bound=BaseModel[Any])


class BaseEstimator(RowStage, Estimator[M]):
    """`class X(BaseEstimator[XModel])` is fitted to an `XModel`."""

    @classmethod
    def _model_class(cls) -> type[M]:
        return next(model for base in cls.__orig_bases__ for model in get_args(base))  # type: ignore[attr-defined]

    def _training_data(
        self, df: DataFrame, declared_labels: Sequence[Any] = (), **columns: Column
    ) -> AbstractContextManager[Dataset]:
        """Checks the schema at once; reads the rows when entered."""
        require_batch(df, f"{type(self).__name__}.fit")
        require_supported(df.sparkSession)
        df = with_unions_aligned(df)
        source = self._input(df)
        require_free(df.select(), self._output_names())
        source = with_widths(df, source) if source.schema else source
        named = {"id": self._ids(df), "x": source.values, **columns}
        selected = df.select(*(value.alias(name) for name, value in named.items()))
        return training_data(
            selected, source.bags, self.getHandleInvalid() != "error", declared_labels, source.schema
        )

    def _model(self, df: DataFrame, learned: Learned) -> M:
        model = self._model_class()()
        model._resetUid(self.uid)  # as in Spark, so that the estimator's params address the model too
        source = self._input(df)
        names = source.feature_names
        model._state, model._feature_names = (
            learned,
            names if names and len(names) == learned.form.input_width else None,
        )
        if schema := learned.form.schema:
            model._feature_names = list(schema.names)
        model._first_index, model._assembly = source.first_index, source.assembly
        return self._copyValues(model)


def require_batch(df: DataFrame, what: str) -> None:
    if df.isStreaming:
        raise InputError(f"{what} needs a batch DataFrame, not a stream.")
