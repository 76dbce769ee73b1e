"""The first release, as a baseline that benchmarks can run beside today's code."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

COMMIT = "f431e78"
ROOT = Path(__file__).parents[1]


@cache
def _unpacked() -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory(prefix="spark-miml-release-")
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def run(snippet: str, *arguments: Any, released: bool = True) -> Any:
    """Run Python code in a new process, and return the JSON on the last line that it prints.

    There, and in its Spark workers, `spark_miml` and `benchmarks` are the release's; with `released=False`
    they are today's, so that one snippet measures both. `arguments` arrive as `sys.argv[1:]`.
    """
    top = Path(_unpacked().name) if released else ROOT
    path = os.pathsep.join(map(str, [top / "src", top] if released else [top]))
    data = os.environ.get("MIML_DATA", str(ROOT.parent / "shared" / "data"))
    printed = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(snippet), *map(str, arguments)],
        cwd=top,
        env={**os.environ, "PYTHONPATH": path, "MIML_DATA": os.path.abspath(data)},
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout
    return json.loads(printed.splitlines()[-1])
