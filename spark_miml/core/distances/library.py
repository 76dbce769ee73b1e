"""Finds the library of the distance and forest kernels, in a folder or in the zip that `--py-files` ships.

The build imports this file too, so it uses only the standard library.
"""

import ctypes
import logging
import platform
import sys
import tempfile
import zlib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any


def library_name(core: Traversable) -> str:
    """The name holds the platform and a checksum of the source, so a foreign or stale library never loads."""
    source = b"".join((core / package / "kernel.c").read_bytes() for package in ("distances", "forest"))
    return f"kernel-{sys.platform}-{platform.machine()}-{zlib.crc32(source):08x}.so"


@dataclass(frozen=True)
class Kernel:
    """The library's functions for one instruction set."""

    library: ctypes.CDLL
    name: str

    def function(self, name: str, bits: int) -> Any:
        return getattr(self.library, f"{name}_{self.name}_{bits}")


def kernels_in(library: ctypes.CDLL) -> list[Kernel]:
    """Those that this processor can run, fastest first."""
    library.instruction_sets.restype = ctypes.c_char_p
    return [Kernel(library, name) for name in library.instruction_sets().decode().split()]


def open_library() -> ctypes.CDLL:
    core = resources.files("spark_miml.core")
    file = core / "distances" / library_name(core)
    if not file.is_file():
        raise OSError(f"this copy of the package was not compiled for {sys.platform} on {platform.machine()}")
    if isinstance(file, Path):
        return ctypes.CDLL(str(file))
    # Only a real file can be loaded. Each process unpacks its own, where no other user can replace it.
    with tempfile.TemporaryDirectory(prefix="spark-miml-") as folder:
        copy = Path(folder, file.name)
        copy.write_bytes(file.read_bytes())
        return ctypes.CDLL(str(copy))


@cache
def load_kernel() -> Kernel | None:
    """The fastest kernel. Without one, this warns once and returns None."""
    try:
        if kernels := kernels_in(open_library()):
            return kernels[0]
        cause = "this processor lacks AVX2"
    except OSError as error:
        cause = str(error)
    logging.getLogger("spark_miml").warning(
        f"Distances and trees run in numpy, which is several times slower than the C kernel: {cause}. "
        "The kernel is compiled when the package is built, if there is a C compiler."
    )
    return None


def kernel_name() -> str:
    """What computes distances and trees in this process: "avx512", "avx2", "neon" or "numpy".

    >>> kernel_name() in ("avx512", "avx2", "neon", "numpy")
    True
    """
    kernel = load_kernel()
    return kernel.name if kernel else "numpy"
