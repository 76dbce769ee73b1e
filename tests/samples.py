"""Small seeded data for the tests."""

import numpy as np

from spark_miml.core.data.synthetic import BagGenerator

SCHEMA = "id long, bag array<array<double>>, labels array<string>"


def labelled_bags(count=120, labels=4, seed=0, **shape):
    """A list of bags, and their 0/1 labels."""
    generator = BagGenerator(
        **{"sizes": (1, 5), "width": 4, "concepts": 4, **shape}, labels=labels, seed=seed
    )
    bags, y = generator.take(count)
    return bags.to_list(), np.where(y == 0, np.nan, y > 0)


def bag_frame(spark, bags, y, names="abcdefgh", partitions=2):
    """With an `unknownLabels` column if `y` has NaN."""
    rows = [
        (i, bag.tolist(), *([names[j] for j in np.flatnonzero(mask)] for mask in (row == 1, np.isnan(row))))
        for i, (bag, row) in enumerate(zip(bags, y, strict=True))
    ]
    df = spark.createDataFrame(rows, SCHEMA + ", unknownLabels array<string>").repartition(partitions)
    return (df if np.isnan(y).any() else df.drop("unknownLabels")).localCheckpoint()


def vectors(df, column="rawPrediction"):
    """A vector column as a matrix, in the order of the ids."""
    return np.array(
        [row[1].toArray() for row in sorted(df.select("id", column).collect(), key=lambda r: r[0])]
    )


def regression_rows(count=200, width=6, labels=4, seed=0):
    """Feature vectors, and ±1 labels that depend on them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, width))
    signal = x @ random.normal(size=(width, labels)) + random.normal(size=(count, labels))
    return x, np.where(signal > 0.5, 1, -1).astype(np.int8)
