"""The output folder. Each file appears whole or not at all, so an interrupted experiment can go on."""

import hashlib
import json
import logging
import posixpath
import tempfile
from pathlib import Path
from typing import Any

from spark_miml import __version__
from spark_miml.errors import InputError
from spark_miml.experiment.plan import Entry
from spark_miml.experiment.runs import Run
from spark_miml.io.storage.publish import Files, check_target, locate, publishing

log = logging.getLogger("spark_miml")

SPLITS, JSON, CSV, REPORT = "splits.csv", "results.json", "results.csv", "report.html"
_MANIFEST, _RUNS = "spark-miml-experiment.json", "runs"
_RESTART = "Choose another --output, or discard those runs with --overwrite."


def _always(fs: Files, path: str) -> bool:
    return True


class Folder:
    """Touches only the names above, and only in a folder that was empty or holds the manifest."""

    def __init__(self, fs: Files, path: str) -> None:
        self.fs, self.path = fs, path
        if fs.exists(path) and not fs.exists(self._locate(_MANIFEST)):
            names = fs.list(path) if fs.is_dir(path) else [path]
            if any(not name.startswith(".") for name in names) or not fs.is_dir(path):
                raise InputError(
                    f"{path} already exists and is not an experiment's folder. Choose a new or empty one."
                )
        check_target(fs, self._child(_MANIFEST), True, _always)

    def begin(self, identity: dict[str, Any], overwrite: bool) -> None:
        """`identity` is what all runs share, each part under the words that a message uses for it."""
        identity = {**identity, "version of spark-miml": __version__}
        runs = self._child(_RUNS)
        has_runs = self.fs.exists(runs) and any(not name.startswith(".") for name in self.fs.list(runs))
        if has_runs and not overwrite:
            earlier = self._read(_MANIFEST) or {}
            for part in (part for part, value in identity.items() if earlier.get(part) != value):
                raise InputError(f"{self.path} holds runs made with another {part}. {_RESTART}")
            return
        for name in (JSON, CSV, REPORT, _RUNS):
            self.fs.delete(self._locate(name))
        self.write(_MANIFEST, as_json(identity))

    def finished(self, entry: Entry, splits: int) -> dict[int, Run]:
        """The entry's earlier runs, by the split's position."""
        runs = self._child(_RUNS)
        present = {f"{_RUNS}/{name}" for name in self.fs.list(runs)} if self.fs.exists(runs) else set()
        found = {}
        for split in range(splits):
            if (name := _run_file(entry, split)) not in present:
                continue
            saved = self._read(name) or {}
            if saved.pop("checksum", None) != _digest(saved):
                log.warning(f"{self._child(name)} is damaged, so that run is made again.")
                continue
            before, now = (
                {"method": saved["method"], **saved["params"]},
                {"method": entry.method, **entry.params},
            )
            for key in (key for key in now if before.get(key) != now[key]):
                was, new = (
                    "unset" if value is None else repr(value) for value in (before.get(key), now[key])
                )
                raise InputError(
                    f"{self.path} holds runs of {entry.name!r} whose {key} is {was}, not {new}. {_RESTART}"
                )
            found[split] = saved
        return found

    def keep(self, entry: Entry, split: int, run: Run) -> None:
        self.write(_run_file(entry, split), as_json(run | {"checksum": _digest(run)}))

    def write(self, name: str, text: str) -> None:
        with (
            tempfile.TemporaryDirectory() as scratch,
            publishing(self.fs, self._child(name), True, _always) as to,
        ):
            local = Path(scratch, "file")
            local.write_bytes(text.encode(errors="backslashreplace"))
            self.fs.upload(str(local), to)

    def _read(self, name: str) -> dict[str, Any] | None:
        path = self._locate(name)
        try:
            value = json.loads(self.fs.read_bytes(path, self.fs.size(path)))
        except ValueError:
            return None
        return value if isinstance(value, dict) else None

    def _child(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def _locate(self, name: str) -> str:
        return locate(self.fs, self._child(name))


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _run_file(entry: Entry, split: int) -> str:
    return f"{_RUNS}/{_digest(entry.name)}-{split + 1}.json"  # a name may hold any character
