"""How the kernel is built and found."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.tags import mac_platforms

import hatch_build
from spark_miml.core.distances import kernel_name, library

ROOT = Path(__file__).parents[2]
needs_compiler = pytest.mark.skipif(
    not shutil.which(os.environ.get("CC", "cc")), reason="there is no C compiler"
)

MEASURE_TWICE = """
from spark_miml.core.data.bags import Bags
from spark_miml.core.distances import Hausdorff, kernel_name, library
from spark_miml.core.forest import Forest
for _ in range(2):
    found = Hausdorff(Bags.of([[[0.0, 0.0]]]), "max")(Bags.of([[[3.0, 4.0]]]))
    assert Forest.join([], [])([[1.0]]).tolist() == [0]
print(library.__file__, kernel_name(), found[0, 0])
"""


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def measure_from(archive, folder):
    """The kernel's name and the warnings, in a process that imports the package from a zip."""
    (folder / "tmp").mkdir()
    done = run(
        sys.executable, "-c", MEASURE_TWICE, cwd=folder, PYTHONPATH=str(archive), TMPDIR=str(folder / "tmp")
    )
    file, name, distance = done.stdout.rsplit(maxsplit=2)
    assert file.startswith(str(archive))
    assert distance == "5.0"
    assert not list((folder / "tmp").iterdir())
    return name, done.stderr.splitlines()


@needs_compiler
def test_the_tests_run_on_the_compiled_kernel():
    assert library.open_library(), "compile it with `python hatch_build.py`"


@needs_compiler
@pytest.mark.parametrize(
    "state",
    [
        "whole",
        "another platform",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("another source", "damaged")),
    ],
)
def test_a_zip_gives_its_library_or_one_warning(state, tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for file in (ROOT / "spark_miml").rglob("*.*"):
            name, data = str(file.relative_to(ROOT)), file.read_bytes()
            if file.suffix == ".so" and state == "another platform":
                name = name.replace(f"-{sys.platform}-", "-other-")
            if (file.suffix, state) in [(".so", "damaged"), (".c", "another source")]:
                data = b" " + data
            if file.suffix != ".pyc":
                archive.writestr(name, data)
    name, warnings = measure_from(tmp_path / "package.zip", tmp_path)
    assert (name, len(warnings)) == ((kernel_name(), 0) if state == "whole" else ("numpy", 1))


@needs_compiler
def test_a_wheel_built_on_macos_has_a_tag_that_pip_accepts_there(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.3", ("", "", ""), "arm64"))
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "15.3")
    builder, built = WheelBuilder(str(ROOT)), {"force_include": {}}
    hatch_build.CustomBuildHook(str(ROOT), {}, builder.config, builder.metadata, "", "wheel").add_library(
        built
    )
    assert built["tag"] == "py3-none-macosx_15_0_arm64"
    assert "macosx_15_0_arm64" in mac_platforms((15, 3), "arm64")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [pytest.param(None, marks=needs_compiler), "/no/compiler"])
def test_the_wheel_of_the_sdist(compiler, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=ROOT)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".so")]
    run("tar", "-xf", sdist.name, cwd=tmp_path)
    source, environment = next(tmp_path.glob("*/pyproject.toml")).parent, {"CC": compiler} if compiler else {}
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source, **environment)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.endswith("-any.whl") == bool(compiler)
    assert measure_from(wheel, tmp_path)[0] == ("numpy" if compiler else kernel_name())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="it preloads GCC's sanitiser")
def test_the_kernel_under_the_sanitisers(tmp_path):
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    hatch_build.compile_kernel(tmp_path / "kernel.so", flags, "gcc")
    done = run(
        *(
            sys.executable,
            "-m",
            "pytest",
            "-qs",
            "-k",
            "not numpy",
            Path(__file__).with_name("test_kernel.py"),
            ROOT / "tests/forest/test_forest.py",
        ),
        cwd=ROOT,
        MIML_TEST_LIBRARY=str(tmp_path / "kernel.so"),
        # scipy is C++, whose exceptions the sanitiser intercepts.
        LD_PRELOAD=" ".join(
            run("gcc", f"-print-file-name={name}", cwd=ROOT).stdout.strip()
            for name in ("libasan.so", "libstdc++.so.6")
        ),
        ASAN_OPTIONS="detect_leaks=0",  # Python itself frees little at exit
    )
    assert " passed" in done.stdout
