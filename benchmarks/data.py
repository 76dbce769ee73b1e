"""The public data sets, found through MIML_DATA, and their ten splits."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from spark_miml import local

FILES = {
    "Scene": "scene/scene.arff",
    "Reuters": "reuters/reuters.arff",
    "Birds": "birds/birds.arff",
    "Geobacter": "geobacter/geobacter.parquet",
    "Arts": "arts/arts.mat",
}


def path(name: str) -> str:
    file = Path(os.environ.get("MIML_DATA", "../shared/data"), FILES[name])
    if not file.exists():
        sys.exit(f"{file} is absent. Set MIML_DATA to the folder of the public data sets.")
    return str(file.resolve())


@cache
def load(name: str) -> tuple[list[np.ndarray], np.ndarray]:
    data = local.read_bags(path(name))
    assert data.labels is not None
    return data.bags, data.labels


def hide(y: np.ndarray, known: float, seed: int) -> np.ndarray:
    return np.where(np.random.default_rng(1000 + seed).random(y.shape) < known, y, np.nan)


def splits(name: str, known: float = 1.0) -> Iterator[tuple[list, np.ndarray, list, np.ndarray]]:
    """Training bags and labels, then test bags and labels."""
    bags, y = load(name)
    for seed in range(10):
        train, test = np.split(np.random.default_rng(seed).permutation(len(bags)), [int(0.75 * len(bags))])
        yield [bags[i] for i in train], hide(y, known, seed)[train], [bags[i] for i in test], y[test]


def frame(spark: SparkSession, x: list | np.ndarray, y: np.ndarray) -> DataFrame:
    """Bags, or vectors as `features`, with labels numbered from 0."""
    rows = [
        (i, each.tolist(), np.flatnonzero(row == 1).tolist(), np.flatnonzero(np.isnan(row)).tolist())
        for i, (each, row) in enumerate(zip(x, y.astype(float), strict=True))
    ]
    column = "bag array<array<double>>" if x[0].ndim == 2 else "features array<double>"
    return spark.createDataFrame(
        rows, f"id int, {column}, labels array<int>, unknownLabels array<int>"
    ).localCheckpoint()
