"""Feed the ARFF and CSV parsers damaged files. Any error but InputError ends the run, and saves its input.

pip install atheris; python -m benchmarks.fuzz -max_total_time=600
"""

import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["spark_miml.io"]):
    from spark_miml.io.local_reader import read_local

from spark_miml.errors import InputError
from tests.io.samples import REFUSED, SAME, UNLABELLED

# An input's first byte picks a line here: the file that gets the other bytes, the path to read, and options.
READS = [
    ("a.arff", "a.arff", {}),
    ("a.csv", "a.csv", {}),
    ("a.csv", "a.csv", {"label_cols": "bird,frog"}),
    ("a.csv", "a.csv", {"id_col": 0, "label_cols": -1, "instance_labels": "any"}),
    ("labels.csv", "bags.csv", {"labels": "labels.csv", "unlisted": "none"}),
    ("files/a.csv", "files", {}),
]


def write_seeds(folder: Path) -> None:
    """The tests' samples, each for every read of its kind."""
    texts = [(name, text) for case in (*SAME.values(), *REFUSED.values()) for name, text in case[0].items()]
    for number, (name, text) in enumerate(texts):
        data = text if isinstance(text, bytes) else text.encode()
        for choice, (target, _, _) in enumerate(READS):
            if Path(name).suffix == Path(target).suffix and len(data) < 2000:
                (folder / f"{number}-{choice}").write_bytes(bytes([choice]) + data)


def main() -> None:
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for child in ("seeds", "files"):
            (folder / child).mkdir()
        write_seeds(folder / "seeds")
        (folder / "bags.csv").write_text(UNLABELLED, "utf-8")

        def read(data: bytes) -> None:
            target, path, options = READS[sum(data[:1]) % len(READS)]
            (folder / target).write_bytes(data[1:])
            labels = {"labels": folder / options["labels"]} if "labels" in options else {}
            with suppress(InputError):
                read_local(folder / path, **options | labels)

        atheris.Setup([*sys.argv, str(folder / "seeds"), "-timeout=20"], read)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
