"""The `categories` view, for columns with more categories than trees can tell apart, such as products.

Each such column is read as a document of its own, whose words are the bag's values: TF-IDF, and then ridge
regression. Beside other columns, a few numbers would drown it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix, stack_columns
from spark_miml.core.data.encoder import Encoder, one_hot
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.scaling import unit_rows
from spark_miml.core.data.schema import CATEGORY
from spark_miml.core.flow.candidates import Candidate, HeadFit, ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import EXP_COST, BagShape, Batch, Costs
from spark_miml.core.numerics.linear import conjugate_gradients
from spark_miml.core.state import saved
from spark_miml.core.views.tables import all_rows, sampled_rows
from spark_miml.errors import InputError

_WIDE = 50  # categories, past which a column is read here too
_RIDGES = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1)  # tried in turn, until the held-out error rises
_FOLDS = 3


@saved("categoryDocuments")
@dataclass(frozen=True)
class Documents:
    encoder: Encoder
    columns: list[int]

    def __call__(self, bags: Bags) -> Matrix:
        assert isinstance(bags, RawBags)
        return stack_columns([self._document(bags, column) for column in self.columns])

    def _document(self, bags: RawBags, column: int) -> Matrix:
        """Rare values, new ones and nulls are no words."""
        shares = self.encoder.shares(column)
        counts = sparse.csr_array(
            bags.sums(one_hot(self.encoder.codes(bags, column), len(shares) + 2)[:, :-2])
        )
        counts.data = (1 + np.log(counts.data)) * (1 - np.log(shares[counts.indices]))
        return unit_rows(counts)


@saved("categoryHead")
@dataclass(frozen=True)
class CategoryHead:
    documents: Documents
    coefficients: np.ndarray  # categories × labels
    intercepts: np.ndarray

    scores_instances = False
    reads_raw = True

    @property
    def values_per_bag(self) -> int:
        return len(self.intercepts)

    def costs(self, bag: BagShape) -> Costs:
        return {id(self): 20 * EXP_COST * bag.size * len(self.documents.columns)}

    def scores(self, batch: Batch) -> np.ndarray:
        return self.documents(batch.raw) @ self.coefficients + self.intercepts


def ridge_regression(
    x: Matrix, targets: np.ndarray, weights: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's coefficients and intercept, with weights of its own. Sparse rows stay sparse."""
    totals = np.maximum(weights.sum(axis=0), 1e-300)

    def centred(values: np.ndarray) -> np.ndarray:
        return weights * (values - (weights * values).sum(axis=0) / totals)

    transposed = x.T.tocsr()
    diagonal = ((transposed * transposed) @ weights + ridge).T
    coefficients = conjugate_gradients(
        lambda w: (transposed @ centred(x @ w.T)).T + ridge * w,
        (transposed @ centred(targets)).T,
        lambda residual: residual / diagonal,
        reduction=0.01,
        max_steps=50,
        by_row=True,
    ).T
    return coefficients, (weights * (targets - x @ coefficients)).sum(axis=0) / totals


class CategoriesCandidate(Candidate):
    """It is fitted on all bags at once: a sample holds too few of each category."""

    def __init__(self, run: Run) -> None:
        if not (columns := _wide_columns(run)):
            raise InputError(
                f"The categories view needs a column of texts with over {_WIDE} different values."
            )
        assert run.data.encoder
        self._run, self._documents = run, Documents(run.data.encoder, columns)
        fetch = all_rows if run.leaves_bags_out and not run.subjects.reach_past_the_sample else sampled_rows
        self._data = data = fetch(run, self._documents, 12 * run.shape.size * len(columns))
        self._has_all_bags = fetch is all_rows or not run.leaves_bags_out
        trains, judged = run.folds.masks(data, _FOLDS)
        with run.workers.phase("categories", f"Fitting ridge regression to {data.x.shape[1]:,} categories"):
            lowest = np.inf
            for ridge in _RIDGES:
                scores = sum(run.workers.map(partial(_held_out, data, trains, judged, ridge), range(_FOLDS)))
                error = np.sum(data.known * judged.sum(axis=1, keepdims=True) * (scores - data.targets) ** 2)
                if error >= lowest:
                    break
                lowest, self._ridge = error, ridge
                self.held_out = np.asarray(scores)[np.isin(data.keys, run.labels.keys)]

    @property
    def scoring_costs(self) -> Costs:
        return CategoryHead(self._documents, np.zeros(0), np.zeros(0)).costs(self._run.shape)

    def train(self) -> list[HeadFit]:
        run, data = self._run, self._data
        if not self._has_all_bags:
            data = all_rows(run, self._documents, 12 * run.shape.size * len(self._documents.columns))
        fitted = ridge_regression(data.x, data.targets, data.known / data.weights.mean(), self._ridge)
        return [HeadFit(CategoryHead(self._documents, *fitted), self.held_out)] * len(run.grid)


def _held_out(data: Sample, trains: np.ndarray, judged: np.ndarray, ridge: float, fold: int) -> np.ndarray:
    """The fold's scores, and 0 for the other bags."""
    part, ever = data[np.flatnonzero(trains[:, fold])], data[np.flatnonzero(trains.any(axis=1))]
    coefficients, intercepts = ridge_regression(part.x, part.targets, part.known / data.weights.mean(), ridge)
    # The part's mean leans away from the targets that it lacks, which would rank them too badly.
    return (data.x @ coefficients + intercepts + ever.means - part.means) * judged[:, fold, None]


def _wide_columns(run: Run) -> list[int]:
    encoder = run.data.encoder
    if not encoder:
        return []
    return [
        j for j in encoder.scalars if encoder.schema.kinds[j] == CATEGORY and encoder.level_counts[j] > _WIDE
    ]


CATEGORIES = ViewSpec(
    CategoriesCandidate,
    cost=lambda run: 1000 * run.shape.size * len(run.counts.varying),
    suits=lambda run: bool(_wide_columns(run)),
    reads_raw=True,
)
