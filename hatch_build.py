"""Compiles the C kernels: as the wheel's build hook, and in place with `python hatch_build.py`.

`python hatch_build.py --check` only compiles, with warnings as errors. `CC` names the compiler.
"""

import os
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "spark_miml/core/distances"
FOLDER = Path(__file__).parent / PACKAGE

# No -ffast-math: the kernel relies on infinities, NaN and the order of its sums.
FLAGS = "-std=c11 -O2 -fPIC -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math"
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
X86_64 = {"avx512": "-mavx512f -mavx512dq -mfma -mprefer-vector-width=512", "avx2": "-mavx2 -mfma"}
ARM_64 = {"neon": ""}


def compile_kernel(output, flags=(), compiler=None):
    """Link `output` from an object for each kernel, instruction set and precision, or raise OSError."""
    compiler = shlex.split(compiler or os.environ.get("CC") or "cc")

    def run(*arguments):
        done = subprocess.run([*compiler, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"{compiler[0]} failed: {done.stderr}")
        return done.stdout

    machine = run("-dumpmachine").split("-")[0]
    if machine not in ("x86_64", "amd64", "aarch64", "arm64") or sys.platform == "win32":
        raise OSError(f"the kernel is not written for {sys.platform} on {machine}")
    variants = [("distances", "")]
    for name, options in (X86_64 if machine in ("x86_64", "amd64") else ARM_64).items():
        variants += [("distances", f"-DISA={name} -DBITS={bits} {options}") for bits in (32, 64)]
        variants += [("forest", f"-DISA={name} {options}")]
    with tempfile.TemporaryDirectory() as folder:
        objects = [Path(folder, f"{i}.o") for i in range(len(variants))]
        for (package, variant), file in zip(variants, objects, strict=True):
            source = FOLDER.parent / package / "kernel.c"
            run(*FLAGS.split(), *variant.split(), *flags, "-c", source, "-o", file)
        run("-shared", *flags, *objects, "-lm", "-o", output)


def library_in_place():
    return FOLDER / runpy.run_path(str(FOLDER / "library.py"))["library_name"](FOLDER.parent)


def build_in_place():
    """Compile the library beside its source, unless it is up to date, and remove older ones."""
    library = library_in_place()
    if not library.exists():
        unfinished = library.with_suffix(f".{os.getpid()}.so")
        compile_kernel(unfinished)
        unfinished.replace(library)
    for older in FOLDER.glob(f"{library.name.rpartition('-')[0]}-????????.so"):
        if older != library:
            older.unlink(missing_ok=True)


class CustomBuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        try:
            if version == "editable":
                build_in_place()
            else:
                self.add_library(build_data)
        except OSError as error:
            self.app.display_warning(
                f"Building without the C kernel, so distances and trees will run in numpy: {error}"
            )

    def add_library(self, build_data):
        library = library_in_place()
        if not library.exists():  # the source folder may be read-only
            self.scratch = tempfile.TemporaryDirectory()
            library = Path(self.scratch.name, library.name)
            compile_kernel(library)
        build_data["force_include"][str(library)] = f"{PACKAGE}/{library.name}"
        # The library uses nothing of Python, so one wheel serves every version.
        platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")


if __name__ == "__main__":
    try:
        if sys.argv[1:] == ["--check"]:
            with tempfile.TemporaryDirectory() as scratch:
                compile_kernel(Path(scratch, "kernel.so"), WARNINGS)
        else:
            build_in_place()
    except OSError as error:
        sys.exit(f"The C kernel was not compiled: {error}")
