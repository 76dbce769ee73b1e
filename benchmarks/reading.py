"""How reading grows with the input, and how quickly input past the limits is refused.

python -m benchmarks.reading [growth] [million_rows] [slides] [refusals] [large_bag]
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io

from benchmarks import release
from benchmarks.harness import run_sections, timed
from spark_miml import local
from tests.io.test_limits import large_workbooks, nested_cells

SIZES = (4_000, 40_000)  # bags of Scene's shape
SHAPE = (9, 15)
LABELS = 5
MOST_GROWTH = 15
MOST_SLOWDOWN = 1.2
SLIDES = (200, 2_000)  # files of 500 × 384 float16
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
        local.read_bags(path)
        seconds.append(time.process_time() - start)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(counted := pa.proxy_memory_pool(usual))
    POOLS.append(counted)
    tracemalloc.start()
    local.read_bags(path)
    peak = tracemalloc.get_traced_memory()[1] + counted.max_memory()
    tracemalloc.stop()
    pa.set_memory_pool(usual)
    return min(seconds), peak / 1e6


def growth() -> None:
    """Ten times the file should take about ten times the time and memory"""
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
    if worst > MOST_GROWTH:
        sys.exit(f"Ten times the file cost {worst:.1f} times as much.")


READ_CSV = """
import sys, time
import psutil
from benchmarks.harness import compute_all, spark_session
from spark_miml import io, local

def processor_seconds():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)

def least_seconds(read):
    seconds = []
    for _ in range(3):
        start = processor_seconds()
        read(sys.argv[1])
        seconds.append(processor_seconds() - start)
    return min(seconds)

if sys.argv[2] == "local":
    print(least_seconds(local.read_bags))
else:
    with spark_session("local[1]", sql_shuffle_partitions="2") as spark:
        print(least_seconds(lambda path: compute_all(io.read_bags(spark, path))))
"""


def tables_of_a_million_rows() -> dict[str, pd.DataFrame]:
    random, count = np.random.default_rng(0), 1_000_000
    owners = np.arange(count) // 100
    bags = pd.DataFrame({"id": owners, "label": np.where(owners % 2, "hit", "miss")})
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 3 * 10**7, count), "s")
    events = bags.assign(
        time=times,
        kind=random.choice(["tea", "jam", "rice"], count),
        items=random.integers(1, 20, count),
        amount=random.uniform(1, 2000, count).round(2),
    )
    return {
        "numbers": bags.join(pd.DataFrame(random.normal(0, 50, (count, 8)).round(2)).add_prefix("f")),
        "events": events,
        "events, US style": events.assign(
            time=times.floor("min").strftime("%m/%d/%Y %I:%M %p"), amount=events.amount.map("${:,.2f}".format)
        ),
    }


def million_rows() -> None:
    """Processor seconds to read a million rows of CSV, Spark's processes included, now and in the release"""
    worst = 0.0
    print("table             reader  release    now")
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables_of_a_million_rows().items():
            table.to_csv(path := Path(folder, "rows.csv"), index=False)
            for reader in ("local", "spark"):
                before, now = (
                    release.run(READ_CSV, path, reader, commit=own) for own in (release.BASELINE, None)
                )
                worst = max(worst, now / before)
                print(f"{name:17} {reader:6} {before:8.2f} {now:6.2f}  ×{now / before:.2f}", flush=True)
    if worst > MOST_SLOWDOWN:
        sys.exit(f"Reading took {worst:.2f} times as long as in the release.")


COMMAND = """
import resource, sys
from spark_miml.cli import main
status = main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
sys.exit(status)
"""


def command(*arguments: object) -> tuple[float, int]:
    """A command's seconds, Spark's start included, and the peak megabytes of the driver's Python."""
    line = [sys.executable, "-c", COMMAND, *map(str, arguments)]
    done, seconds = timed(lambda: subprocess.run(line, capture_output=True, text=True))
    if done.returncode:
        sys.exit(done.stderr)
    return seconds, int(done.stdout.split()[-1])


def slides() -> None:
    """describe and convert on .h5 files of 500 × 384 float16, with a 1 GB heap"""
    os.environ["SPARK_DRIVER_MEMORY"] = "1g"
    random = np.random.default_rng(0)
    print("files  command   seconds  driver's Python, MB")
    for count in SLIDES:
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name, "slides")).mkdir()
            for number in range(count):
                with h5py.File(folder / f"{number}.h5", "w") as file:
                    file["features"] = random.standard_normal((500, 384), np.float32).astype(np.float16)
                    file["coords"] = random.integers(0, 10**5, (500, 2))
            labels = Path(name, "labels.csv")
            labels.write_text("slide,label\n" + "".join(f"{n},type{n % 3}\n" for n in range(count)))
            for verb, more in {"describe": [], "convert": ["--output", Path(name, "out")]}.items():
                seconds, peak = command(verb, "--input", folder, "--labels", labels, *more)
                print(f"{count:5}  {verb:8}  {seconds:7.1f}  {peak:5}", flush=True)


def large_bag() -> None:
    """describe on one bag of 50,000 × 768 float32, with the default heap"""
    os.environ.pop("SPARK_DRIVER_MEMORY", None)
    values = np.random.default_rng(0).standard_normal((50_000, 768), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "a.npy"), values)
        pq.write_table(
            pa.table({"bag": pa.ListArray.from_arrays([0, len(values)], pa.array(list(values)))}),
            Path(folder, "a.parquet"),
        )
        for name in ("a.npy", "a.parquet"):
            print(f"{name:10} {command('describe', '--input', Path(folder, name))[0]:5.1f} s", flush=True)


REFUSAL = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
start = time.process_time()
from spark_miml import InputError, local
try:
    local.read_bags(sys.argv[1], labels=sys.argv[1] if sys.argv[1].endswith(".xlsx") else None)
    sys.exit("It was read.")
except InputError as error:
    assert "limit" in str(error), error
    print(f"{time.process_time() - start:.1f} s")
"""


def refusals() -> None:
    """Processor time to refuse a file, imports included, under a 1 GB cap on memory"""
    zeros = pa.ListArray.from_arrays(np.arange(1001, dtype=np.int32) * 1000, np.zeros(10**6))
    one_bag = pa.table({"bag": pa.ListArray.from_arrays([0, 1000], zeros)})
    files = {
        "deep.jsonl": b'{"bag": [[1]], "note": ' + b"[" * 500 + b"]" * 500 + b"}",
        "deep.mat": nested_cells(100_000),
        "a label each.csv": b"id,x,label\n" + b"".join(b"bag%d,2.5,l%d\n" % (n, n) for n in range(100_000)),
        "newlines.csv.gz": gzip.compress(b"id,x\na,2\n" + b"\n" * 190_000_000),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        pq.write_table(pa.concat_tables([one_bag] * 100), Path(folder, "zeros.parquet"), row_group_size=1)
        large_workbooks(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            done = subprocess.run(
                [sys.executable, "-c", REFUSAL, path], stdout=subprocess.PIPE, text=True, check=True
            )
            print(f"{path.name:18} {done.stdout.strip()}")


if __name__ == "__main__":
    run_sections(growth, million_rows, slides, refusals, large_bag)
