"""`spark-miml demo`: train, save, reload, score and evaluate, on bags of handwritten digits."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from sklearn.datasets import load_digits

from spark_miml.cli import session
from spark_miml.cli.heat_maps import Panel, heat_map, require_matplotlib
from spark_miml.cli.record import recording
from spark_miml.cli.tables import aligned
from spark_miml.core.outputs.decisions import decide
from spark_miml.io.storage.publish import LocalFileSystem, check_target, write_errors
from spark_miml.local import evaluate
from spark_miml.ml import MIMLEvaluator, MIMLGlocal, MIMLGlocalModel
from spark_miml.rdd.progress import phase

DigitBags = tuple[list[np.ndarray], list[np.ndarray]]  # each bag's images, and the digits that they show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--heatmap", metavar="FILE", help="also draw a page of digits into this new PNG file")
    session.add_arguments(parser)


def digit_bags() -> tuple[DigitBags, DigitBags]:
    """1,500 training and 500 test bags of two to five images. No image is on both sides."""
    images, digits = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    training, test = np.split(random.permutation(len(images)), [len(images) * 7 // 10])

    def draw(pool: np.ndarray, count: int) -> DigitBags:
        picks = [random.choice(pool, size, replace=False) for size in random.integers(2, 6, count)]
        return [images[pick] for pick in picks], [digits[pick] for pick in picks]

    return draw(training, 1500), draw(test, 500)


def indicator(digits: list[np.ndarray]) -> np.ndarray:
    return np.array([np.isin(np.arange(10), shown) for shown in digits])


def _frame(spark: SparkSession, data: DigitBags) -> DataFrame:
    rows = [
        (i, bag.tolist(), np.unique(shown).tolist()) for i, (bag, shown) in enumerate(zip(*data, strict=True))
    ]
    return spark.createDataFrame(rows, "id int, bag array<array<double>>, labels array<int>")


def _page_map(spark: SparkSession, model: MIMLGlocalModel, test: DigitBags) -> bytes:
    """One large bag: test images laid out as an oval page, with sevens in two patches and nowhere else."""
    images, digits = map(np.concatenate, test)
    x, y = np.indices((48, 28)).reshape(2, -1)
    x, y = (own[np.hypot((x - 23.5) / 24, (y - 13.5) / 14) < 1] for own in (x, y))
    sevens = (np.hypot(x - 14, y - 11) < 4.2) | (np.hypot(x - 34, y - 19) < 2.3)
    random = np.random.default_rng(0)
    picks = np.where(
        sevens, *(random.choice(np.flatnonzero(own), len(x)) for own in (digits == 7, digits != 7))
    )
    scorer = model.copy().setParams(keyInstancesCol="", instanceScoresCol="scores")
    [row] = scorer.transform(_frame(spark, ([images[picks]], [digits[picks]]))).collect()
    scores = np.array(row.scores)[:, 7]
    panel = Panel("digit 7", row.probability[7], scores, (scores.min(), scores.max()))
    return heat_map(f"A page of {len(x):,} handwritten digits", [panel], {"x": x, "y": y})


def run(args: argparse.Namespace) -> None:
    if args.heatmap is not None:
        require_matplotlib()
        check_target(LocalFileSystem(), args.heatmap, False, lambda *_: False)
    training, test = digit_bags()
    print("Each bag holds 2 to 5 handwritten digits, and is labelled with the digits in it, in no order.")
    print(
        f"Training on {len(training[0]):,} bags; testing on {len(test[0]):,} bags of other images.",
        flush=True,
    )
    with recording(args) as (spark, record), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model").as_uri()
        MIMLGlocal().fit(_frame(spark, training)).save(path)
        with phase(spark, "Reloading the saved model and scoring the test bags"):
            model = MIMLGlocalModel.load(path).setKeyInstancesCol("keys")
            scored = model.transform(_frame(spark, test))
            metrics = MIMLEvaluator().evaluateAll(scored)
            record |= {"numBags": len(test[0]), **metrics}
            examples = scored.where("id < 5").select("id", "keys").collect()
            if args.heatmap is not None:
                with write_errors(args.heatmap):
                    LocalFileSystem().write_bytes(args.heatmap, _page_map(spark, model, test))

    frequencies = np.tile(indicator(training[1]).mean(axis=0), (len(test[0]), 1))
    guess = evaluate(indicator(test[1]), frequencies, decide(frequencies, 0.5, 1))
    print(f"\n{model.summary}\n")
    for row in examples:
        found = ", ".join(f"{key.label} (image {key.instance})" for key in row["keys"])
        print(f"Bag {test[1][row.id].tolist()}: predicted {found}")
    print(
        "\n"
        + aligned(
            ["metric", "MIMLGlocal", "guess by frequency"], [[k, v, guess[k]] for k, v in metrics.items()]
        )
    )
