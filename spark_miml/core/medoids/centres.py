"""k-means centres of five rows or more. They stand for the rows as well as a sample would, and hold none."""

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Matrix, singletons
from spark_miml.core.data.blocks import row_slices
from spark_miml.core.data.scaling import FEWEST_IN_A_MEAN
from spark_miml.core.distances import Hausdorff
from spark_miml.core.medoids.fasterpam import nearest

ROWS_PER_CENTRE = 7  # at which most clusters reach their least size
_ROUNDS = 2


def centres(x: Matrix, count: int) -> Matrix:
    """Up to `count` of them, from rows in a random order. Fewer than five rows give their one mean."""
    found = x[: max(min(count, x.shape[0] // FEWEST_IN_A_MEAN), 1)]
    for _ in range(_ROUNDS):
        clusters = nearest_rows(x, found)
        found = _means(x, clusters)
    clusters = np.unique(clusters, return_inverse=True)[1]
    # Small clusters are given up a few at a time, so that their rows can fill one another's.
    for least in range(2, FEWEST_IN_A_MEAN + 1):
        sizes = np.bincount(clusters, minlength=found.shape[0])
        kept = np.flatnonzero(sizes >= min(least, sizes.max()))
        if len(homeless := np.flatnonzero(~np.isin(clusters, kept))):
            clusters[homeless] = kept[nearest_rows(x[homeless], found[kept])]
    return _means(x, clusters)


def nearest_rows(x: Matrix, among: Matrix) -> np.ndarray:
    distances = Hausdorff(singletons(among), "min")
    return np.concatenate(
        [nearest(distances(singletons(x[rows]))) for rows in row_slices(x.shape[0], among.shape[0])]
    )


def _means(x: Matrix, clusters: np.ndarray) -> Matrix:
    """Of the clusters that have rows."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    means = sparse.csr_array((1 / sizes[clusters], (clusters, np.arange(len(clusters))))) @ x
    return means.sorted_indices() if sparse.issparse(means) else means.astype(x.dtype)
