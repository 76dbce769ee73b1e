"""Turns what training learned into JSON values and arrays, and back.

A dataclass marked `@saved("name")` is stored as a dict of its fields with `"$type": "name"`. That name and
the fields' names are part of the model format; the class's own name and module are not. A field that a
saved dict lacks takes its default. An object that is reached twice is stored once, and then as
`{"$same": "path.of.keys"}`.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from spark_miml.errors import InputError

T = TypeVar("T")

_CLASSES: dict[str, Any] = {}
_NAMES: dict[type, str] = {}
_CSR_PARTS = ("data", "indices", "indptr")


def saved(name: str) -> Callable[[type[T]], type[T]]:
    """Marks a dataclass as part of the model format. Its arrays may lie in dicts, but not in lists."""

    def register(cls: type[T]) -> type[T]:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def saved_parts(root: Any) -> list[Any]:
    """Every `@saved` object within `root`, once."""
    found: dict[int, Any] = {}

    def visit(value: Any) -> None:
        if type(value) in _NAMES and id(value) not in found:
            found[id(value)] = value
            value = {each.name: getattr(value, each.name) for each in fields(value)}
        for item in value.values() if isinstance(value, dict) else ():
            visit(item)

    visit(root)
    return list(found.values())


def to_state(root: Any) -> Any:
    paths: dict[int, str] = {}

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {key: encode(item, f"{path}.{key}") for key, item in value.items()}
        if sparse.issparse(value):
            parts = {name: getattr(value, name) for name in _CSR_PARTS}
            return {"$type": "csr", "shape": list(value.shape), **parts}
        if type(value) not in _NAMES:
            return value.item() if isinstance(value, np.generic) else value
        if paths.setdefault(id(value), path) != path:
            return {"$same": paths[id(value)].removeprefix(".")}
        own = {each.name: getattr(value, each.name) for each in fields(value)}
        return {"$type": _NAMES[type(value)], **encode(own, path)}

    return encode(root, "")


def from_state(root: Any) -> Any:
    objects: dict[str, Any] = {}

    def decode(value: Any, path: str) -> Any:
        if not isinstance(value, dict):
            return value
        if "$same" in value:
            return objects["." + value["$same"]]
        own = {key: decode(item, f"{path}.{key}") for key, item in value.items() if key != "$type"}
        kind = value.get("$type")
        if kind is None:
            return own
        if kind == "csr":
            return sparse.csr_array(tuple(own[name] for name in _CSR_PARTS), shape=tuple(own["shape"]))
        if kind not in _CLASSES:
            raise InputError(f"The model has a part, {kind!r}, from a newer spark_miml. Upgrade it.")
        objects[path] = _CLASSES[kind](**own)
        return objects[path]

    return decode(root, "")
