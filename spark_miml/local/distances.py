"""Distances between bags."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Limits, Workers
from spark_miml.core.distances.hausdorff import Hausdorff
from spark_miml.core.distances.pairwise import pairwise_matrix
from spark_miml.core.params import RULES


def pairwise_distances(
    bags: Sequence[Any], others: Sequence[Any] | None = None, distance: str = "average"
) -> np.ndarray:
    """The len(bags) × len(others) matrix of Hausdorff distances; without `others`, among `bags`."""
    distance = RULES["distance"].check("distance", distance)
    rows = Bags.of(bags)
    columns = rows if others is None else Bags.of(others, rows.width)
    Limits().require(
        f"{len(rows):,} × {len(columns):,} distances",
        "Compute them in parts.",
        driver=8 * len(rows) * len(columns),
    )
    if others is None:
        return pairwise_matrix(Workers(), lambda tile: Hausdorff(tile, distance), rows)
    return Hausdorff(columns, distance)(rows)
