"""The mean Gaussian kernel between bags: k(A, B) = Σ_a Σ_b exp(-γ‖a - b‖²) / (|A| |B|).

On bags of one instance it is the plain Gaussian kernel, so it serves vectors too.
"""

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.distances.reference import Reference


class SetKernel:
    """The kernel from any bags to the `reference`, right to about 1e-6 unless `float64` is asked for.

    >>> SetKernel(Bags.of([[[0.0], [1.0]]]), gamma=np.log(2))(Bags.of([[[0.0]]])).round(6)
    array([[0.75]])
    """

    def __init__(self, reference: Bags, gamma: float, float64: bool = False) -> None:
        self.gamma = gamma
        self._reference = Reference(reference, float64)

    def __call__(self, bags: Bags) -> np.ndarray:
        """The len(bags) × len(reference) matrix."""
        return self._reference.matrix(bags, "gaussian", self.gamma)
