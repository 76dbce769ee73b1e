"""`spark-miml score`."""

import argparse
import logging
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, DoubleType, NullType, StructField, StructType

from spark_miml.cli import inputs, models, outputs, pipelines, scoring, session, settings
from spark_miml.cli.record import Record, model_record, recording
from spark_miml.core.outputs.novelty import UNUSUAL
from spark_miml.errors import CheckFailed, EmptyInput, InputError
from spark_miml.io.schema.assembly import ASSEMBLY
from spark_miml.io.schema.bag_table import BAG, CUTOFF, ID, LABELS_COL, ORDER, UNKNOWN_COL, BagMetadata
from spark_miml.io.schema.columns import Header, folded, items_of
from spark_miml.io.schema.options import flag, listed
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.keys import cutoff_columns, has_cutoffs, key_columns
from spark_miml.io.spark.outputs import POSITION, SCORES, writing
from spark_miml.io.spark.rankings import LABEL, LONG_COLUMNS, MODEL, long_table
from spark_miml.io.spark.reader import Source
from spark_miml.io.spark.score_writer import (
    KEY_INSTANCES,
    NOVELTY,
    REASONS,
    UNUSUAL_FEATURE,
    Scores,
    reason_columns,
    with_flat_reasons,
    write_rows,
)
from spark_miml.io.spark.tables import TABLE, CatalogTable, Destination, PartitionedFolder
from spark_miml.ml.base.explanations import ExplainingModel, label_array
from spark_miml.ml.evaluation import labels_left_out
from spark_miml.rdd.failures import naming
from spark_miml.rdd.predictions import OUTPUTS
from spark_miml.rdd.progress import phase
from spark_miml.rdd.tally import Tally

log = logging.getLogger("spark_miml")

_INFO = "_info"
_MOVED_FEATURES = 3
_MOST_REASONS = 100  # each makes two columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    models.add_arguments(parser)
    outputs.add_arguments(parser)
    parser.add_argument("--keep", metavar="COLS", help="input columns to carry into the output")
    parser.add_argument(
        "--reasons", metavar="K", type=int, help="add the K features that moved each label's score most"
    )
    parser.add_argument("--explain", action="store_true", help="add the key instance of each predicted label")
    parser.add_argument(
        "--instance-scores", action="store_true", help="add each instance's score for each label"
    )
    parser.add_argument(
        "--complete", action="store_true", help="fill in the input's unknown labels, given its known ones"
    )
    parser.add_argument("--novelty", action="store_true", help="add how unusual each bag is, and in what")
    parser.add_argument("--long", action="store_true", help="a row for each bag and label, with its rank")
    parser.add_argument("--top", metavar="N", type=int, help="only each label's N best bags; implies --long")
    parser.add_argument(
        "--partition-by", metavar="COLS", help="write only the partitions that get rows, and keep the others"
    )
    parser.add_argument("--allow-empty", action="store_true", help="an input without rows is no error")
    parser.add_argument(
        "--max-unusual",
        metavar="SHARE",
        type=float,
        help="if a larger share of the bags is unusual, write nothing and exit with 3",
    )
    settings.add_arguments(parser)
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    given, format = settings.read(args), outputs.format_of(args)
    args.long = args.long or args.top is not None
    _check_flags(args, format)
    with recording(args) as (spark, record):
        destination = _checked_destination(spark, args)
        model = models.load(spark, args.model, given)
        record["model"] = model_record(spark, args.model)
        _set_outputs(model, args)
        source = _read(spark, args, model, format, given.reader_defaults())
        scored, scores = _scores(model, source, args, format)
        df = with_flat_reasons(scores.df) if args.reasons else scores.df
        if args.long:
            within = list(dict.fromkeys([*cutoff_columns(df), *_partition_columns(args)]))
            df = long_table(scores, label_array(model), record["model"]["id"], within, args.top)

        def check() -> None:
            _record_and_judge(scored.counts(args.allow_empty), NOVELTY in scored.df.columns, args, record)

        if destination:
            _write_to_destination(df.drop(POSITION), destination, args.input, check)
        else:
            with writing(df, args.output, args.overwrite, SCORES) as output:
                with naming(args.input), phase(spark, "Scoring"):
                    if args.long:
                        write_rows(output, df, format, source.metadata)
                    else:
                        scores.write(output, format)
                check()
        print(f"Scored {record['numBags']:,} bags ({record['numInvalid']:,} invalid) into {args.output}")
        if record["numUnusual"] is not None:
            print(_about_unusual_bags(record))


def _check_flags(args: argparse.Namespace, format: str) -> None:
    for name, most in (("top", 2**31 - 1), ("reasons", _MOST_REASONS)):
        if (count := getattr(args, name)) is not None and not 1 <= count <= most:
            raise InputError(f"{flag(name)} must be at least 1 and at most {most:,}, not {count}.")
    if args.max_unusual is not None and not 0 <= args.max_unusual <= 1:
        raise InputError(f"--max-unusual is a share from 0 to 1, such as 0.1, not {args.max_unusual:g}.")
    if args.partition_by is not None and not _partition_columns(args):
        raise InputError("--partition-by names no column.")
    if args.partition_by and format != "parquet":
        raise InputError(f"--partition-by needs a table or a Parquet folder, and {args.output} is {format}.")
    for name in ("explain", "instance_scores", "complete"):
        if args.long and getattr(args, name):
            raise InputError(f"{flag(name)} does not go with --long or --top, which write plain columns.")


def _partition_columns(args: argparse.Namespace) -> list[str]:
    return list(map(str, items_of(args.partition_by)))


def _checked_destination(spark: SparkSession, args: argparse.Namespace) -> Destination | None:
    """None for an output of files that are replaced all together."""
    is_table = args.output.startswith(TABLE)
    if not is_table and not args.partition_by:
        outputs.check(spark, args, SCORES, args.model)
        return None
    if not is_table:
        inputs.refuse_overlap(spark, args, args.output, args.model)
    kind = CatalogTable if is_table else PartitionedFolder
    destination = kind(spark, args.output, _partition_columns(args), args.overwrite)
    destination.check()
    return destination


def _write_to_destination(
    df: DataFrame, destination: Destination, data: str, check: Callable[[], None]
) -> None:
    """Spark's writer publishes as it ends, so the scores are held and checked before it starts."""
    destination.check_columns(df)
    with scoring.holding(df, data):
        check()
        with phase(df.sparkSession, f"Writing {destination.name}"):
            destination.write(df)


def _set_outputs(model: Any, args: argparse.Namespace) -> None:
    asked = {
        name: flag(name) for name in (output.flag for output in OUTPUTS.values()) if getattr(args, name, 0)
    }
    if args.complete and model._learned.floors is not None:
        raise InputError(f"--complete fills in labels, and {args.model} predicts numeric targets.")
    if args.reasons:
        if not isinstance(model, ExplainingModel):
            raise InputError(f"--reasons needs a glocal model, which {args.model} is not.")
        model._learned.reasons(model.featureNames)  # refuses a model that can give none
    # Where the model can measure novelty it always does, for the closing message.
    if args.max_unusual is not None or model._learned.novelty is not None:
        asked.setdefault(NOVELTY, "--max-unusual")
    for name, output in OUTPUTS.items():
        if output.flag in asked:
            if not model.hasParam(f"{name}Col"):
                raise InputError(f"{asked[output.flag]} needs a glocal model, which {args.model} is not.")
            model.setParams(**{f"{name}Col": name})


def _wanted_columns(args: argparse.Namespace) -> list[Any]:
    """The columns of the input that the flags name. The cut-off is carried in any case."""
    own = (CUTOFF, *((LABEL, MODEL) if args.long else ()))
    return [*items_of(args.keep), *(name for name in _partition_columns(args) if name.lower() not in own)]


def _read(spark: SparkSession, args: argparse.Namespace, model: Any, format: str, defaults: Record) -> Source:
    options = defaults | {"carried": _wanted_columns(args)}
    try:
        return pipelines.read(spark, args, model, format != "parquet" and not args.long, **options)
    except EmptyInput as error:
        if not args.allow_empty or error.name != args.input:  # one empty file says nothing of the others
            raise
        log.warning(error)
    return _no_bags(spark, model, list(map(str, _wanted_columns(args))))


def _no_bags(spark: SparkSession, model: Any, kept: list[str]) -> Source:
    """Empty columns that the model takes. They give an output that has its header or its schema."""
    numbers, schema = ArrayType(DoubleType()), model._learned.form.schema
    types: dict[str, DataType | str] = dict.fromkeys([ID, *kept], "string")
    types[LABELS_COL] = ArrayType(model._label_type.carrier)
    types[BAG] = ArrayType(numbers) if model.hasParam("bagCol") else numbers
    if schema:
        types[BAG] = ArrayType(StructType([StructField(name, NullType()) for name in schema.names]))
        types |= {CUTOFF: "date"} if schema.event_time else {}
    df = spark.range(0).select(*(F.lit(None).cast(kind).alias(name) for name, kind in types.items()))
    assembly = model._assembly
    df = df.withMetadata(BAG, {ASSEMBLY: assembly.to_json()} if assembly else {})
    return Source(df, BagMetadata(id_name=assembly.ids[0] if assembly and len(assembly.ids) == 1 else ID))


def _scores(
    model: Any, source: Source, args: argparse.Namespace, format: str
) -> tuple[scoring.Scored, Scores]:
    """The second has only the columns that are wanted."""
    kept = _kept(source, args, format)
    by_order = args.explain and ORDER in source.df.columns
    # Under stand-in names, no kept column can be taken for one of the model's.
    carried = [column(name).alias(f"_kept{at}") for at, name in enumerate(kept.values())]
    carried += [column(ORDER)] if by_order else []
    if args.explain and (info := model._info(source.df)) is not None:
        carried.append(info.alias(_INFO))
        model.setParams(instanceInfoCol=_INFO)
    known: list[str] = []
    if args.complete:
        source, known = _with_known_labels(model, source, args.input)
    scored = scoring.score(model, source, [*carried, *map(column, known)], args.input, args.reasons)
    dropped = [*known, _INFO, *(() if args.novelty else (NOVELTY, UNUSUAL_FEATURE))]
    df = _named(_with_order(scored.df) if by_order else scored.df, list(kept), dropped)
    for name in _partition_columns(args):
        if name.lower() == CUTOFF and not has_cutoffs(df):
            raise InputError(f"--partition-by: the bags of {args.input} have no cut-off.")
    names = [*cutoff_columns(source.df), *kept]
    return scored, Scores(df, model.labels, names, source.metadata, args.reasons or 0)


def _record_and_judge(counts: Tally, has_novelty: bool, args: argparse.Namespace, record: Record) -> None:
    most_first = sorted(counts.unusual.items(), key=lambda item: (-item[1], item[0] or ""))
    record |= {
        "numBags": counts.good,
        "numInvalid": counts.bad,
        "numUnusual": counts.unusual.total() if has_novelty else None,
        "unusualFeatures": [{"feature": name, "numBags": count} for name, count in most_first],
    }
    if args.max_unusual is not None and counts.unusual.total() / max(counts.good, 1) > args.max_unusual:
        raise CheckFailed(
            f"{_about_unusual_bags(record)} That is more than --max-unusual {args.max_unusual:g} allows, so "
            f"{args.output} was not written."
        )


def _about_unusual_bags(record: Record) -> str:
    """A line that counts them, and names the features that moved most."""
    count = record["numUnusual"]
    line = (
        f"Unusual bags: {count:,} ({count / max(record['numBags'], 1):.1%}; among bags like those in "
        f"training, about {1 - UNUSUAL:.0%})."
    )
    moved = ", ".join(
        f"{'all features' if own['feature'] is None else repr(own['feature'])} in {own['numBags']:,}"
        for own in record["unusualFeatures"][:_MOVED_FEATURES]
    )
    return f"{line} Moved most: {moved}." if count else line


def _with_known_labels(model: Any, source: Source, data: str) -> tuple[Source, list[str]]:
    """Point the model at the input's labels. Also returns the columns that completion reads."""
    inputs.require_labels(source, data)
    df, declared = source.df, set(map(str, source.metadata.label_names or model.labels))
    if left_out := labels_left_out(df, LABELS_COL, model.labels):
        unknown = F.array(*map(F.lit, left_out))
        if UNKNOWN_COL in df.columns:
            unknown = F.array_union(F.coalesce(F.col(UNKNOWN_COL), unknown), unknown)
        df = df.withColumn(UNKNOWN_COL, unknown)
    elif absent := [label for label in model.labels if str(label) not in declared]:
        log.warning(f"{data} never mentions {listed(absent)}, so these count as absent, not as unknown.")
    model.setParams(labelCol=LABELS_COL, unknownLabelsCol=UNKNOWN_COL if UNKNOWN_COL in df.columns else "")
    read = {LABELS_COL, UNKNOWN_COL, model.getGroupCol()} - set(key_columns(df))
    return Source(df, source.metadata), [name for name in df.columns if name in read]


def _kept(source: Source, args: argparse.Namespace, format: str) -> dict[str, str]:
    """The name in the output of each column to carry, and its name in the input."""
    names = [name for name in source.df.columns if name != ORDER]
    as_table = format in ("csv", "tsv")
    if ID not in names and args.keep is None and not as_table and not args.long:
        # Nothing else would tell which scores belong to which bag.
        return {name: name for name in names if name not in (*OUTPUTS, *cutoff_columns(source.df))}
    id_name = source.metadata.id_name
    own = {name: name for name in names} | ({id_name: ID} if ID in names and folded(id_name) != ID else {})
    header = Header(list(own), args.input)
    for name in _wanted_columns(args):
        if header.find(str(name)) is None and name in (source.metadata.feature_names or ()):
            raise InputError(
                f"{name!r} cannot be kept: it is a feature, with a value for each instance and not each bag."
            )
    partitions = _wanted_columns(args)[len(items_of(args.keep)) :]
    places = [*header.many(args.keep, "keep"), *header.many(partitions or None, "partition_by")]
    chosen = [header.names[at] for at in places]
    taken = [*OUTPUTS, POSITION, *(LONG_COLUMNS if args.long else ())]
    taken += [REASONS, *reason_columns(F.col(REASONS), args.reasons)] if args.reasons else []
    for name in chosen:
        if name.lower() in map(str.lower, taken):
            raise InputError(f"{name!r} cannot be kept: the output has a column of that name.")
    chosen = [name for name in chosen if name not in key_columns(source.df)]
    return {name: own[name] for name in chosen if not (as_table and own[name] == ID)}


def _named(df: DataFrame, kept: list[str], dropped: list[str]) -> DataFrame:
    df = df.drop(*dropped)
    names = {f"_kept{at}": name for at, name in enumerate(kept)}
    return df.toDF(*(names.get(name, name) for name in df.columns))


def _with_order(df: DataFrame) -> DataFrame:
    """Give each key instance its value of the order column, beside its position."""

    def extended(key: Any) -> Any:
        return key.withField("order", F.get(ORDER, key["instance"]))

    return df.withColumn(KEY_INSTANCES, F.transform(KEY_INSTANCES, extended)).drop(ORDER)
