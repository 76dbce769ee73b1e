"""The forest kernel against LightGBM's `predict` on the same trees, on one thread and in CPU time."""

import time
import timeit
from collections.abc import Callable
from unittest import mock

import lightgbm
import numpy as np
from threadpoolctl import threadpool_limits

from spark_miml.cli.tables import aligned
from spark_miml.core.data.bags import Bags
from spark_miml.core.distances import Hausdorff, library, pair_cost
from spark_miml.core.forest import Forest

ROWS = 20_000
COMMON = {"max_cat_to_onehot": 256, "num_threads": 1, "force_col_wise": True, "verbosity": -1}
INSTANCES = {"num_leaves": 31, "feature_fraction": 0.5}
STATISTICS = {
    "num_leaves": 8,
    "feature_fraction": 0.3,
    "max_bin": 63,
    "extra_trees": True,
    "learning_rate": 0.05,
}
# The params, the numbers of levels of the categories, and the width. The first is shaped like Flights.
SHAPES = [
    (INSTANCES, [16, 3, 105, 4000], 15),
    (STATISTICS, [16, 105], 400),
    (STATISTICS, [16, 105], 1500),
    (INSTANCES | {"num_leaves": 255, "min_data_in_leaf": 5}, [16, 3, 105, 4000], 15),
]


def generated(levels: list[int], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows that begin with categories and have nulls in every third number, and a target that uses all."""
    random = np.random.default_rng(0)
    x = random.standard_normal((ROWS, width), np.float32)
    y = np.sin(2 * x) @ (random.normal(size=width) / np.sqrt(1 + np.arange(width))) + random.normal(size=ROWS)
    for column, count in enumerate(levels):
        codes = (count * random.random(ROWS) ** 3).astype(int)
        x[:, column], y = codes, y + random.normal(0, 0.5, count)[codes]
    numbers = x[:, len(levels) :: 3]
    numbers[random.random(numbers.shape) < 0.1] = np.nan
    return x, y


def cpu_seconds(function: Callable, *args, repeats: int = 5, **kwargs) -> float:
    return min(
        timeit.repeat(lambda: function(*args, **kwargs), timer=time.process_time, number=1, repeat=repeats)
    )


def multiply_add_seconds() -> float:
    """The time of one unit of cost in the distance kernel."""
    bags = Bags.of(list(np.random.default_rng(0).random((1000, 9, 15), np.float32)))
    return cpu_seconds(Hausdorff(bags, "average"), bags) / (len(bags) ** 2 * pair_cost(9, 15))


def main() -> None:
    kernels, rows, unit = library.kernels_in(library.open_library()), [], multiply_add_seconds()
    for params, levels, width in SHAPES:
        x, y = generated(levels, width)
        data = lightgbm.Dataset(x[:5000], y[:5000], categorical_feature=list(range(len(levels))))
        booster = lightgbm.train(COMMON | params, data, 200)
        forest = Forest.parse(booster.model_to_string())
        theirs = cpu_seconds(booster.predict, x, repeats=2, raw_score=True, num_threads=1)
        expected, ours = booster.predict(x, raw_score=True, num_threads=1), []
        for kernel in [*kernels, None]:
            with mock.patch.object(library, "load_kernel", return_value=kernel):
                np.testing.assert_array_equal(forest(x), expected)
                ours.append(cpu_seconds(forest, x))
        rows.append(
            [
                f"{len(forest.roots)} × {params['num_leaves']}",
                f"{len(forest.used_features)} of {width}",
                f"{theirs / ROWS * 1e6:.1f} µs",
                *(f"{theirs / seconds:.1f}×" for seconds in ours),
                f"{ours[0] / ROWS / unit / forest.cost:.0%}",
            ]
        )
    names = [*(kernel.name for kernel in kernels), "numpy"]
    print(aligned(["trees × leaves", "features used", "LightGBM, a row", *names, "time / cost"], rows))
    print("Under each instruction set: how many times as fast as LightGBM. All scores were equal to its own.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
