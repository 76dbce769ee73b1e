"""The L1 distance between dense vectors: Σ |x - y|."""

import numpy as np

from spark_miml.core.data.bags import singletons
from spark_miml.core.distances.reference import Reference


class Manhattan:
    """Distances from any rows to the rows of `reference`, each right to 1e-5 of itself at worst.

    >>> Manhattan(np.array([[0.0, 0.0], [1.0, 1.0]]))(np.array([[1.0, -2.0]]))
    array([[3., 3.]])
    """

    def __init__(self, reference: np.ndarray) -> None:
        self._reference = Reference(singletons(reference))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The len(vectors) × len(reference) matrix."""
        return self._reference.matrix(singletons(vectors), "manhattan")
