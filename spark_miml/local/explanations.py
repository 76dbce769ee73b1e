"""How the estimators explain their scores, and tell which bags are unusual."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from spark_miml.core.data.bags import slices_within
from spark_miml.core.data.blocks import WORK_BYTES
from spark_miml.core.outputs.importance import (
    donor_candidates,
    donor_count,
    importance_rows,
    loss_rises,
    require_few,
)
from spark_miml.errors import InputError
from spark_miml.local.estimator import GlocalEstimator
from spark_miml.local.events import given_positions
from spark_miml.local.messages import own_param_names
from spark_miml.local.tables import as_sequence


class ExplainingEstimator(GlocalEstimator):
    def instance_scores(self, bags: Iterable[Any]) -> list[np.ndarray]:
        """For each bag, instances × labels: about what each instance would score as a bag of its own."""
        bags = as_sequence(bags)
        found = [
            scores
            for piece in self._pieces(bags)
            for scores in np.split(
                self._model.instance_scores(piece, self._workers())[:, self._columns], piece.offsets[1:-1]
            )
        ]
        if (given := self._given_positions(bags)) is None:
            return found
        return [scores[np.argsort(rows)] for scores, rows in zip(found, given, strict=True)]

    def explain(self, bags: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Bags × labels: each predicted label's key instance and drop in score; -1 and NaN for the others."""
        found, bags = [], as_sequence(bags)
        for piece in self._pieces(bags):
            scores = self._model.scores(piece, self._workers())
            found.append(self._model.key_instances(piece, scores, self._decide(scores), self._workers()))
        positions, drops = (np.concatenate(parts)[:, self._columns] for parts in zip(*found, strict=True))
        for keys, rows in zip(positions, self._given_positions(bags) or (), strict=False):
            keys[keys >= 0] = rows[keys[keys >= 0]]
        return positions, drops

    def _given_positions(self, bags: Sequence[Any]) -> list[np.ndarray] | None:
        schema = self._model.form.schema
        return given_positions(bags, schema, self._assembly) if schema else None

    def novelty(self, bags: Iterable[Any]) -> np.ndarray:
        """For each bag, from 0 to 1: the share of held-out training bags that are less unusual."""
        return np.concatenate(
            [self._model.novelties(piece, self._workers())[0] for piece in self._pieces(bags)]
        )

    def feature_contributions(self, bags: Iterable[Any]) -> pd.DataFrame:
        """`bag` (its position), `label`, `feature` and `contribution`, as `explainFeatures` gives them.

        A contribution is by how much the feature's values raise the logit or amount, beside usual ones. The
        rows of a bag and label come with the largest in either direction first.
        """
        pieces, model = self._pieces(bags), self._model
        features = pd.Index(model.reasons(self.feature_names_))
        parts = [model.contributions(piece, self._workers())[:, :, self._columns] for piece in pieces]
        found = np.concatenate(parts).swapaxes(1, 2)
        order = np.argsort(-np.abs(found), kind="stable").ravel()
        bag, label, _ = np.indices(found.shape).reshape(3, -1)
        columns = {"bag": bag, "label": self._names[label], "feature": features[order]}
        return pd.DataFrame(columns | {"contribution": found[bag, label, order]})

    def _decide(self, scores: np.ndarray) -> np.ndarray:
        """The mask of what is predicted."""
        raise NotImplementedError


class ClassifyingEstimator(ExplainingEstimator, method="glocal"):
    _stage, _names_attribute = "MIMLGlocalModel", "classes_"
    classes_: np.ndarray

    @own_param_names()
    def _decide(self, scores: np.ndarray) -> np.ndarray:
        return self._model.task.decide(scores, self._settings())[0]

    def _predict_with_probabilities(self, bags: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The mask of predicted labels and the probabilities, from one pass, in the order of `classes_`."""
        scores = self._scores(bags)
        return self._decide(scores)[:, self._columns], self._model.task.probabilities(scores)[
            :, self._columns
        ]

    def feature_importances(self, bags: Iterable[Any], Y: Any) -> pd.DataFrame:
        """`feature`, `label` and `importance`: the rise in the label's log loss if that column is shuffled.

        Give it bags that training did not see, and their labels as `fit` takes them. It scores them once for
        each feature. The rows come label by label, the most important first.
        """
        bags = list(bags)
        candidates, model = [donor_candidates(piece) for piece in self._pieces(bags)], self._model
        features, y = model.features(self.feature_names_), self._known_labels(Y, len(bags))
        require_few(features)
        priorities, instances = map(np.concatenate, zip(*candidates, strict=True))
        donors = instances[np.argsort(priorities)[: donor_count(model.form.raw_width)]]
        probabilities = partial(model.probabilities, workers=self._workers())
        totals, rest = np.zeros((len(features), len(model.labels))), y
        for piece in self._pieces(bags):
            for rows in slices_within(8 * (piece.sizes * piece.width + totals.size), WORK_BYTES):
                rises = loss_rises(probabilities, features, donors, piece[rows], rest[rows])
                totals += np.nansum(rises, axis=0)
            rest = rest[len(piece) :]
        means = totals / np.where(y.any(axis=0), np.count_nonzero(y, axis=0), np.nan)
        table = importance_rows(features, self.classes_.tolist(), means[:, self._columns])
        return pd.DataFrame(table, columns=["feature", "label", "importance"])

    def _signs(self, Y: Any) -> np.ndarray:
        """Labels as `fit` takes them, as bags × `classes_`: ±1, or 0 for unknown."""
        raise NotImplementedError

    def _known_labels(self, Y: Any, count: int) -> np.ndarray:
        """The same for `count` bags, in the order of the model's labels."""
        y = self._signs(Y)
        if y.shape != (count, len(self.classes_)):
            raise InputError(f"Y must be {count} × {len(self.classes_)}, bags × labels; it is {y.shape}.")
        return y[:, np.argsort(self._columns)]
