"""JSON Lines and Parquet as Arrow tables on one machine."""

import json
import os
import tempfile
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from spark_miml.errors import InputError
from spark_miml.io.formats import jsonl
from spark_miml.io.formats.detection import Found, load
from spark_miml.io.formats.text import LineError, encoding_of, split_lines
from spark_miml.io.schema.options import ReadOptions
from spark_miml.io.storage.publish import LocalFileSystem

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def load_jsonl(found: Found, options: ReadOptions) -> tuple[pa.Table, dict[str, Any]]:
    """The table, and the names of features and labels that it declares."""
    files, survey = [], jsonl.Survey()
    for path in found.files:
        data = load(found.fs, path)
        try:
            files.append(list(split_lines(data, encoding_of(data[:100_000], options.encoding, path))))
            survey.add(jsonl.survey(files[-1], options), found.path)
        except LineError as error:
            raise error.within(path) from None
    schema = survey.schema(found.path)
    try:
        tables = [table for lines in files for table in jsonl.tables(lines, schema, options)]
    except LineError as error:
        raise error.within(found.path) from None
    return pa.concat_tables(tables), survey.names


def load_parquet(found: Found) -> tuple[pa.Table, dict[str, dict[str, Any]], list[str]]:
    """The table, the Spark metadata of each column, and the columns that are folder names."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            files = list(found.files)
            if not isinstance(found.fs, LocalFileSystem):
                files = [os.path.join(folder, os.path.basename(file)) for file in found.files]
                for file, copy in zip(found.files, files, strict=True):
                    found.fs.download(file, copy)
            if os.path.isdir(files[0]):
                dataset = ds.dataset(os.path.dirname(files[0]), format="parquet", partitioning="hive")
                partitions = dataset.partitioning.schema.names
            else:
                dataset, partitions = ds.dataset(files, format="parquet"), []
            table = dataset.to_table()
        except (pa.ArrowException, OSError) as error:
            raise damaged_parquet(found.path, error) from None
    fields = json.loads((table.schema.metadata or {}).get(_SPARK_SCHEMA, '{"fields": []}'))["fields"]
    return table, {field["name"]: field["metadata"] for field in fields}, partitions


def damaged_parquet(path: str, error: Any) -> InputError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")[:300]
    return InputError(f"{path} cannot be read as Parquet; it may be damaged or cut short ({cause}).")
