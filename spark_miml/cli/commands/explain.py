"""`spark-miml explain`."""

import argparse
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_miml.cli import inputs, models, outputs, pipelines, scoring, session, settings
from spark_miml.cli.heat_maps import MOST_PANELS, Panel, file_name, heat_map, require_matplotlib
from spark_miml.cli.record import model_record, recording
from spark_miml.errors import InputError
from spark_miml.io.arrow import to_numpy
from spark_miml.io.schema.bag_table import CUTOFF, ID, ORDER, BagMetadata
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.keys import has_cutoffs, key_columns, time_text
from spark_miml.io.spark.outputs import POSITION, Kind, writing
from spark_miml.io.spark.reader import Source
from spark_miml.io.spark.score_writer import (
    INSTANCE_SCORES,
    PREDICTION,
    PROBABILITY,
    label_values,
    write_rows,
)
from spark_miml.rdd.explanations import instance_rows, score_matrix
from spark_miml.rdd.failures import naming
from spark_miml.rdd.progress import phase

_TABLE = Kind(
    "_spark_miml_explanations", rb'.*"instance".*"label"[^\n]"score"\r', rb'\{.*"instance":.*"score":'
)
_IMAGES = Kind("_spark_miml_heat_maps", b"(?!)", b"(?!)")  # always a folder
_IMAGES_PER_TASK = 200  # the driver holds one task's images at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    models.add_arguments(parser)
    outputs.add_arguments(parser)
    parser.add_argument(
        "--top", metavar="K", type=int, help="only each bag's K best instances for each label"
    )
    parser.add_argument("--heatmaps", metavar="DIR", help="also draw each bag into this folder")
    settings.add_arguments(parser)
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    given, format = settings.read(args), outputs.format_of(args)
    if args.top is not None and args.top < 1:
        raise InputError(f"--top must be at least 1, not {args.top}.")
    if args.heatmaps is not None:
        require_matplotlib()
    with recording(args) as (spark, record):
        outputs.check(spark, args, _TABLE, args.model)
        if args.heatmaps is not None:
            inputs.refuse_overlap(spark, args, args.heatmaps, args.model, written=args.output)
            _IMAGES.check_target(FileSystem(spark, args.heatmaps), args.heatmaps, args.overwrite)
        model = models.load(spark, args.model, given)
        if not model.hasParam("instanceScoresCol"):
            raise InputError(f"explain needs a glocal model, which {args.model} is not.")
        model.setParams(instanceScoresCol=INSTANCE_SCORES)
        source = pipelines.read(spark, args, model, format != "parquet", **given.reader_defaults())
        order = (source.metadata.assembly and source.metadata.assembly.order) or "order"
        info = _info(model, source, order)
        scored = scoring.score(model, source, info, args.input)
        with scored.held() as counts, naming(args.input):
            bags = scoring.with_ids(scored.df).where(F.col(PREDICTION).isNotNull())
            bags = bags.withColumnRenamed(INSTANCE_SCORES, "scores")
            wanted = POSITION, *key_columns(bags), "scores", *["info"] * len(info)
            rows = instance_rows(bags.select(*wanted), model.labels, args.top)
            with phase(spark, f"Writing {args.output}"):
                _write(model, rows, source.metadata, args, format)
            if args.heatmaps is not None:
                with phase(spark, f"Drawing {counts.good:,} bags"):
                    _draw(bags, counts.good, list(map(str, model.labels)), order, args)
        drawn = "" if args.heatmaps is None else f", and drew them in {args.heatmaps}"
        record |= {"model": model_record(spark, args.model), "numBags": counts.good, "numInvalid": counts.bad}
        print(f"Explained {counts.good:,} bags ({counts.bad:,} invalid) into {args.output}{drawn}")


def _info(model: Any, source: Source, order: str) -> list[Column]:
    """The column `info`, if there is any: the instances' info, and their values of the order column."""
    info = model._info(source.df)
    if ORDER not in source.df.columns:
        return [] if info is None else [info.alias("info")]
    fields = [] if info is None else source.df.select(F.inline(info)).columns
    if order.lower() in map(str.lower, fields):
        return [info.alias("info")]

    def entry(value: Column, position: Column) -> Column:
        return F.struct(*(F.get(info, position)[name].alias(name) for name in fields), value.alias(order))

    return [F.transform(ORDER, entry).alias("info")]


def _write(model: Any, rows: DataFrame, metadata: BagMetadata, args: argparse.Namespace, format: str) -> None:
    order = F.struct(POSITION, "label", *([(-F.col("score")).alias("fall")] if args.top else []), "instance")
    id_name = ID if format in ("parquet", "jsonl") else metadata.id_name
    table = model._named_rows(rows.withColumn(POSITION, order), id_name, POSITION)
    with writing(rows, args.output, args.overwrite, _TABLE) as output:
        write_rows(output, table, format, metadata)


def _draw(bags: DataFrame, count: int, labels: list[str], order: str, args: argparse.Namespace) -> None:
    """The workers draw. A label's colours span its scores in all bags, so that the images can be compared."""
    value = PROBABILITY if PROBABILITY in bags.columns else PREDICTION
    caption = Panel.caption if value == PROBABILITY else "predicted {:,.6g}"
    bags = bags.withColumn(value, label_values(bags, value, len(labels)))
    if has_cutoffs(bags):  # ids repeat
        bags = bags.withColumn(ID, F.concat_ws("_", F.col(ID).cast("string"), time_text(F.col(CUTOFF))))

    def extremes(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            scores = score_matrix(batch, len(labels))[0]
            if len(scores := scores[~np.isnan(scores[:, 0])]):
                ends = [np.arange(len(labels)), scores.min(0), scores.max(0)]
                yield pa.record_batch(ends, ["label", "low", "high"])

    ends = bags.select("scores").mapInArrow(extremes, "label long, low double, high double")
    scales = {
        label: (low, high)
        for label, low, high in ends.groupBy("label").agg(F.min("low"), F.max("high")).collect()
    }

    def images(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            scores, offsets = score_matrix(batch, len(labels))
            for row, name in enumerate(batch[ID].cast(pa.string()).fill_null("").to_pylist()):
                p, own = to_numpy(batch[value][row].values), scores[offsets[row] : offsets[row + 1]]
                if not (read := ~np.isnan(own[:, 0])).any():
                    continue
                shown = np.argsort(-p, kind="stable")[:MOST_PANELS] if len(p) > MOST_PANELS else range(len(p))
                panels = [Panel(labels[at], p[at], own[read, at], scales[at], caption) for at in shown]
                info = _fields(batch["info"][row].values) if "info" in batch.schema.names else {}
                info = {name: values[read] for name, values in info.items()}
                yield pa.record_batch([[name], [heat_map(name, panels, info, order)]], [ID, "image"])

    tasks = max(bags.sparkSession.sparkContext.defaultParallelism, count // _IMAGES_PER_TASK)
    wanted = [name for name in (ID, "scores", value, "info") if name in bags.columns]
    drawn = bags.select(wanted).repartition(tasks).mapInArrow(images, f"{ID} string, image binary").persist()
    try:
        drawn.count()  # on every core; the loop below runs one task at a time
        with writing(drawn, args.heatmaps, args.overwrite, _IMAGES) as output:
            taken: set[str] = set()
            for name, image in drawn.toLocalIterator():
                output.fs.write_bytes(posixpath.join(output.path, file_name(name, taken)), bytes(image))
            output.mark()
    finally:
        drawn.unpersist()


def _fields(entries: Any) -> dict[str, np.ndarray]:
    """One bag's info, by field."""
    if entries is None:
        return {}
    return {field.name: to_numpy(own) for field, own in zip(entries.type, entries.flatten(), strict=True)}
