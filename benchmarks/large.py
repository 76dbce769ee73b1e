"""Large Needles: 200 bags of digit images, 1% for each true label, projected to 768 float32 values."""

import subprocess
import sys
import tempfile
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.harness import alone, run_sections, timed
from spark_miml import local
from spark_miml.io.arrow import lists, matrix_rows


def bags(count: int, side: int, size: int) -> tuple[list, np.ndarray]:
    return data.needles(count, side, 0, size, size // 100, 768)[:2]


def fit(size: int) -> tuple[float, float, dict]:
    warnings.filterwarnings("ignore", "Large bags limit")
    model, seconds = timed(local.MIMLGlocalClassifier(n_jobs=2).fit, *bags(200, 0, size))
    return model.score(*bags(100, 1, size)), seconds, model.summary_.viewWeights


def sizes() -> None:
    """`local` on two threads, with bags of 200 and of 2,000 instances"""
    times = []
    for size in (200, 2000):
        (precision, seconds, weights), peak = alone(fit, size)
        print(
            f"{size:,}: average precision {precision:.4f} in {seconds:.0f} s and {peak:,.0f} MB; {weights}",
            flush=True,
        )
        times.append(seconds)
    print(f"ten times the instances take {times[1] / times[0]:.1f} times as long")


def commands() -> None:
    """The commands with their defaults, on those of 2,000 instances and one bag of 50,000"""
    with tempfile.TemporaryDirectory() as folder:
        (ordinary, y), (giant, giant_y) = bags(200, 0, 2000), bags(1, 1, 50_000)
        schema = pa.schema(
            {"id": pa.int64(), "bag": pa.list_(pa.list_(pa.float32())), "labels": pa.list_(pa.int64())}
        )
        with pq.ParquetWriter(
            f"{folder}/bags.parquet", schema, use_dictionary=False, compression="none"
        ) as writer:
            for i, (bag, labels) in enumerate(zip(ordinary + giant, np.vstack([y, giant_y]), strict=True)):
                row = {
                    "id": [i],
                    "bag": lists(matrix_rows(bag), [0, len(bag)]),
                    "labels": [np.flatnonzero(labels)],
                }
                writer.write_table(pa.table(row, schema))
        del ordinary, giant
        model = ["--model", f"{folder}/model"]
        for command in (
            ["describe"],
            ["train", *model],
            ["score", *model, "--output", f"{folder}/scores.csv"],
        ):
            line = [sys.executable, "-m", "spark_miml.cli", *command, "--input", f"{folder}/bags.parquet"]
            status, seconds = timed(subprocess.call, line)
            print(f"{command[0]}: exit status {status} after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    run_sections(sizes, commands)
