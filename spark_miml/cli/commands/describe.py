"""`spark-miml describe`."""

import argparse
from collections import Counter
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_miml.cli import inputs, session
from spark_miml.cli.record import Record, recording
from spark_miml.cli.tables import aligned
from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    ID,
    INFO,
    LABELS_COL,
    STANDARD,
    SUBJECT,
    UNKNOWN_COL,
    BagMetadata,
)
from spark_miml.io.schema.fields import type_word
from spark_miml.io.spark.frames import arrow_schema, record_fields
from spark_miml.io.spark.inspection import Inspection, inspect
from spark_miml.io.spark.keys import has_cutoffs, key_columns, time_text
from spark_miml.io.spark.reader import Source
from spark_miml.io.spark.score_writer import label_values
from spark_miml.rdd.progress import phase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with recording(args) as (spark, record):
        source = inputs.read(spark, args, in_order=False)
        with phase(spark, "Counting"):
            found = inspect(source.df)
            if args.bad_bags != "keep":
                found.refuse_faults(args.input)
            if not found.sizes:
                raise InputError(f"{args.input} has no valid bags.")
            light = _with_hashed_bags(source.df).persist()
            try:
                record |= _about_bags(found, source.metadata) | _about_keys(light)
                if args.target_cols is None:
                    record |= _about_labels(light, source.metadata, found.count)
                else:
                    record |= _about_targets(light, source.metadata, found.count)
            finally:
                light.unpersist()
        if assembly := source.metadata.assembly:
            record |= {"order": assembly.order, "timeZone": assembly.time_zone, "window": assembly.window}
        record["columns"] = _about_columns(source, found)
    print("\n".join(f"{name}: {text}" for name, text in _lines(record).items()))
    if columns := [[*list(row.values())[:3], _percent(row["missing"])] for row in record["columns"]]:
        print("\n" + aligned(["column", "of each", "taken as", "missing"], columns))
    if labels := [[r["label"], r["bags"], _percent(r["share"]), r["unknown"]] for r in record["byLabel"]]:
        print("\n" + aligned(["label", "bags", "share", "unknown"], labels))
    if targets := record.get("byTarget"):
        print("\n" + aligned(list(targets[0]), [list(row.values()) for row in targets]))


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _lines(facts: Record) -> dict[str, str]:
    def counts(names: dict[str, str]) -> dict[str, str]:
        return {text: f"{facts[name]:,}" for text, name in names.items() if name in facts}

    lines = {"bags": f"{facts['numBags'] + facts['numInvalid']:,}"}
    if facts["numInvalid"]:
        lines["invalid bags"] = f"{facts['numInvalid']:,} (bag {facts['firstFault']})"
    lines |= counts({"instances": "numInstances"})
    lines["bag size"] = "min {min}, median {median:g}, mean {mean:.2f}, max {max}".format(**facts["bagSize"])
    lines |= counts({"features": "numFeatures"})
    if (constant := facts["constantFeatures"]) is not None:
        lines["constant features"] = f"{len(constant):,}" + (
            f" ({inputs.abridged(constant)})" * bool(constant)
        )
    lines |= counts({"duplicate bags": "numDuplicates", "repeated ids": "numRepeatedIds"})
    lines |= counts({"subjects": "numSubjects"})
    if "cutoffs" in facts:
        lines["cut-offs"] = f"{facts['numCutoffs']:,} ({' to '.join(dict.fromkeys(facts['cutoffs']))})"
    settled = {"ordered by": "order", "time zone": "timeZone", "window": "window"}
    lines |= {text: facts[name] for text, name in settled.items() if facts.get(name)}
    kind, rows = ("targets", facts["byTarget"]) if "byTarget" in facts else ("labels", facts["byLabel"])
    lines[kind] = f"{len(rows):,}"
    if facts["byLabel"]:
        lines["labels per bag"] = f"{facts['labelsPerBag']:.2f}"
    return lines | counts({"bags with no label": "numWithoutLabel", "unlabelled bags": "numUnlabelled"})


def _with_hashed_bags(df: DataFrame) -> DataFrame:
    """The usual columns, with a hash of each bag's instances, in any order, in place of the bag."""
    hashes = F.sort_array(F.transform(BAG, lambda instance: F.xxhash64(instance)))
    others = [name for name in (*STANDARD, SUBJECT, CUTOFF) if name in df.columns and name != BAG]
    return df.select(*others, F.when(F.size(BAG) > 0, F.xxhash64(hashes)).alias(BAG))


def _about_bags(found: Inspection, metadata: BagMetadata) -> Record:
    sizes = sorted(found.sizes)
    ranks = np.cumsum([found.sizes[size] for size in sizes])
    middle = np.searchsorted(ranks, [(ranks[-1] + 1) // 2, ranks[-1] // 2 + 1])
    median, mean = (sizes[middle[0]] + sizes[middle[1]]) / 2, found.instances / int(ranks[-1])
    names = metadata.feature_names or range(found.width)
    constant = [names[at] for at in np.setdiff1d(np.arange(found.width), found.varying).tolist()]
    return {
        "numBags": found.count - found.bad,
        "numInvalid": found.bad,
        "firstFault": found.first_fault,
        "numInstances": found.instances,
        "bagSize": {"min": sizes[0], "median": median, "mean": mean, "max": sizes[-1]},
        "numFeatures": found.width,
        "constantFeatures": None if found.first_instance is None else constant,
    }


def _about_keys(df: DataFrame) -> Record:
    """A duplicate has the same instances as an earlier bag, in any order. An id repeats within a cut-off."""
    facts = {"numDuplicates": F.count(BAG) - F.count_distinct(BAG)}
    if ID in df.columns:
        facts["numRepeatedIds"] = F.count(ID) - F.count_distinct(*key_columns(df))
    if SUBJECT in df.columns or key_columns(df) == [ID, CUTOFF]:
        facts["numSubjects"] = F.count_distinct(SUBJECT if SUBJECT in df.columns else ID)
    if has_cutoffs(df):
        facts["numCutoffs"] = F.count_distinct(CUTOFF)
        facts["cutoffs"] = F.array_compact(F.array(time_text(F.min(CUTOFF)), time_text(F.max(CUTOFF))))
    return dict(zip(facts, df.select(*facts.values()).collect()[0], strict=True))


def _about_columns(source: Source, found: Inspection) -> list[Record]:
    """How the fields of records, the instances' info and the bags' own columns were taken."""
    rows: list[tuple[str, str, str, float | None]] = []
    schema, assembly = arrow_schema(source.bags.schema), source.metadata.assembly
    formats = assembly.formats if assembly else {}
    for at, field in enumerate(schema.field(BAG).type.value_type if record_fields(source.df) else ()):
        missing = float(found.missing[at] / max(found.instances, 1))
        written = f", written as {formats[field.name]}" if field.name in formats else ""
        rows.append((field.name, "instance", type_word(field.type) + written, missing))
    for field in schema.field(INFO).type.value_type if INFO in schema.names else ():
        rows.append((field.name, "instance", "info, no feature", None))
    own = [field for field in schema if field.name not in (*STANDARD, SUBJECT, INFO, *key_columns(source.df))]
    rows += [(field.name, "bag", type_word(field.type), None) for field in own]
    return [dict(zip(("column", "ofEach", "takenAs", "missing"), row, strict=True)) for row in rows]


def _about_labels(df: DataFrame, metadata: BagMetadata, count: int) -> Record:
    def frequencies(name: str) -> Counter[Any]:
        if name not in df.columns:
            return Counter()
        rows = df.select(F.explode(F.array_distinct(name)).alias("label")).dropna().groupBy("label").count()
        return Counter({row[0]: row[1] for row in rows.collect()})

    applies, unknown = frequencies(LABELS_COL), frequencies(UNKNOWN_COL)
    names = sorted(
        {*applies, *unknown, *(metadata.label_names or ())}, key=lambda name: (-applies[name], str(name))
    )
    if not names:
        return {"byLabel": []}
    labelled, bare = df.select(F.count(LABELS_COL), F.count_if(F.size(LABELS_COL) == 0)).collect()[0]
    return {
        "labelsPerBag": applies.total() / max(labelled, 1),
        "numWithoutLabel": bare,
        "numUnlabelled": count - labelled,
        "byLabel": [
            {"label": name, "bags": applies[name], "share": applies[name] / count, "unknown": unknown[name]}
            for name in names
        ],
    }


def _about_targets(df: DataFrame, metadata: BagMetadata, count: int) -> Record:
    names, value = metadata.label_names or [], F.col("col")
    facts = {"unknown": count - F.count(value), "zeros": F.count_if(value == 0), "min": F.min(value)}
    facts |= {"median": F.percentile_approx(value, 0.5), "mean": F.mean(value), "max": F.max(value)}
    values = df.select(F.posexplode(label_values(df, LABELS_COL, len(names))))
    rows = sorted(values.groupBy("pos").agg(*facts.values()).collect())
    by_target = [{"target": names[at], **dict(zip(facts, own, strict=True))} for at, *own in rows]
    return {"byLabel": [], "byTarget": by_target}
