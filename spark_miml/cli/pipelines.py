"""Reads a command's input and passes it through the stages that come before a saved pipeline's classifier."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.ml.util import DefaultParamsReader
from pyspark.sql import DataFrame, SparkSession

from spark_miml.cli import inputs
from spark_miml.core.data.schema import EMBEDDING
from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import BAG, CUTOFF, ID, LABELS_COL, UNKNOWN_COL, BagMetadata
from spark_miml.io.schema.options import ReadOptions, flag, public_fields
from spark_miml.io.schema.row_filter import no_rows
from spark_miml.io.spark.frames import column, filtered_rows
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.reader import Source
from spark_miml.io.spark.rows import read_rows
from spark_miml.io.storage.chains import StageFolder
from spark_miml.ml import BagAssembler
from spark_miml.ml.assembler import CARRIED
from spark_miml.ml.base.columns import find as find_column
from spark_miml.ml.base.persistence import saved_chain
from spark_miml.ml.base.stage import BaseModel
from spark_miml.rdd.failures import naming
from spark_miml.rdd.predictions import OUTPUTS

# The params that name the columns of the classifier's input, and the names that the commands give those.
_USUAL_NAMES = {
    "bagCol": BAG,
    "featuresCol": BAG,
    "idCol": ID,
    "cutoffCol": CUTOFF,
    "labelCol": LABELS_COL,
    "unknownLabelsCol": UNKNOWN_COL,
}
_FROM_PARAMS = ("ids", "order", "info", "labels", "unknown_labels", "subject")


def read(spark: SparkSession, args: argparse.Namespace, model: Any, in_order: bool, **options: Any) -> Source:
    """`--input` as `model`, the last stage of `--model`, takes it. `options` are defaults for the reader."""
    *folders, last = saved_chain(spark, FileSystem(spark, args.model).absolute(args.model))
    stages = [_load(spark, folder, model.getHandleInvalid()) for folder in folders]
    first = next(iter(stages), model)
    if isinstance(first, BagAssembler) and (
        _reader_flags(args) or not _needs_spark(first, stages[1:], model)
    ):
        options = _in_place_of(first, stages[1:], model, args) | options
        return _from_bags(spark, args, stages[1:], model, last, in_order, options)
    on_bags = [stage for stage in (*stages, model) if _bag_param(stage)]
    if on_bags and on_bags[0] is first:
        return _from_bags(spark, args, stages, model, last, in_order, options)
    if not on_bags or any(isinstance(stage, BagAssembler) for stage in stages):
        return _from_rows(spark, args, stages, model, last)
    with suppress(InputError):  # a stage that is not ours may make the bags, or may expect them
        return _from_rows(spark, args, stages, model, last)
    return _from_bags(spark, args, stages, model, last, in_order, options)


def _taker(stages: Sequence[Any], model: Any) -> Any:
    """The first of our models, which takes the bags as they are gathered."""
    return next(filter(_bag_param, stages), model)


def _needs_spark(assembler: BagAssembler, later: Sequence[Any], model: Any) -> bool:
    """Whether the reader cannot make these bags, or a stage that is not ours may need the kept columns."""
    if assembler.getKeepCols() and not all(map(_bag_param, later)):
        return True
    taker = _taker(later, model)
    if schema := taker._learned.form.schema:
        has_intervals = taker._assembly and "interval" in taker._assembly.features.values()
        return (
            bool(has_intervals)
            or (EMBEDDING in schema.kinds and schema.is_numeric)
            or schema.kinds.count(EMBEDDING) > 1
        )
    # Several columns are joined into one array.
    return len(assembler.getInputCols() or taker.featureNames or ()) not in (1, taker.numFeatures)


def _in_place_of(
    assembler: BagAssembler, later: Sequence[Any], model: Any, args: argparse.Namespace
) -> dict[str, Any]:
    """The options with which the reader makes the same bags as the stage. It knows more formats."""
    taker = _taker(later, model)
    assembly = assembler._assembly([], assembler.getOrderCol() or None)
    if saved := taker._assembly:  # what only training knew; the stage's params may have changed since
        assembly = replace(saved, **{name: getattr(assembly, name) for name in _FROM_PARAMS})
    options = {"assembly": assembly, "always_sorted": True}
    if args.cutoff_col is None and args.labels is None and assembler.getCutoff():
        options["cutoff"] = assembler.getCutoff()
    if assembler._is_early:
        options["cutoff_col"] = ""
    if not taker.featureNames and assembler.getInputCols():
        options["model_features"] = assembler.getInputCols()
    return options


def _load(spark: SparkSession, folder: StageFolder, handle_invalid: str) -> Any:
    """Our stages pass a bad bag on, where it is allowed at all, so that the classifier counts it."""
    try:
        stage: Any = DefaultParamsReader.loadParamsInstance(folder.path, spark.sparkContext)
    except (ImportError, AttributeError):
        raise InputError(f"{folder.path} holds a {folder.class_name}, which cannot be imported.") from None
    return (
        stage.setHandleInvalid("error" if handle_invalid == "error" else "keep") if folder.is_ours else stage
    )


def _bag_param(stage: Any) -> str | None:
    """The param that names the column of bags that one of our models reads."""
    return (
        next(filter(stage.hasParam, ("bagCol", "inputCol")), None) if isinstance(stage, BaseModel) else None
    )


def _from_bags(
    spark: SparkSession,
    args: argparse.Namespace,
    stages: Sequence[Any],
    model: Any,
    last: StageFolder,
    in_order: bool,
    options: dict[str, Any],
) -> Source:
    taker = _taker(stages, model)
    source = inputs.read(spark, args, in_order=in_order, **inputs.model_hints(model, taker) | options)
    if not stages:
        return source
    made = last.params.get("bagCol") or last.params["featuresCol"]
    wanted = made if taker is model else taker.getOrDefault(_bag_param(taker))
    for stage in filter(_bag_param, stages):
        stage.clear(stage.idCol)
    df = source.df if wanted == BAG else source.df.drop(wanted).withColumnRenamed(BAG, wanted)
    df = _transformed(df, stages, args.input)
    return replace(source, df=_under_usual_names(df, {made: BAG}, args.input))


def _from_rows(
    spark: SparkSession, args: argparse.Namespace, stages: Sequence[Any], model: Any, last: StageFolder
) -> Source:
    """The stages get the table as it is stored."""
    assemblers = [stage for stage in stages if isinstance(stage, BagAssembler)]
    if flags := [name for name in _reader_flags(args) if name != flag("cutoff") or not assemblers]:
        raise InputError(
            f"{flags[0]} does not apply: the model reads the columns of {args.input} as they are."
        )
    ids, hints = {stage.getIdCol() for stage in assemblers}, inputs.model_hints(model)
    types = hints["model_types"] if hints["assembly"] or model._learned.form.encoder else {}
    texts = dict.fromkeys({*ids, last.params.get("idCol", ID)}, "text")
    options = ReadOptions(model_types=types | texts, model_formats=hints["model_formats"])
    tables = (read_rows(spark, path, args.format, options) for path in inputs.paths_of(args))
    df = reduce(lambda above, below: above.unionByName(below, allowMissingColumns=True), tables)
    if args.where and (df := filtered_rows(df, args.where)) is None:  # type: ignore[assignment]
        raise InputError(f"The filter {args.where!r} names a column that {args.input} lacks.")
    if args.where and df.isEmpty():
        raise no_rows(args.input, args.where)
    for stage in assemblers:
        for param in CARRIED:  # new data may have no labels yet
            if not find_column(df, stage.getOrDefault(param)):
                stage.setParams(**{param: ""})
        stage.setKeepCols([name for name in stage.getKeepCols() or () if find_column(df, name)])
        stage.setCutoff(args.cutoff or stage.getCutoff())
    df = _transformed(df, stages, args.input)
    names = {last.params[param]: usual for param, usual in _USUAL_NAMES.items() if last.params.get(param)}
    if ids and not find_column(df, last.params.get("idCol", ID)):
        names = {name: usual for name, usual in names.items() if usual != ID} | {min(ids): ID}
    id_name = next((name for name, usual in names.items() if usual == ID), ID)
    df = _under_usual_names(df, names, args.input)
    return Source(df, BagMetadata(id_name=id_name, labelled=LABELS_COL in df.columns, own_columns=True))


def _transformed(df: DataFrame, stages: Sequence[Any], data: str) -> DataFrame:
    for stage in stages:
        try:
            with naming(data):
                df = stage.transform(df)
        except (AnalysisException, IllegalArgumentException) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{data} does not fit the pipeline's stage {stage.uid}: {cause}") from None
    return df


def _under_usual_names(df: DataFrame, names: dict[str, str], data: str) -> DataFrame:
    """`names` maps columns to their usual names. The columns that had those names before are dropped."""
    found = {field.name: usual for name, usual in names.items() if (field := find_column(df, name))}
    if BAG not in found.values():
        made = next(name for name, usual in names.items() if usual == BAG)
        raise InputError(f"Neither {data} nor the pipeline gives the column {made!r}, which the model reads.")
    others = [name for name in df.columns if name not in (*found, *found.values(), *OUTPUTS)]
    return df.select(*(column(name).alias(usual) for name, usual in found.items()), *map(column, others))


def _reader_flags(args: argparse.Namespace) -> list[str]:
    return [flag(option.name) for option in public_fields() if getattr(args, option.name) is not None]
