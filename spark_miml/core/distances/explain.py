"""Key instances: for a label, the instance whose removal lowers the bag's score most."""

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.glocal.head import Head
from spark_miml.core.medoids.embedding import Embedding


def key_instances(
    embedding: Embedding, head: Head, bags: Bags, scores: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bags × labels: the key instance's position and the drop in score, valid where `wanted`.

    Without its only instance, a bag is taken to score the label's mean.
    """
    positions, drops = np.zeros(scores.shape, np.int32), scores - head.means
    for i in np.flatnonzero((bags.sizes > 1) & wanted.any(axis=1)):
        distances = embedding.kernel.without_each(embedding.scaler(bags[i : i + 1]))
        without = head.intercepts + distances @ head.coefficients
        lowest = without.min(axis=0)
        # Rounding must not choose among equal instances: the first wins.
        positions[i], drops[i] = (without <= lowest + 1e-10).argmax(axis=0), scores[i] - lowest
    return positions, drops
