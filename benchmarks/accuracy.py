"""Accuracy on the public data sets, as means over their ten splits, and on generated data."""

from dataclasses import replace
from functools import cache

import numpy as np
from pyspark.ml.functions import vector_to_array
from scipy.io import loadmat
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks import data
from benchmarks.harness import run_sections, spark_session, timed
from spark_miml import local
from spark_miml.cli.tables import aligned
from spark_miml.core.data.blocks import dense
from spark_miml.core.data.synthetic import BagGenerator
from spark_miml.core.metrics import METRICS
from spark_miml.core.selection.decisions import decide
from spark_miml.ml import Glocal, MIMLEvaluator, MIMLGlocal
from spark_miml.rdd.synthetic import generate_bags

SETS = ("Scene", "Reuters", "Birds", "Geobacter")
HEADER = ["", *METRICS[:5]]


def five(y: np.ndarray, scores: np.ndarray, predictions: np.ndarray) -> list[float]:
    return list(local.evaluate(y, scores, predictions).values())[:5]


@cache
def glocal(
    name: str, known: float = 1.0, as_negatives: bool = False, **params: object
) -> tuple[list[float], list]:
    """The mean metrics, and each split's test labels, probabilities and training frequencies."""
    metrics, outcomes = [], []
    for bags, y, test_bags, test_y in data.splits(name, known):
        model = local.MIMLGlocalClassifier(**params).fit(bags, np.nan_to_num(y) if as_negatives else y)
        metrics.append(five(test_y, model.decision_function(test_bags), model.predict(test_bags)))
        outcomes.append(
            (test_y, model.predict_proba(test_bags), np.tile(np.nanmean(y, axis=0), (len(test_y), 1)))
        )
    return np.mean(metrics, axis=0).tolist(), outcomes


def extra_trees(name: str) -> list[float]:
    def pooled(bags: list[np.ndarray]) -> np.ndarray:
        return np.array(
            [np.concatenate([bag.mean(axis=0), bag.min(axis=0), bag.max(axis=0)]) for bag in bags]
        )

    metrics = []
    for bags, y, test_bags, test_y in data.splits(name):
        trees = ExtraTreesRegressor(300, max_features="sqrt", n_jobs=-1, random_state=0).fit(pooled(bags), y)
        scores = trees.predict(pooled(test_bags))
        metrics.append(five(test_y, scores, decide(scores, 0.5, 1)))
    return np.mean(metrics, axis=0).tolist()


def defaults() -> None:
    """Default settings, beside extra trees on each bag's mean, minimum and maximum"""
    rows = [row for name in SETS for row in ([name, *glocal(name)[0]], ["  extra trees", *extra_trees(name)])]
    print(aligned(HEADER, rows))


def paper() -> None:
    """The paper's settings: max distance, 300 medoids"""
    pairs = (("Scene", "minmax"), ("Reuters", "unit"))
    print(
        aligned(
            HEADER, [[name, *glocal(name, distance="max", n_medoids=300, scaling=s)[0]] for name, s in pairs]
        )
    )


def missing() -> None:
    """30% of the training label entries known"""
    rows = []
    for name in SETS[:2]:
        rows += [[name, *glocal(name, 0.3)[0]], ["  unknowns as negatives", *glocal(name, 0.3, True)[0]]]
    print(aligned(HEADER, rows))


def calibration() -> None:
    """Probabilities on the test bags: 10 bins, all labels pooled"""
    rows = []
    for name in SETS[:2]:
        splits = []
        for y, p, frequencies in (map(np.ravel, outcome) for outcome in glocal(name)[1]):
            gaps = np.bincount(np.minimum(p * 10, 9).astype(int), p - y)
            splits.append([np.abs(gaps).sum() / len(p), log_loss(y, p), log_loss(y, frequencies)])
        rows.append([name, *np.mean(splits, axis=0).tolist()])
    print(aligned(["", "calibration error", "log loss", "log loss of frequencies"], rows))


def ablation() -> None:
    """Average precision with one thing changed from the defaults"""
    changes: dict[str, dict] = {"defaults (both correlation terms)": {}}
    changes |= {f"distance {each}": {"distance": each} for each in ("max", "min")}
    changes |= {
        f"scaling {each}": {"scaling": each} for each in ("none", "minmax", "standard", "whiten", "unit")
    }
    changes |= {
        "no correlation terms": {"global_param": 0, "local_param": 0},
        "global only": {"local_param": 0},
    }
    rows = [[text, *(glocal(name, **params)[0][4] for name in SETS)] for text, params in changes.items()]
    print(aligned(["", *SETS], rows))


def vectors() -> None:
    """Glocal alone, on Spark: Arts on its own split, and a label on 0.05% of 100,000 generated rows"""
    arts = loadmat(data.path("Arts"))
    (x, y), (test_x, test_y) = ([dense(each).T for each in arts[name][0]] for name in ("train", "test"))
    with spark_session() as spark:
        test = data.frame(spark, test_x, test_y > 0)
        for known in (1.0, 0.3):
            model = Glocal().fit(data.frame(spark, x, data.hide(y > 0, known, 0)))
            precision = MIMLEvaluator().evaluate(model.transform(test))
            print(f"Arts, {known:.0%} known: average precision {precision:.4f}")

        random = np.random.default_rng(0)
        x = random.normal(size=(200_000, 20))
        signals = x @ random.normal(size=(20, 5)) + random.normal(0, 3, (200_000, 5))
        y = signals > np.diag(np.quantile(signals, [0.9995, 0.7, 0.7, 0.8, 0.9], axis=0))
        (x, test_x), (y, test_y) = np.split(x, 2), np.split(y, 2)
        scored = Glocal().fit(data.frame(spark, x, y)).transform(data.frame(spark, test_x, test_y))
        scores = [
            row[1] for row in sorted(scored.select("id", vector_to_array("rawPrediction")[0]).collect())
        ]
        ridge = Ridge().fit(x, y[:, 0]).predict(test_x)
        ours, theirs = (roc_auc_score(test_y[:, 0], each) for each in (scores, ridge))
        print(f"rare label: AUC {ours:.4f}; ridge {theirs:.4f}")


def many_labels() -> None:
    """3,000 generated bags with 15 and 1,500 labels, and Geobacter with 30% known, on Spark"""
    with spark_session(driver_maxResultSize="256m") as spark:
        MIMLGlocal().fit(generate_bags(spark, 200, BagGenerator()))  # warm-up
        for text, base in (
            ("labels from 15 concepts", BagGenerator()),
            ("a concept for each label", BagGenerator(concepts=1500)),
        ):
            times = {}
            for labels in (15, 1500):
                generator = replace(base, labels=labels)
                model, times[labels] = timed(
                    MIMLGlocal().fit, generate_bags(spark, 3000, generator).localCheckpoint()
                )
            (bags, y), (test_bags, test_y) = generator.take(3000), generator.take(1000, first_chunk=3)
            seen = np.isin(generator.label_names, model.labels)
            embedding, head = model._learned.embedding, model._learned.head
            x, test_x = embedding(bags), embedding(test_bags)
            spread = x.var(axis=0).sum()
            ridges = Ridge(3000 * model.summary.regParam * spread), RidgeCV(np.logspace(-4, 3, 15) * spread)
            scores = [head.scores(test_x), *(each.fit(x, y[:, seen]).predict(test_x) for each in ridges)]
            ours, same, own = (five(test_y[:, seen], each, each > 0)[4] for each in scores)
            print(
                f"{text}: {times[1500]:.1f} s against {times[15]:.1f} s, {times[1500] / times[15]:.1f} times"
            )
            print(f"  average precision {ours:.4f}; ridge at the same weight {same:.4f}; RidgeCV {own:.4f}")
            print(f"  rank capped: {model.summary.rankCapped}")

        bags, y, test_bags, test_y = next(data.splits("Geobacter", 0.3))
        model, seconds = timed(MIMLGlocal().fit, data.frame(spark, bags, y))
        precision = MIMLEvaluator().evaluate(model.transform(data.frame(spark, test_bags, test_y)))
        print(f"Geobacter, 30% known, 256 MB of results: {seconds:.0f} s, average precision {precision:.4f}")


if __name__ == "__main__":
    run_sections(defaults, paper, missing, calibration, ablation, vectors, many_labels)
