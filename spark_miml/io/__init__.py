"""The files users bring, and the files we write. Importing this package does not import pyspark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spark_miml.io.spark.reader import read_bags
    from spark_miml.io.spark.writer import write_bags

__all__ = ["read_bags", "write_bags"]

_MODULES = {"read_bags": "reader", "write_bags": "writer"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.spark.{_MODULES[name]}"), name)
