"""Saves and loads stages through any path that Spark can open."""

from __future__ import annotations

import posixpath
import tempfile
from pathlib import Path
from typing import Any, Self

from pyspark.errors import AnalysisException
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from spark_miml.errors import InputError
from spark_miml.io.spark.frames import is_connect
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.storage.model_format import (
    METADATA,
    SavedStage,
    is_saved_stage,
    parse_metadata,
    read_stage,
    write_stage,
)
from spark_miml.io.storage.publish import locate, publishing
from spark_miml.ml.params import StageParams


class Persistent(StageParams, MLWritable, MLReadable[Any]):
    """A stage that can be saved. One that has learned something overrides the two state methods."""

    def _to_state(self) -> dict[str, Any] | None:
        return None

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    @classmethod
    def load(cls, path: str) -> Self:
        return cls.read().load(path)

    @classmethod
    def _from_saved(cls, saved: SavedStage, path: str) -> Self:
        if saved.name != cls._saved_name():
            raise InputError(f"{path} holds a {saved.name}, not a {cls.__name__}.")
        stage = cls()
        stage._resetUid(saved.uid)
        if unknown := [name for name in saved.params if not stage.hasParam(name)]:
            raise InputError(
                f"The model at {path} sets the param {unknown[0]!r} of a newer spark_miml. Upgrade it."
            )
        stage._setDefault(
            **{name: value for name, value in saved.default_params.items() if stage.hasParam(name)}
        )
        stage._set(**saved.params)
        if saved.state is not None:
            stage._restore(saved.state)
        return stage

    @classmethod
    def _saved_name(cls) -> str:
        """A user's subclass is saved as the stage that it extends."""
        return next(each.__name__ for each in cls.__mro__ if each.__module__.startswith("spark_miml."))


class _Writer(MLWriter):
    def __init__(self, stage: Persistent) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        """Write aside and publish at the end. MLWriter's own `save` deletes the old model first."""
        stage, path = self._stage, str(path)
        params, defaults = (
            {p.name: v for p, v in each.items()} for each in (stage._paramMap, stage._defaultParamMap)
        )
        saved = SavedStage(
            stage._saved_name(), stage.uid, params, defaults, stage._to_state(), self.sparkSession.version
        )
        fs = FileSystem(self.sparkSession, path)
        with (
            publishing(fs, path, self.shouldOverwrite, is_saved_stage) as staging,
            tempfile.TemporaryDirectory() as work,
        ):
            write_stage(saved, Path(work, "stage"))
            fs.upload(str(Path(work, "stage")), staging)

    def saveImpl(self, path: str) -> None:
        self.save(path)


class _Reader(MLReader[Any]):
    def __init__(self, stage_class: type[Persistent]) -> None:
        super().__init__()
        self._class = stage_class

    def load(self, path: str) -> Persistent:
        return self._class._from_saved(fetch_stage(self.sparkSession, str(path)), str(path))


def fetch_stage(spark: SparkSession, path: str) -> SavedStage:
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work, "stage")
        (_download_over_connect if is_connect(spark) else _download)(spark, path, folder)
        return read_stage(folder, path)


def _download(spark: SparkSession, path: str, folder: Path) -> None:
    fs = FileSystem(spark, path)
    try:
        found = locate(fs, path)
        if not fs.exists(found):
            raise InputError(f"There is no model at {path}.")
        metadata = posixpath.join(found, METADATA)  # checked first, so that no unrelated folder is copied
        parse_metadata(fs.read_bytes(metadata, 2**26) if fs.exists(metadata) else None, path)
        fs.download(found, str(folder))
    except OSError as error:
        raise InputError(f"Cannot read the model at {path}: {error}.") from None


def _download_over_connect(spark: SparkSession, path: str, folder: Path) -> None:
    def fetch(name: str) -> bytes | None:
        try:
            rows = (
                spark.read.format("binaryFile").load(posixpath.join(path, name)).select("content").collect()
            )
        except AnalysisException:
            return None  # reading the folder then says which file is missing
        content = bytes(rows[0][0]) if rows else b""
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        return content

    for name in parse_metadata(fetch(METADATA), path)["files"]:
        fetch(name)
