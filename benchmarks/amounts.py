"""R² on numeric targets, with default settings in `local`."""

import time
from collections.abc import Sequence

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from benchmarks import data
from benchmarks.forecasts import bags_of, recipe, tables
from benchmarks.harness import run_sections
from spark_miml import local


def _ours(name: str, bags: Sequence, y: np.ndarray, others: Sequence, truth: np.ndarray) -> None:
    start = time.process_time()
    model = local.BagRegressor().fit(bags, y)
    seconds, summary = time.process_time() - start, model.summary_
    views = {view: round(weight, 2) for view, weight in summary.viewWeights.items() if weight}
    print(f"{name}, spark_miml: {r2_score(truth, model.predict(others)):.3f}; {seconds:.0f} CPU s")
    print(f"    it claims {summary.heldOutMetrics['r2']:.3f}; {views}", flush=True)


def _beside_ridge(name: str, bags: Sequence, y: np.ndarray, others: Sequence, truth: np.ndarray) -> None:
    for pool in (np.mean, np.sum):
        x, new = (np.array([pool(bag, axis=0) for bag in own], float) for own in (bags, others))
        predicted = RidgeCV(np.logspace(-3, 7, 21)).fit(x, y).predict(new)
        print(f"{name}, ridge regression on the {pool.__name__}: {r2_score(truth, predicted):.3f}")
    _ours(name, bags, y, others, truth)


def _digit_sums(count: int, parity: int) -> tuple[list[np.ndarray], np.ndarray]:
    images, values = (own[parity::2] for own in load_digits(return_X_y=True))
    random = np.random.default_rng(parity)
    drawn = [random.integers(len(images), size=size) for size in random.integers(2, 21, count)]
    return [images[rows] for rows in drawn], np.array([values[rows].sum() for rows in drawn])


def digits() -> None:
    """The sum of 2 to 20 digits, from their images"""
    _beside_ridge("digit sums", *_digit_sums(3000, 0), *_digit_sums(1000, 1))


def wardrobe() -> None:
    """How many of each of four classes are among 50 embedded images"""
    draw = data.wardrobe()["wardrobe"]
    _beside_ridge("Wardrobe's counts", *draw("train", 1000, 50, 0)[:2], *draw("test", 400, 50, 100)[:2])


def spend() -> None:
    """What a customer spends after a cut-off, beside an analyst's recipe with LightGBM"""
    for name in ("cdnow", "retail"):
        cases = tables(name)[1]
        train, test = cases[~cases.test], cases[cases.test]
        x, new = recipe(name, train), recipe(name, test)
        for objective, y in (("l2", train.spend), ("tweedie", train.spend.clip(lower=0))):
            trees = LGBMRegressor(objective=objective, num_leaves=8, learning_rate=0.05, n_estimators=200)
            predicted = trees.set_params(colsample_bytree=0.3, verbosity=-1, n_jobs=1).fit(x, y).predict(new)
            print(f"{name}, the recipe with the {objective} loss: {r2_score(test.spend, predicted):.3f}")
        first, later = (bags_of(name, own, target_cols=["spend"]) for own in (train, test))
        _ours(name, first.bags, first.labels[:, 0], later.bags, later.labels[:, 0])


if __name__ == "__main__":
    run_sections(digits, wardrobe, spend)
