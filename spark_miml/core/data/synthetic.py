"""Seeded bags with learnable labels, for benchmarks and tests."""

from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.data.hashing import generator

CHUNK = 1000


@dataclass(frozen=True)
class BagGenerator:
    """Each instance is a noisy copy of one concept, or background.

    The first labels each say that one concept is present; the others, which are rarer, that three are.
    The bags do not depend on `labels` or `known`. The default shape is that of the Scene data.
    """

    sizes: tuple[int, int] = (9, 9)  # the fewest and the most instances
    width: int = 15
    concepts: int = 15
    labels: int = 5
    known: float = 1.0  # the share of label entries that are known
    seed: int = 0

    def chunk(self, number: int, count: int = CHUNK) -> tuple[Bags, np.ndarray]:
        """The first `count` bags of a numbered chunk, and their labels as ±1, or 0 for unknown."""
        world, random = generator(self.seed, 0), generator(self.seed, 1, number)
        centres = np.vstack(
            [world.normal(0, 4 / self.width**0.5, (self.concepts, self.width)), np.zeros(self.width)]
        )
        needs = world.integers(self.concepts, size=(self.labels, 3))
        needs[: self.concepts] = np.arange(min(self.concepts, self.labels))[:, None]

        sizes = random.integers(self.sizes[0], self.sizes[1] + 1, CHUNK)
        concept = np.minimum(random.integers(2 * self.concepts, size=sizes.sum()), self.concepts)
        offsets = offsets_of(sizes[:count])
        concept = concept[: offsets[-1]]
        instances = centres[concept] + random.normal(0, 2 / self.width**0.5, (len(concept), self.width))

        present = np.zeros((count, self.concepts + 1), bool)
        present[np.repeat(np.arange(count), sizes[:count]), concept] = True
        y = np.where(present[:, needs].all(axis=2), 1, -1).astype(np.int8)
        return Bags(instances, offsets), y * (generator(self.seed, 2, number).random(y.shape) < self.known)

    def take(self, count: int, first_chunk: int = 0) -> tuple[Bags, np.ndarray]:
        chunks = [self.chunk(first_chunk + i // CHUNK, min(CHUNK, count - i)) for i in range(0, count, CHUNK)]
        return Bags.concat([bags for bags, _ in chunks]), np.concatenate([y for _, y in chunks])

    @property
    def label_names(self) -> list[str]:
        return [f"label{j:0{len(str(self.labels))}}" for j in range(self.labels)]
