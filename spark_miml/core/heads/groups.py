"""GLOCAL's groups: clusters of bags, each with label correlations of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.sampling import Sample, thinned
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.distances import Hausdorff
from spark_miml.core.heads.view import View
from spark_miml.core.medoids.fasterpam import fasterpam, nearest
from spark_miml.core.params import Settings
from spark_miml.core.state import saved

_CLUSTERED_BAGS = 200
_CENTRE_SIZE = 32  # instances that a central bag keeps


@saved("groups")
@dataclass(frozen=True)
class Groups:
    """A bag belongs to the group whose central bag is nearest."""

    centres: View

    def __call__(self, bags: Bags) -> np.ndarray:
        return nearest(self.centres(bags))

    def assign(self, block: Block) -> Block:
        return replace(block, groups=self(block.x))


def central_bags(sample: Sample, scaler: Scaler, count: int, settings: Settings) -> Bags:
    """The groups' centres, scaled: k-medoids among the first of the sampled bags."""
    sample = sample[: max(_CLUSTERED_BAGS, 5 * count)]
    bags = scaler(thinned(sample.x, settings.medoid_size or _CENTRE_SIZE))
    distances = Hausdorff(bags, settings.distance)(bags).astype(np.float32)
    centres = fasterpam(np.maximum(distances, distances.T), sample.weights, count, settings.random_state)
    return bags[centres]
