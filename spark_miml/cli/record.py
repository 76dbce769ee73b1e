"""What `--json` writes: one object that tells what a run read, counted, measured and warned of."""

import argparse
import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from spark_miml import __version__
from spark_miml.cli import inputs, session
from spark_miml.errors import CheckFailed
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.storage.chains import stage_folders
from spark_miml.io.storage.model_folder import FilesFolder, latest_metadata
from spark_miml.io.storage.publish import Files, IsOurs, check_target, publishing

log = logging.getLogger("spark_miml")

Record = dict[str, Any]

_PATHS_READ = ("model", "against", "splits", "config")
_PATHS_WRITTEN = ("output", "report", "heatmaps", "heatmap")
_IDENTITY_DIGITS = 12


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


@contextmanager
def recording(args: argparse.Namespace) -> Iterator[tuple[SparkSession, Record]]:
    """A command's session, and a record for it to fill. It is written if the run ends with status 0 or 3."""
    record: Record = {}
    warnings, start = _Warnings(), time.monotonic()

    def write(failed_check: str | None) -> None:
        if args.json is None:
            return
        whole = {
            "program": "spark-miml",
            "version": __version__,
            "command": args.command,
            "status": 0 if failed_check is None else 3,
            "failedCheck": failed_check,
            "inputs": session.input_names(args),
            "flags": {name: value for name, value in vars(args).items() if _is_given_flag(name, value)},
            **record,
            "warnings": list(dict.fromkeys(warnings.texts)),
            "seconds": round(time.monotonic() - start, 1),
        }
        text = json.dumps(whole, indent=2, ensure_ascii=False, default=str)
        write_file(spark, args.json, text + "\n", _is_record)

    log.addHandler(warnings)
    try:
        with session.spark_session(args) as spark:
            if args.json is not None:
                check_file(spark, args, "json", _is_record)
            try:
                yield spark, record
            except CheckFailed as failure:
                write(str(failure))
                raise
            write(None)
    finally:
        log.removeHandler(warnings)


def _is_given_flag(name: str, value: object) -> bool:
    """The master's address is left out, since it may hold a password."""
    is_given = value is not None and value is not False and value != []
    return is_given and name not in ("command", "input", "inputs", "params", "master")


def _is_record(fs: Files, path: str) -> bool:
    opening = rb'\{\s*("program": "spark-miml"|"numBags":)|$'
    return not fs.is_dir(path) and bool(re.match(opening, fs.read_bytes(path, 100)))


def check_file(spark: SparkSession, args: argparse.Namespace, flag: str, is_ours: IsOurs) -> None:
    """Refuse, before the work, the path of a file that a command writes beside its result."""
    path = getattr(args, flag)
    if hasattr(args, "input"):
        inputs.refuse_overlap(spark, args, path, *(getattr(args, name, "") for name in _PATHS_READ))
        for other in filter(None, (getattr(args, name, "") for name in _PATHS_WRITTEN if name != flag)):
            if not other.startswith(inputs.TABLE):
                inputs.refuse_overlap(spark, args, path, written=other)
    check_target(FileSystem(spark, path), path, True, is_ours)


def write_file(spark: SparkSession, path: str, text: str, is_ours: IsOurs) -> None:
    fs = FileSystem(spark, path)
    with publishing(fs, path, True, is_ours) as staging:
        fs.write_bytes(staging, text.encode(errors="backslashreplace"))


def model_record(spark: SparkSession, path: str) -> Record:
    """Its `id` is the end of the saved model's checksum: the same for a copy, and new with each saving."""

    def folder(own: str) -> FilesFolder:
        return FilesFolder(FileSystem(spark, own), own)

    *_, last = stage_folders(folder, FileSystem(spark, path).absolute(path))
    metadata = json.loads(latest_metadata(folder(last.path)) or b"")
    return {"path": path, "id": metadata["checksum"][-_IDENTITY_DIGITS:]}
