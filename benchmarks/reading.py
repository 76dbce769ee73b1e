"""Ten times the file should take about ten times the time and memory to read.

python -m benchmarks.reading
"""

import json
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.io

from spark_miml.io.local_reader import read_local

SIZES = (4_000, 40_000)  # bags of Scene's shape
SHAPE = (9, 15)
LABELS = 5
MOST_GROWTH = 15
POOLS: list[pa.MemoryPool] = []  # a pool must outlive its buffers


def write_arff(path: Path, bags: np.ndarray, labels: np.ndarray) -> None:
    lines = [
        "@relation r",
        f"@attribute id {{{','.join(map(str, range(len(bags))))}}}",
        "@attribute bag relational",
    ]
    lines += [f"@attribute f{at} numeric" for at in range(SHAPE[1])] + ["@end bag"]
    lines += [f"@attribute l{at} {{0,1}}" for at in range(LABELS)] + ["@data"]
    for number, (bag, marks) in enumerate(zip(bags.tolist(), labels.tolist(), strict=True)):
        instances = "\\n".join(",".join(map(str, instance)) for instance in bag)
        lines.append(f'{number},"{instances}",{",".join(map(str, marks))}')
    path.write_text("\n".join(lines))


def write_mat(path: Path, bags: np.ndarray, labels: np.ndarray) -> None:
    cells = np.empty((len(bags), 1), dtype=object)
    cells[:, 0] = list(bags)
    scipy.io.savemat(path, {"bags": cells, "targets": labels.T})


def write_csv(path: Path, bags: np.ndarray, labels: np.ndarray) -> None:
    header = ["id", *(f"f{at}" for at in range(SHAPE[1])), *(f"label:l{at}" for at in range(LABELS))]
    owner = np.arange(len(bags)).repeat(SHAPE[0])
    rows = np.column_stack([owner, bags.reshape(-1, SHAPE[1]), labels[owner]])
    np.savetxt(path, rows, "%g", ",", header=",".join(header), comments="")


def write_jsonl(path: Path, bags: np.ndarray, labels: np.ndarray) -> None:
    records = (
        {"id": number, "bag": bag.tolist(), "labels": np.flatnonzero(marks).tolist()}
        for number, (bag, marks) in enumerate(zip(bags, labels, strict=True))
    )
    path.write_text("\n".join(map(json.dumps, records)))


WRITERS: dict[str, Callable[[Path, np.ndarray, np.ndarray], None]] = {
    "arff": write_arff,
    "mat": write_mat,
    "csv": write_csv,
    "jsonl": write_jsonl,
}


def measure(path: Path) -> tuple[float, float]:
    """The least processor time of three reads, and the peak megabytes of Python and of Arrow."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        read_local(path)
        seconds.append(time.process_time() - start)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(counted := pa.proxy_memory_pool(usual))
    POOLS.append(counted)
    tracemalloc.start()
    read_local(path)
    peak = tracemalloc.get_traced_memory()[1] + counted.max_memory()
    tracemalloc.stop()
    pa.set_memory_pool(usual)
    return min(seconds), peak / 1e6


def main() -> int:
    random, worst = np.random.default_rng(0), 0.0
    print("format  file MB        seconds              peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for format, write in WRITERS.items():
            figures = []
            for count in SIZES:
                path = Path(folder, f"bags.{format}")
                write(
                    path,
                    random.normal(0, 50, (count, *SHAPE)).round(2),
                    random.integers(0, 2, (count, LABELS)),
                )
                figures.append((path.stat().st_size / 1e6, *measure(path)))
            (size, seconds, peak), (size10, seconds10, peak10) = figures
            worst = max(worst, seconds10 / seconds, peak10 / peak)
            print(
                f"{format:6}  {size:4.1f} -> {size10:4.1f}   {seconds:4.2f} -> {seconds10:4.2f}"
                f" ({seconds10 / seconds:4.1f}x)  {peak:3.0f} -> {peak10:3.0f} ({peak10 / peak:4.1f}x)"
            )
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
