"""The saved form of a stage: JSON and Parquet that can be read without Spark.

metadata/part-00000   one line of JSON: Spark ML's usual fields, formatVersion, and each file's SHA-256
state.json            what a model learned; an array stands there as its dtype, shape and files
arrays/*.parquet      the arrays' values in row-major order, in one column called `value`
"""

import hashlib
import json
import posixpath
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_miml import __version__
from spark_miml.errors import InputError
from spark_miml.io.storage.migration import from_format_1
from spark_miml.io.storage.publish import Files

FORMAT_VERSION = 2
METADATA = "metadata/part-00000"
_PACKAGE = "spark_miml.ml."  # stages are saved under their public names, so modules may move
_STATE = "state.json"
_FILE_NAME = re.compile(r"state\.json|arrays/[\w.-]+\.parquet")
_VALUES_PER_FILE = 2**21  # small enough to pass through a small JVM as one row


@dataclass(frozen=True)
class SavedStage:
    name: str  # of the class in spark_miml.ml
    uid: str
    params: dict[str, Any]
    default_params: dict[str, Any]
    state: dict[str, Any] | None  # JSON values, and numpy arrays inside dicts
    spark_version: str = "3.5.0"


def write_stage(stage: SavedStage, folder: Path) -> None:
    """Write to a new folder on this machine."""
    (folder / "metadata").mkdir(parents=True)
    if stage.state is not None:
        (folder / "arrays").mkdir()
        (folder / _STATE).write_text(json.dumps(_stored(stage.state, folder, ())), encoding="utf-8")
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    metadata = {
        "class": _PACKAGE + stage.name,
        "formatVersion": FORMAT_VERSION,
        "packageVersion": __version__,
        "sparkVersion": stage.spark_version,
        "timestamp": int(time.time() * 1000),
        "uid": stage.uid,
        "paramMap": stage.params,
        "defaultParamMap": stage.default_params,
        "files": {path.relative_to(folder).as_posix(): _digest(path.read_bytes()) for path in files},
    }
    (folder / METADATA).write_text(json.dumps(metadata | {"checksum": _checksum(metadata)}) + "\n", "utf-8")


def read_stage(folder: Path, shown: str) -> SavedStage:
    """Read and verify a folder on this machine. Messages call it `shown`."""
    metadata = parse_metadata(
        (folder / METADATA).read_bytes() if (folder / METADATA).is_file() else None, shown
    )
    for name, digest in metadata["files"].items():
        if not (folder / name).is_file():
            raise InputError(f"The model at {shown} is incomplete: {name} is missing.")
        if _digest((folder / name).read_bytes()) != digest:
            raise InputError(f"The model at {shown} is damaged: {name} does not match its checksum.")
    state = _restored(json.loads((folder / _STATE).read_bytes()), folder) if metadata["files"] else None
    name = metadata["class"].removeprefix(_PACKAGE)
    params, defaults = metadata["paramMap"], metadata["defaultParamMap"]
    if metadata["formatVersion"] == 1:
        defaults, state = from_format_1(name, defaults, state)
    return SavedStage(name, metadata["uid"], params, defaults, state)


def parse_metadata(text: bytes | None, shown: str) -> dict[str, Any]:
    if text is None:
        raise InputError(f"{shown} is not a saved model, or is a half-written one: it has no {METADATA}.")
    try:
        metadata = json.loads(text)
        name, version = str(metadata["class"]), metadata.get("formatVersion")
    except (ValueError, TypeError, KeyError):
        raise InputError(f"The model at {shown} is damaged: {METADATA} cannot be read.") from None
    if not name.startswith(_PACKAGE):
        raise InputError(f"{shown} holds a {name}, not a spark_miml stage.")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"The model at {shown} has format version {version}, newer than the {FORMAT_VERSION} that "
            f"spark_miml {__version__} reads. Upgrade spark_miml."
        )
    if metadata.pop("checksum", None) != _checksum(metadata):
        raise InputError(f"The model at {shown} is damaged: {METADATA} does not match its checksum.")
    if not all(map(_FILE_NAME.fullmatch, metadata["files"])):
        raise InputError(f"The model at {shown} is damaged: it lists a file outside its folder.")
    return metadata


def is_saved_stage(fs: Files, path: str) -> bool:
    """Whether `path` holds one of our stages and nothing else, so that replacing it loses nothing."""
    metadata = posixpath.join(path, METADATA)
    if not fs.is_dir(path) or not fs.exists(metadata):
        return False
    visible = {name for name in fs.list(path) if not name.startswith(".")}
    return visible <= {"metadata", "arrays", _STATE} and f'"{_PACKAGE}'.encode() in fs.read_bytes(
        metadata, 200
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(metadata: dict[str, Any]) -> str:
    return _digest(json.dumps(metadata, sort_keys=True).encode())


def _stored(value: Any, folder: Path, keys: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _stored(item, folder, (*keys, key)) for key, item in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    flat, files = value.ravel(), []
    for part, start in enumerate(range(0, flat.size, _VALUES_PER_FILE)):
        files.append(f"arrays/{'.'.join(keys)}-{part:05}.parquet")
        table = pa.table({"value": flat[start : start + _VALUES_PER_FILE]})
        pq.write_table(table, folder / files[-1], use_dictionary=False)
    return {"$array": {"dtype": value.dtype.name, "shape": value.shape, "files": files}}


def _restored(value: Any, folder: Path) -> Any:
    if not isinstance(value, dict):
        return value
    if "$array" not in value:
        return {key: _restored(item, folder) for key, item in value.items()}
    array = value["$array"]
    parts = [pq.ParquetFile(folder / name).read()["value"].to_numpy() for name in array["files"]]
    return np.concatenate([np.empty(0, array["dtype"]), *parts]).reshape(array["shape"])
