"""Runs the readers on this machine."""

import json
import os
import tempfile
from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa
import pyarrow.dataset as ds

from spark_miml.errors import InputError
from spark_miml.io.formats.detection import (
    InputFiles,
    check_expansion,
    committed_names,
    data_files,
    refuse_lake_folders,
)
from spark_miml.io.formats.lines import load_lines
from spark_miml.io.formats.parquet import (
    SPARK_SCHEMA,
    damaged_parquet,
    refuse_other_features,
    row_number_columns,
)
from spark_miml.io.frame import LocalFrame
from spark_miml.io.schema.bag_table import SPARK_FIELD
from spark_miml.io.storage.publish import LocalFileSystem


class LocalExecutor:
    """A `detection.Executor` whose frames are in memory."""

    def file_system(self, path: str) -> LocalFileSystem:
        return LocalFileSystem()

    def spread(self, table: pa.Table) -> LocalFrame:
        return LocalFrame(table)

    def lines(self, inputs: InputFiles, encoding: str | None) -> LocalFrame:
        return LocalFrame(load_lines(inputs, encoding, False))

    def files(self, inputs: InputFiles) -> LocalFrame:
        return LocalFrame(
            pa.table({"path": inputs.files, "content": pa.nulls(len(inputs.files), pa.binary())})
        )

    def parquet(self, inputs: InputFiles) -> tuple[LocalFrame, Collection[str]]:
        with tempfile.TemporaryDirectory() as folder:
            try:
                files, base = list(inputs.files), inputs.base
                if not isinstance(inputs.fs, LocalFileSystem):  # a file of labels, for bags that Spark reads
                    files, base = [os.path.join(folder, os.path.basename(file)) for file in files], folder
                    for file, copy in zip(inputs.files, files, strict=True):
                        inputs.fs.download(file, copy)
                dataset = _dataset(files, base, inputs.path)
                table = dataset.to_table()
                partitions = set(table.column_names).difference(
                    *(fragment.physical_schema.names for fragment in dataset.get_fragments())
                )
                written = json.loads(
                    (table.schema.metadata or {}).get(SPARK_SCHEMA.encode(), '{"fields": []}')
                )
            except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
                raise damaged_parquet(inputs.path, error) from None
        partitions |= set(row_number_columns((table.schema.metadata or {}).get(b"pandas")))
        notes = {field["name"]: {SPARK_FIELD: json.dumps(field)} for field in written["fields"]}
        schema = pa.schema([field.with_metadata(notes.get(field.name, {})) for field in table.schema])
        return LocalFrame(pa.table(table.columns, schema=schema)), partitions


def _dataset(paths: list[str], base: str, name: str) -> ds.Dataset:
    fs = LocalFileSystem()
    committed = committed_names(fs, base)

    def leaves(path: str) -> list[str]:
        if fs.is_dir(path):
            return [leaf for child in data_files(fs, path) for leaf in leaves(child)]
        return [fs.absolute(path)] if committed is None or os.path.basename(path) in committed else []

    if not (files := [leaf for path in paths for leaf in leaves(path)]):
        raise InputError(f"{name} holds no data files.")
    refuse_lake_folders(fs, set(map(os.path.dirname, files)))
    dataset = ds.dataset(files, format="parquet", partitioning="hive", partition_base_dir=fs.absolute(base))
    schemas = (fragment.physical_schema for fragment in dataset.get_fragments())
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):  # then each file is cast to the first one's types
        merged = pa.unify_schemas([dataset.schema, *schemas], promote_options="permissive")
        dataset = ds.FileSystemDataset(
            list(dataset.get_fragments()), merged, dataset.format, dataset.filesystem
        )
    notes = {fragment.path: fragment.physical_schema.metadata or {} for fragment in dataset.get_fragments()}
    refuse_other_features({file: own.get(SPARK_SCHEMA.encode()) for file, own in notes.items()})
    footers = (fragment.metadata for fragment in dataset.get_fragments())
    groups = (footer.row_group(at) for footer in footers for at in range(footer.num_row_groups))
    values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    check_expansion(values, sum(map(fs.size, files)), name)
    return dataset
