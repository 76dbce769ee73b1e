"""MIML-kNN (Zhang 2010): a least-squares map from the labels that lie round a bag to its own.

A bag's features count each label over its nearest training bags, and over its citers: the training bags
that would have it among their own nearest. Copies of a training bag are one neighbour.
"""

from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import row_slices
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import Distances, View
from spark_miml.core.learners.baseline import all_labelled, baseline_model
from spark_miml.core.medoids.search import distances_among
from spark_miml.core.model import Model
from spark_miml.core.state import saved


@saved("neighbours")
@dataclass(frozen=True)
class Neighbours:
    training: View  # a bag's distances to the training bags
    count: int
    radii: np.ndarray  # a training bag cites the bags that are no further from it than this
    votes: np.ndarray  # training bags × labels: what each adds to the scores, as a neighbour or as a citer
    intercepts: np.ndarray

    @property
    def values_per_bag(self) -> int:
        return 3 * len(self.radii)

    def __call__(self, bags: Bags) -> np.ndarray:
        return _around(self.training(bags), self.count, self.radii) @ self.votes + self.intercepts


def _nth_smallest(distances: np.ndarray, n: int) -> np.ndarray:
    return np.partition(distances, n - 1, axis=1)[:, n - 1] if n else np.full(len(distances), -1.0)


def _around(distances: np.ndarray, count: int, radii: np.ndarray) -> np.ndarray:
    """1 for a neighbour, and 1 more for a citer. Bags that tie with the last neighbour are neighbours too."""
    distances = distances.astype(np.float32)  # so that rounding breaks no tie
    return (distances <= _nth_smallest(distances, count)[:, None]).astype(float) + (distances <= radii)


def train_knn(run: Run) -> Model:
    settings, varying = run.settings, run.counts.varying
    sample = run.data.fetch_bags(all_labelled(run, "MIMLKNN", all_instances=True), labelled=True)
    bags, others = run.scaler(sample.x), len(sample) - 1
    distances = distances_among(run.workers, bags, settings.distance)
    np.fill_diagonal(distances, np.inf)  # a training bag is not its own neighbour

    with run.workers.phase("neighbours", "Counting the labels round each bag"):
        pieces, count = list(row_slices(len(sample), len(sample))), min(settings.n_neighbours, others)
        radii = np.concatenate(
            [_nth_smallest(distances[rows], min(settings.n_citers, others)) for rows in pieces]
        )
        applies = sample.positives[:, varying] / sample.weights[:, None]
        counts = np.concatenate([_around(distances[rows], count, radii) @ applies for rows in pieces])
        features, targets = np.column_stack([counts, np.ones(len(sample))]), sample.targets[:, varying]
        coefficients = np.zeros((len(varying) + 1, len(varying)))
        # Each label is fitted on the bags for which it is known; labels known on the same bags share a fit.
        patterns, pattern_of = np.unique(np.sqrt(sample.known[:, varying]), axis=1, return_inverse=True)
        for at, roots in enumerate(patterns.T[:, :, None]):
            same = pattern_of.ravel() == at
            coefficients[:, same] = np.linalg.lstsq(features * roots, targets[:, same] * roots, rcond=1e-8)[0]
    training = View(run.scaler, Distances(bags, settings.distance))
    return baseline_model(
        run, Neighbours(training, count, radii, applies @ coefficients[:-1], coefficients[-1]), {}
    )
