"""Distances between all bags of DataFrames."""

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_miml.core.params import RULES
from spark_miml.errors import InputError
from spark_miml.ml.columns import bag_input, column, field
from spark_miml.ml.stage import require_batch
from spark_miml.rdd.pairs import pair_distances


def pairwise_distances(
    df: DataFrame,
    other: DataFrame | None = None,
    distance: str = "average",
    *,
    idCol: str = "id",
    bagCol: str = "bag",
) -> DataFrame:
    """A row of `left`, `right` (the ids) and `distance` for each pair of a bag of `df` and one of `other`.

    Without `other`, each unordered pair of different rows appears once. One job checks and measures each
    input; the distances are lazy.
    """
    distance = RULES["distance"].check("distance", distance)
    sides, kinds, names = [], [], set()
    for each in (df,) if other is None else (df, other):
        require_batch(each, "pairwise_distances")
        ids, bags = field(each, idCol, "string or number"), bag_input(each, bagCol)
        sides.append(each.select(column(ids.name).alias("id"), bags.values.alias("x")))
        kinds.append(ids.dataType)
        names |= {tuple(bags.feature_names)} if bags.feature_names else set()
    if len(names) > 1:
        raise InputError("The two DataFrames name or order their features differently.")
    schema = T.StructType().add("left", kinds[0]).add("right", kinds[-1]).add("distance", "double")
    return pair_distances(sides, distance, schema)
