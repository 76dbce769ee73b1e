"""Runs a snippet on the code of any commit, so that a benchmark can compare today's code with it."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
BASELINE = os.environ.get("MIML_BASELINE", "613f36b")  # any name that git knows for a commit


@cache
def _unpacked(commit: str) -> tempfile.TemporaryDirectory:
    """The commit's files, with its own distance kernel compiled."""
    folder = tempfile.TemporaryDirectory(prefix="spark-miml-release-")
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    if Path(folder.name, "hatch_build.py").exists():
        subprocess.run([sys.executable, "hatch_build.py"], cwd=folder.name, check=True)
    return folder


def run(snippet: str, *arguments: Any, commit: str | None = BASELINE) -> Any:
    """Run Python code in a new process, and return the JSON on the last line that it prints.

    There, and in its Spark workers, `spark_miml` and `benchmarks` are those of `commit`. With None they are
    the working tree's, so that one snippet measures both. `arguments` arrive as `sys.argv[1:]`.
    """
    top = Path(_unpacked(commit).name) if commit else ROOT
    path = os.pathsep.join([str(top), str(top / "src")])  # some commits keep the package in src/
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
