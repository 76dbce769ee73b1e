"""The saved form of a stage: JSON and Parquet that can be read without Spark.

metadata/part-*    one line of JSON: Spark ML's usual fields, the state, and each other file's SHA-256.
                   An array stands in the state as its number, dtype and shape.
data-*/*.parquet   the arrays in pieces: `array` is the number, `piece` the position in it, and `bytes` the
                   values, little-endian and in row-major order.

Format 1 kept the state in state.json, and each array in Parquet files of its own.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_miml import __version__
from spark_miml.errors import InputError
from spark_miml.io.storage.migration import from_format_1, upgraded_state
from spark_miml.io.storage.model_folder import (
    PACKAGE,
    FilesFolder,
    ModelFolder,
    add_generation,
    digest,
    latest_metadata,
    replaceable_files,
)
from spark_miml.io.storage.publish import Files, LocalFileSystem, write_errors

FORMAT_VERSION = 4
_FILE_NAME = re.compile(r"state\.json|(arrays|data-[\w-]+)/[\w.-]+\.parquet")
_PIECE_BYTES = 2**23  # a file holds less than two of these, so that it passes through a small JVM


@dataclass(frozen=True)
class SavedStage:
    name: str  # of the class in spark_miml.ml
    uid: str
    params: dict[str, Any]
    default_params: dict[str, Any]
    state: dict[str, Any] | None  # JSON values, and numpy arrays of numbers inside dicts and lists
    spark_version: str = "3.5.0"


def save_stage(stage: SavedStage, folder: ModelFolder, overwrite: bool) -> None:
    """If this fails or is killed, the folder holds the earlier stage or this one, whole."""
    arrays: list[np.ndarray] = []
    state = _without_arrays(stage.state, arrays)

    def metadata(generation: int, files: dict[str, str]) -> str:
        fields = {
            "class": PACKAGE + stage.name,
            "formatVersion": FORMAT_VERSION,
            "generation": generation,
            "packageVersion": __version__,
            "sparkVersion": stage.spark_version,
            "timestamp": int(time.time() * 1000),
            "uid": stage.uid,
            "paramMap": stage.params,
            "defaultParamMap": stage.default_params,
            "files": files,
            "state": state,
        }
        fields = json.loads(json.dumps(fields))  # as a reader sees them: keys are text, and sort as text
        return json.dumps(fields | {"checksum": _checksum(fields)})

    with write_errors(folder.path):
        add_generation(folder, _tables(arrays), metadata, overwrite)


def load_stage(folder: ModelFolder) -> SavedStage:
    """Read and verify a stage of any format, in today's form."""
    try:
        text = latest_metadata(folder)
        if text is None and not folder.exists():
            raise InputError(f"There is no model at {folder.path}.")
        metadata = _verified_metadata(text, folder.path)
        files = {name: _verified_file(folder, name, sha) for name, sha in metadata["files"].items()}
    except OSError as error:
        raise InputError(f"Cannot read the model at {folder.path}: {error.strerror or error}.") from None
    name, defaults = metadata["class"].removeprefix(PACKAGE), metadata["defaultParamMap"]
    if metadata["formatVersion"] == 1:
        defaults, state = from_format_1(name, defaults, _format_1_state(files))
    else:
        state = upgraded_state(_state(metadata["state"], files), metadata["formatVersion"])
    return SavedStage(name, metadata["uid"], metadata["paramMap"], defaults, state)


def local_folder(path: str | Path) -> FilesFolder:
    return FilesFolder(LocalFileSystem(), str(path))


def is_saved_stage(fs: Files, path: str) -> bool:
    """For `check_target`. Raises InputError, with the cause, if `path` holds more than one of our stages."""
    replaceable_files(FilesFolder(fs, path), overwrite=True)
    return True


def _verified_metadata(text: bytes | None, path: str) -> dict[str, Any]:
    if text is None:
        raise InputError(f"{path} is not a saved model, or is a half-written one: it has no metadata file.")
    try:
        metadata = json.loads(text)
        name, version = str(metadata["class"]), metadata.get("formatVersion")
    except (ValueError, TypeError, KeyError):
        raise InputError(f"The model at {path} is damaged: its metadata cannot be read.") from None
    if not name.startswith(PACKAGE):
        raise InputError(f"{path} holds a {name}, not a spark_miml stage.")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"The model at {path} has format version {version}, newer than the {FORMAT_VERSION} that "
            f"spark_miml {__version__} reads. Upgrade spark_miml."
        )
    if metadata.pop("checksum", None) != _checksum(metadata):
        raise InputError(f"The model at {path} is damaged: its metadata does not match its checksum.")
    if not all(map(_FILE_NAME.fullmatch, metadata["files"])):
        raise InputError(f"The model at {path} is damaged: it lists a file outside its folder.")
    return metadata


def _verified_file(folder: ModelFolder, name: str, expected: str) -> bytes:
    try:
        data = folder.read(name)
    except FileNotFoundError:
        raise InputError(f"The model at {folder.path} is incomplete: {name} is missing.") from None
    if digest(data) != expected:
        raise InputError(f"The model at {folder.path} is damaged: {name} does not match its checksum.")
    return data


def _checksum(metadata: dict[str, Any]) -> str:
    return digest(json.dumps(metadata, sort_keys=True).encode())


def _without_arrays(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` as JSON, with its arrays moved to the end of `arrays`."""
    if isinstance(value, dict):
        return {key: _without_arrays(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_arrays(item, arrays) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind not in "biuf":
        raise TypeError(f"Only arrays of numbers can be saved, not of {value.dtype}.")
    arrays.append(value)
    return {"$array": {"number": len(arrays) - 1, "dtype": value.dtype.name, "shape": value.shape}}


def _with_arrays(value: Any, values_of: Callable[[dict[str, Any]], np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_with_arrays(item, values_of) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return values_of(value["$array"]).reshape(value["$array"]["shape"])
    return {key: _with_arrays(item, values_of) for key, item in value.items()}


def _tables(arrays: list[np.ndarray]) -> Iterator[pa.Table]:
    rows, size = [], 0
    for number, array in enumerate(arrays):
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().view(np.uint8)
        for piece, start in enumerate(range(0, len(data), _PIECE_BYTES)):
            rows.append(
                {"array": number, "piece": piece, "bytes": data[start : start + _PIECE_BYTES].tobytes()}
            )
            size += min(_PIECE_BYTES, len(data) - start)
            if size >= _PIECE_BYTES:
                yield pa.Table.from_pylist(rows)
                rows, size = [], 0
    if rows:
        yield pa.Table.from_pylist(rows)


def _state(state: Any, files: dict[str, bytes]) -> Any:
    pieces: dict[int, dict[int, bytes]] = {}
    while files:
        for row in _parquet(files.popitem()[1]).to_pylist():
            pieces.setdefault(row["array"], {})[row["piece"]] = row["bytes"]

    def values_of(array: dict[str, Any]) -> np.ndarray:
        data = bytearray().join(piece for _, piece in sorted(pieces.pop(array["number"], {}).items()))
        return np.frombuffer(data, np.dtype(array["dtype"]).newbyteorder("<")).astype(array["dtype"])

    return _with_arrays(state, values_of)


def _format_1_state(files: dict[str, bytes]) -> Any:
    def values_of(array: dict[str, Any]) -> np.ndarray:
        parts = [_parquet(files[name])["value"].to_numpy() for name in array["files"]]
        return np.concatenate([np.empty(0, array["dtype"]), *parts])

    return _with_arrays(json.loads(files["state.json"]), values_of) if files else None


def _parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
