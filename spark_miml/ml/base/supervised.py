"""What classifiers and regressors share: their columns, their training, and how their models score."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DoubleType,
    IntegerType,
    StringType,
    StructField,
    StructType,
)

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.learners.table import LEARNERS
from spark_miml.core.model import Model
from spark_miml.core.params import DECISION_PARAMS, HEAD_PARAMS, Settings, spark_name
from spark_miml.core.summary import Summary
from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import CUTOFF, LABEL_NAMES_KEY
from spark_miml.ml.base import columns
from spark_miml.ml.base.columns import Input, LabelType, as_text, find
from spark_miml.ml.base.events import bag_cutoffs, scoring_events, training_events
from spark_miml.ml.base.params import COLUMNS, OPTIONAL_COLUMN, BagParams, Setting
from spark_miml.ml.base.shared_fits import SharedFits
from spark_miml.ml.base.stage import BaseEstimator, BaseModel, Learned, OutputColumn, RowStage, vector_output
from spark_miml.rdd.predictions import DOUBLES, INTEGERS, LABELS, MATRIX, OUTPUTS, TEXTS, Predictor, Returned


class SupervisedStage(RowStage):
    """`class X(SupervisedStage, method=name)` gives a stage that method's params and outputs."""

    _method: ClassVar[str]

    weightCol = Setting("a column of weights; 2 acts as a second copy of the row", "", OPTIONAL_COLUMN, True)
    subjectCol = Setting(
        "the column of each row's subject, such as a patient, which is held out whole; used if present",
        "subject",
        OPTIONAL_COLUMN,
        True,
    )

    def __init_subclass__(cls, method: str = "") -> None:
        if method:
            cls._method = method
            if hasattr(cls, "bagCol"):
                doc = "the column of the time before which a bag's events count; used if present"
                cls._declare("cutoffCol", Setting(doc, CUTOFF, OPTIONAL_COLUMN))
            for name, output in OUTPUTS.items():
                if output.given_by(method):
                    cls._declare(f"{name}Col", Setting(output.doc, name * output.by_default, OPTIONAL_COLUMN))
        super().__init_subclass__(LEARNERS[method].params if method else None)

    def _bag_features(self) -> list[str]:
        return (self.hasParam("bagFeatureCols") and self.getOrDefault("bagFeatureCols")) or []

    def _settings(self) -> Settings:
        return LEARNERS[self._method].settings(**self._values())

    def _column(self, param: str) -> str:
        """The value of a param that names a column; '' if it is off, or if this stage lacks it."""
        return self.getOrDefault(param) if self.hasParam(param) else ""

    def _output_names(self) -> list[str]:
        return [self._column(f"{name}Col") for name in OUTPUTS]


class SupervisedModel(SupervisedStage, BaseModel[Model]):
    _label_type = LabelType("string")
    _gives_sets = False  # even where every training bag had one label, because `labelCol` held arrays

    @property
    def labels(self) -> list[Any]:
        """The labels, sorted, or the names of the numeric targets. Outputs have them in this order."""
        return list(self._learned.labels)

    @property
    def _is_scalar(self) -> bool:
        """Whether `prediction` is one value, and not an array."""
        return not self._gives_sets

    def _known(
        self, df: DataFrame, settings: Settings, outputs: Sequence[str]
    ) -> list[tuple[Column, DataType]]:
        """Checks that the model can give these outputs, and returns what they need besides the bags."""
        if any(OUTPUTS[name].flag == "novelty" for name in outputs):
            self._learned.require_novelty()
        return []

    @property
    def hasSummary(self) -> bool:
        return self._state is not None

    @property
    def summary(self) -> Summary:
        """What training chose and how it went. It survives saving."""
        return self._learned.summary

    def _input(self, df: DataFrame) -> Input:
        if not (encoder := self._learned.form.encoder):
            return super()._input(df)
        tells_positions = bool(self._column("keyInstancesCol") or self._column("instanceScoresCol"))
        return scoring_events(
            df, self.getBagCol(), encoder, self._assembly, self.getCutoffCol(), tells_positions
        )

    def _to_state(self) -> dict[str, Any]:
        return {**super()._to_state(), "labelType": self._label_type.name, "labelSets": self._gives_sets}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._label_type = LabelType(state["labelType"])
        self._gives_sets = state.get("labelSets", False)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        wanted = {name: column for name in OUTPUTS if (column := self._column(f"{name}Col"))}
        model, settings, kind = self._learned, self._settings(), self._label_type
        others = self._known(dataset, settings, list(wanted))
        outputs = [self._output(name, wanted[name], others[0][0] if others else None) for name in wanted]
        fields = _returned_fields(["rawPrediction", *wanted], kind)
        # The workers have no use for GLOCAL's factors, which can be larger than all the rest.
        model = replace(model, summary=replace(model.summary, correlationFactors=None))
        predictor = Predictor(model, settings, self._feature_names, fields.names)
        return self._add_columns(dataset, predictor, fields, 4 * len(model.labels), outputs, others)

    def _output(self, name: str, column: str, known_labels: Column | None) -> OutputColumn:
        output, model, kind = OUTPUTS[name], self._learned, self._label_type.name
        if value := output.value:
            returned = partial(
                Returned, model=model, label_type=kind, known_labels=known_labels, scalar=self._is_scalar
            )
            return OutputColumn(column, lambda fields: value(returned(fields)))
        (field,) = output.fields
        return vector_output(column, field, len(model.labels), {LABEL_NAMES_KEY: model.labels})


def _returned_fields(outputs: Sequence[str], labels: LabelType) -> StructType:
    """What the workers must return for these outputs."""
    elements: dict[str, DataType] = {
        DOUBLES: DoubleType(),
        INTEGERS: IntegerType(),
        TEXTS: StringType(),
        MATRIX: ArrayType(DoubleType()),
        LABELS: labels.carrier,
    }
    fields = {field: kind for name in outputs for field, kind in OUTPUTS[name].fields.items()}
    return StructType([StructField(field, ArrayType(elements[kind])) for field, kind in fields.items()])


M = TypeVar("M", bound=SupervisedModel)


class Supervised(SupervisedStage, BaseEstimator[M]):
    def _input(self, df: DataFrame) -> Input:
        bag, own = self.getBagCol(), self._bag_features()
        arrays = None if columns.instance_fields(df, bag) else super()._input(df)
        cutoffs = bag_cutoffs(df, bag, self.getCutoffCol(), self.isSet("cutoffCol"))
        # The baselines take numbers as their papers do: as a set, and with every column.
        by_column = (
            self.hasParam("bagFeatureCols")
            and arrays
            and arrays.assembly
            and arrays.assembly.has_columns_of_numbers
        )
        if arrays is None or own or cutoffs or (by_column and arrays.feature_names):
            return training_events(df, bag, own, cutoffs)
        return arrays

    def _fit(self, dataset: DataFrame) -> M:
        return self._fit_together(dataset, [self])[0]

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, M]]:
        """A thread-safe iterator of (index, model). Maps that differ only in GLOCAL's params share work."""
        stages = [self.copy(params) for params in paramMaps]
        return SharedFits(
            stages, Supervised._shared_work, lambda batch: batch[0]._fit_together(dataset, batch)
        )

    def _shared_work(self) -> str:
        """The params that decide everything before GLOCAL."""
        later = set(map(spark_name, (*DECISION_PARAMS, *(HEAD_PARAMS if self.hasParam("solver") else ()))))
        values = [self.getOrDefault(param) for param in self.params if param.name not in later]
        return repr([self._values().get("min_labels") is None, values])

    def _fit_together(self, df: DataFrame, stages: Sequence[Self]) -> list[M]:
        self._input(df)
        self._ids(df)  # mistakes in the schema come before any job
        grid = [stage._settings() for stage in stages]
        found = self._label_field(df)
        if found.name.lower() in map(str.lower, self._bag_features()):
            raise InputError(
                f"The column {found.name!r} holds the labels, so it cannot be in bagFeatureCols."
            )
        selected: dict[str, Column] = {}
        if self._column("groupCol"):
            selected["group"] = as_text(df, self.getGroupCol(), required=True)
        if self.getWeightCol():
            selected["weight"] = columns.weights(df, self.getWeightCol())
        if (subjects := self._subjects(df)) is not None:
            selected["subject"] = subjects
        declared, truth = self._truth(df)
        with self._training_data(df, declared, **truth, **selected) as data:
            one_class = self._checked_task(df, data)
            data = replace(data, medoid_distances=self._input(df).medoid_distances)
            models = LEARNERS[self._method].train(data, grid, one_class)
        return [stage._model(df, model) for stage, model in zip(stages, models, strict=True)]

    def _label_field(self, df: DataFrame) -> StructField:
        """`labelCol`, if it is of a type that this stage can learn."""
        raise NotImplementedError

    def _truth(self, df: DataFrame) -> tuple[list[Any], dict[str, Column]]:
        """The labels that are known in advance, and the columns from which `training_data` reads them."""
        raise NotImplementedError

    def _checked_task(self, df: DataFrame, data: Dataset) -> bool | None:
        """`one_class`, as a learner takes it."""
        return False

    def _subjects(self, df: DataFrame) -> Column | None:
        name = self.getSubjectCol()
        if not self.isSet("subjectCol") and (not find(df, name) or name == self.getLabelCol().lower()):
            assembly = self._input(df).assembly  # with cut-offs, the bags of one id are those of one subject
            ids = [*assembly.ids[:1], self.getIdCol()] if assembly and assembly.cutoff else []
            name = next((one for one in ids if find(df, one)), "")
        return columns.subjects(df, name) if name else None

    def _type_of_labels(self, df: DataFrame, labels: Sequence[Any]) -> LabelType:
        return LabelType("string" if isinstance(labels[0], str) else "bigint")

    def _model(self, df: DataFrame, learned: Learned) -> M:
        model = super()._model(df, learned)
        model._gives_sets = not columns.is_scalar(self._label_field(df))
        model._label_type = self._type_of_labels(df, model.labels)
        return model


class GlocalStage(SupervisedStage):
    groupCol = Setting("a column that gives the groups, instead of numGroups", "", OPTIONAL_COLUMN, True)


class OnBags(BagParams, GlocalStage):
    bagFeatureCols = Setting(
        "columns of the bag's own row that are features, such as age", None, COLUMNS, True
    )
