"""Saves an estimator as an MLflow model, which scores without Spark or a JVM. Needs the extra `mlflow`.

The model takes a table with the column `bag`, and perhaps `cutoff` and the bag's own features. For each row
it gives `prediction`, the predicted labels or the one class, and `probability`, which maps each label to its
probability. A regressor gives only `prediction`: a number, or a list of them. The model carries a copy of
this package and no pickle.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.pipeline import Pipeline

from spark_miml.core.data.bags import offsets_of, wrong_width
from spark_miml.core.data.form import Form
from spark_miml.core.data.schema import BOOLEAN, CATEGORY, EMBEDDING, NUMBER, TIME, Schema
from spark_miml.core.rules import label_text
from spark_miml.errors import InputError
from spark_miml.io.arrow import lists
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.bag_table import CUTOFF
from spark_miml.io.schema.cells import is_text
from spark_miml.io.schema.columns import Header
from spark_miml.io.schema.fields import CLOCK_MARK
from spark_miml.io.schema.options import ReadOptions
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.typed_columns import column_parser
from spark_miml.io.storage.model_format import SavedStage, load_stage, local_folder, save_stage
from spark_miml.local.classifier import BagClassifier
from spark_miml.local.estimator import GlocalEstimator
from spark_miml.local.frames import values_of
from spark_miml.local.loading import FittedScaler, applicable_stages, estimator_of, saved_stages
from spark_miml.local.regressor import BagRegressor
from spark_miml.local.tables import EventTables

__all__ = ["log_model", "save_model"]

# What scoring imports. Unless it finds mlflow-skinny here, MLflow adds the full mlflow, which may rule out
# the version of pyarrow that is installed.
_REQUIREMENTS = (
    *("chardet", "defusedxml", "joblib", "lightgbm", "mlflow-skinny", "numpy", "pandas", "psutil"),
    *("pyarrow", "scikit-learn", "scipy", "threadpoolctl"),
)
_OUTPUTS = pd.Index(["prediction", "probability"])


def save_model(model: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Write an MLflow model to a new folder.

    Parameters
    ----------
    model : a fitted estimator of `local`, a `MIMLGlocalModel` or `BagRegressorModel`, a `PipelineModel` or
        tuner's model that `local.load_model` could open, or the folder of any of these
    path : the folder to make
    options : for `mlflow.pyfunc.save_model`, such as `metadata`

    Examples
    --------
    >>> import mlflow
    >>> bags = [[[i % 2 * 5.0, i / 50]] for i in range(20)]
    >>> save_model(BagClassifier().fit(bags, ["quiet", "loud"] * 10), "served")
    >>> scorer = mlflow.pyfunc.load_model("served")
    >>> scorer.predict(pd.DataFrame({"bag": [[[5.0, 0.1]]]}))["prediction"].tolist()
    ['loud']
    """
    import mlflow

    with _pyfunc_arguments(model) as arguments:
        mlflow.pyfunc.save_model(os.fspath(path), **arguments | options)


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log `model`, as `save_model` takes it, to MLflow's tracking server, and return MLflow's `ModelInfo`.

    Parameters
    ----------
    name : the logged model's name
    options : for `mlflow.pyfunc.log_model`, such as `registered_model_name`

    Examples
    --------
    >>> import mlflow
    >>> bags = [[[i % 2 * 5.0, i / 50]] for i in range(20)]
    >>> with mlflow.start_run():
    ...     info = log_model(BagClassifier().fit(bags, ["quiet", "loud"] * 10), "sounds")
    >>> info.name
    'sounds'
    """
    import mlflow

    with _pyfunc_arguments(model) as arguments:
        return mlflow.pyfunc.log_model(name=name, **arguments | options)


class _Pyfunc:
    def __init__(self, stages: list[SavedStage]) -> None:
        self._estimator = estimator = estimator_of(stages)
        self._scalers: list[FittedScaler]
        *self._scalers, self.last = estimator if isinstance(estimator, Pipeline) else [estimator]
        self._names = [label_text(label) for label in self.last._names.tolist()]

    def get_raw_model(self) -> Any:
        return self._estimator

    def predict(self, table: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        if len(table) and all(map(_is_instance, table["bag"])):  # a request that holds one bag alone
            table = table[:1].assign(bag=[list(table["bag"])])
        labels, bags = self.last._names, self._bags(table)
        for scaler in self._scalers:
            bags = scaler.transform(bags)
        if isinstance(self.last, BagRegressor):
            return pd.DataFrame({"prediction": self.last.predict(bags).tolist()}, table.index)
        chosen, probabilities = self.last._predict_with_probabilities(bags)
        columns = np.empty((len(bags), 2), object)
        for row, (mask, values) in enumerate(zip(chosen, probabilities, strict=True)):
            predicted = labels[mask][np.argsort(-values[mask], kind="stable")].tolist()
            columns[row, 0] = predicted[0] if isinstance(self.last, BagClassifier) else predicted
            columns[row, 1] = dict(zip(self._names, values.tolist(), strict=True))
        return pd.DataFrame(columns, table.index, _OUTPUTS)

    def own_columns(self) -> list[str]:
        """Those that a request may have beside `bag`."""
        encoder = self.last._model.form.encoder
        return [*encoder.bag_columns, *([CUTOFF] if encoder.schema.event_time else [])] if encoder else []

    def _bags(self, table: pd.DataFrame) -> Sequence[Any]:
        """Instances that come as JSON objects are matched by name."""
        schema, bags = self.last._model.form.schema, list(table["bag"])
        own = table[[name for name in self.own_columns() if name in table and table[name].notna().any()]]
        are_records = [
            isinstance(bag, list | np.ndarray) and all(isinstance(row, dict) for row in bag) for bag in bags
        ]
        if not schema or not (all(are_records) or len(own.columns)):
            return [
                pd.DataFrame(list(bag)) if named else bag
                for bag, named in zip(bags, are_records, strict=True)
            ]
        rows = [
            row if named else _as_record(row, schema)
            for bag, named in zip(bags, are_records, strict=True)
            for row in bag
        ]
        events = pd.DataFrame(rows) if rows else pd.DataFrame(columns=schema.names)
        assembly = self.last._assembly or Assembly()
        columns = _typed(events.drop(columns=own.columns, errors="ignore"), schema, assembly)
        records = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        offsets = offsets_of(list(map(len, bags)))
        beside = _typed(own, schema, assembly)
        if CUTOFF in columns and CUTOFF in self.own_columns():
            beside[CUTOFF] = columns[CUTOFF].take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0))
        return EventTables(lists(records, offsets), None, beside)


def _is_instance(cell: Any) -> bool:
    return isinstance(cell, dict) or (
        isinstance(cell, list | np.ndarray) and len(cell) > 0 and np.isscalar(cell[0])
    )


def _as_record(numbers: Any, schema: Schema) -> dict[str, Any]:
    if len(numbers) != schema.instance_width:
        raise InputError(f"An instance {wrong_width(len(numbers), schema.instance_width)}.")
    spans = {name: schema.span(at) for at, name in enumerate(schema.names[: schema.instance_columns])}
    kinds = dict(zip(schema.names, schema.kinds, strict=True))
    return {
        name: numbers[span] if kinds[name] == EMBEDDING else numbers[span.start]
        for name, span in spans.items()
    }


def _typed(table: pd.DataFrame, schema: Schema, assembly: Assembly) -> dict[str, pa.Array]:
    """The model's columns. JSON gives times as texts, which are read as those of a file are."""
    kinds = dict(zip(schema.names, schema.kinds, strict=True))
    types = {name: "timestamp" for name, kind in kinds.items() if kind == TIME}
    types |= {CUTOFF: "timestamp"} if schema.event_time else {}
    types |= {name: "number" for name in assembly.formats if kinds.get(name) == NUMBER}
    clocks = {format.partition(CLOCK_MARK)[2] for format in assembly.formats.values()}
    wanted = {*kinds, *types, *clocks, assembly.order}
    columns = {name: values_of(name, table[name]) for name in table.columns if name in wanted}
    if not columns:
        return {name: pa.nulls(len(table)) for name in table.columns}
    options = ReadOptions(model_types=types, model_formats=assembly.formats)
    sample = TableSample(Header(list(columns), "The request"), pa.table(columns), None, options)
    for at, (name, values) in enumerate(list(columns.items())):
        if is_text(values.type) and name in (*types, assembly.order) and kinds.get(name) != CATEGORY:
            records, faults = column_parser(sample, at).parse(sample.rows)
            if faults:
                raise InputError(f"Column {name!r} {min(faults.items())[1][1]}.")
            columns[name] = records.field(0)
    return {name: values for name, values in columns.items() if name not in clocks}


def _example(form: Form) -> pd.DataFrame:
    schema = form.schema
    if not schema or schema.is_numeric:
        return pd.DataFrame({"bag": [[[0.0] * form.raw_width]]})
    values = {CATEGORY: "text", TIME: "2000-01-01T00:00:00", BOOLEAN: False, NUMBER: 0.0}
    columns = zip(schema.names, schema.kinds, schema.widths, strict=True)
    example = pd.DataFrame(
        {"bag": [[{name: values.get(kind, [0.0] * width) for name, kind, width in columns}]]}
    )
    return example.assign(**{CUTOFF: "2000-01-02"}) if schema.event_time else example


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this with the folder that `_pyfunc_arguments` wrote."""
    return _Pyfunc([load_stage(local_folder(stage)) for stage in sorted(Path(path).glob("stage-*"))])


@contextmanager
def _pyfunc_arguments(model: Any) -> Iterator[dict[str, Any]]:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map
    from mlflow.types.schema import Schema as Columns

    stages = applicable_stages(_stages_of(model))
    served = _Pyfunc(stages)
    last = served.last
    if isinstance(last, BagRegressor):
        outputs = [ColSpec(DataType.double if last._is_scalar else Array(DataType.double), "prediction")]
    else:
        label = DataType[
            {"U": "string", "i": "long", "f": "double", "b": "boolean"}[last.classes_.dtype.kind]
        ]
        prediction = label if isinstance(last, BagClassifier) else Array(label)
        outputs = [ColSpec(prediction, "prediction"), ColSpec(Map(DataType.double), "probability")]
    signature = ModelSignature(
        # For Array(Array(double)), MLflow would refuse whole numbers, and take longer to check a bag than
        # we take to score it. For any Array, it would take the bags of a request's `inputs` for one bag.
        Columns(
            [
                ColSpec(AnyType(), "bag"),
                *(ColSpec(AnyType(), name, required=False) for name in served.own_columns()),
            ]
        ),
        Columns(outputs),
    )
    with tempfile.TemporaryDirectory() as work:
        for number, stage in enumerate(stages):
            save_stage(stage, local_folder(Path(work, "stages", f"stage-{number:03}")), overwrite=False)
        package = Path(__file__).parent
        if package.parent.is_file():  # we were imported from the zip of --py-files
            shutil.unpack_archive(package.parent, work, "zip")
            package = Path(work, package.name)
        yield {
            "loader_module": __name__,
            "data_path": str(Path(work, "stages")),
            "code_paths": [str(package)],
            "pip_requirements": [f"{name}=={version(name)}" for name in _REQUIREMENTS],
            "signature": signature,
            "input_example": _example(last._model.form),
        }


def _stages_of(model: Any) -> Iterator[tuple[str, SavedStage]]:
    """As `saved_stages`, for a model in memory too. Spark's classes are known by their attributes."""
    if isinstance(model, str | os.PathLike):
        yield from saved_stages(os.fspath(model))
    elif isinstance(model, GlocalEstimator):
        with tempfile.TemporaryDirectory() as work:
            model.save(work)
            yield "model", load_stage(local_folder(work))
    elif isinstance(model, FittedScaler):
        yield model.saved.uid, model.saved
    elif isinstance(model, Pipeline) or isinstance(getattr(model, "stages", None), list):
        for stage in model if isinstance(model, Pipeline) else model.stages:
            yield from _stages_of(stage)
    elif hasattr(model, "bestModel"):
        yield from _stages_of(model.bestModel)
    elif hasattr(model, "_to_saved"):
        yield model.uid, model._to_saved()
    else:
        yield getattr(model, "uid", "model"), SavedStage(type(model).__name__, "", {}, {}, None)
