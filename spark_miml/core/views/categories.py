"""The `categories` view, for columns with more categories than trees can tell apart, such as products.

Each such column is read as a document of its own, whose words are the bag's values: TF-IDF, and then ridge
regression. Beside other columns, a few numbers would drown it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix, stack_columns
from spark_miml.core.data.encoder import Encoder, one_hot
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.scaling import unit_rows
from spark_miml.core.data.schema import CATEGORY
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import EXP_COST, BagShape
from spark_miml.core.state import saved
from spark_miml.core.views.ridge_by_fold import RidgeCandidate
from spark_miml.errors import InputError

_WIDE = 50  # categories, past which a column is read here too
_RIDGES = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1)


@saved("categoryDocuments")
@dataclass(frozen=True)
class Documents:
    encoder: Encoder
    columns: list[int]

    @property
    def width(self) -> int:
        return int(self.encoder.level_counts[self.columns].sum())

    def cost(self, bag: BagShape) -> float:
        return 20 * EXP_COST * bag.size * len(self.columns)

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


def _attempt(run: Run) -> RidgeCandidate:
    if not (columns := _wide_columns(run)):
        raise InputError(f"The categories view needs a column of texts with over {_WIDE} different values.")
    assert run.data.encoder
    return RidgeCandidate(
        run, Documents(run.data.encoder, columns), 12 * run.shape.size * len(columns), _RIDGES
    )


def _wide_columns(run: Run) -> list[int]:
    encoder = run.data.encoder
    if not encoder:
        return []
    return [
        j for j in encoder.scalars if encoder.schema.kinds[j] == CATEGORY and encoder.level_counts[j] > _WIDE
    ]


CATEGORIES = ViewSpec(
    _attempt,
    cost=lambda run: 1000 * run.shape.size * len(run.counts.varying),
    suits=lambda run: bool(_wide_columns(run)),
    reads_raw=True,
)
