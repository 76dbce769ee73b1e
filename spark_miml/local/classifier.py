"""MIMLSVM-GLOCAL as scikit-learn estimators: for several labels a bag, and for one class a bag."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import type_of_target

from spark_miml.errors import InputError
from spark_miml.io.storage.model_format import SavedStage
from spark_miml.local.evaluation import default_score
from spark_miml.local.explanations import ClassifyingEstimator
from spark_miml.local.labels import checked_names, checked_weights, in_order, label_names_of, signs


# Not a ClassifierMixin: scikit-learn would then try to stratify folds, and refuse the NaN of unknown labels.
class MIMLGlocalClassifier(ClassifyingEstimator):
    """`spark_miml.ml.MIMLGlocal` on one machine, with its params in snake_case.

    A bag is a 2-D array, a scipy sparse matrix or a pandas DataFrame, with a row for each instance. After
    `fit`, `classes_` names the columns of every output, `summary_` tells what training chose, and
    `feature_names_` holds the features' names if they had any.

    Examples
    --------
    >>> bags = [[[x, y], [0.0, 0.0]] for x in range(8) for y in range(8)]
    >>> Y = [[x > 3, y > 5] for x in range(8) for y in range(8)]
    >>> MIMLGlocalClassifier().fit(bags, Y).predict([[[6.5, 6.5], [0.0, 0.3]]])
    array([[1, 1]])
    """

    def fit(
        self,
        bags: Iterable[Any],
        Y: Any,
        label_names: Sequence[Any] | None = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """`Y` is bags × labels: 1, 0, or NaN for unknown. A 1-D `Y` is one label.

        Labels are named by `label_names`, else by a DataFrame's columns, else numbered from 0. A
        `sample_weight` of 2 acts as a second copy of the bag. `groups` names each bag's subject, such as
        its patient; a subject's bags are held out together.
        """
        if label_names is None:
            label_names = label_names_of(Y)
        elif set(label_names) == set(label_names_of(Y) or ()):
            Y = in_order(Y, list(label_names), "Y lacks the label")
        try:
            matrix = signs(Y, "Y")
        except InputError as error:
            one_dimensional = np.asarray(Y, dtype=object).ndim == 1
            raise InputError(
                f"{error}{' For one class a bag, use BagClassifier.' * one_dimensional}"
            ) from None
        return self._train(
            bags, matrix, checked_names(label_names, matrix.shape[1]), sample_weight, groups, False
        )

    def decision_function(self, bags: Iterable[Any]) -> np.ndarray:
        """Scores, bags × labels."""
        return self._scores(bags)[:, self._columns]

    def predict_proba(self, bags: Iterable[Any]) -> np.ndarray:
        """Calibrated probabilities, bags × labels."""
        scores = self._scores(bags)
        return self._model.task.probabilities(scores)[:, self._columns]

    def predict(self, bags: Iterable[Any]) -> np.ndarray:
        """A 0/1 matrix, bags × labels."""
        return self._decide(self._scores(bags))[:, self._columns].astype(int)

    def complete(self, bags: Iterable[Any], Y: Any) -> np.ndarray:
        """Probabilities, bags × labels, given each bag's known labels, which come back as 1 or 0."""
        bags = list(bags)
        pieces, y, done = self._pieces(bags), self._known_labels(Y, len(bags)), []
        for piece in pieces:
            done.append(
                self._model.complete(piece, self._model.scores(piece, self._workers()), y[: len(piece)])
            )
            y = y[len(piece) :]
        return np.concatenate(done)[:, self._columns]

    def score(self, bags: Iterable[Any], Y: Any, sample_weight: Any = None) -> float:
        """Label-ranking average precision over the known entries; with one label, the ROC curve's area."""
        scores = self.decision_function(bags)
        return default_score(self._in_order(Y), scores, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Before 1.9, scorers such as roc_auc ask only classifiers and outlier detectors for scores. They
        # would read a classifier's `classes_` as exclusive classes, but take a detector's matrix as it is.
        if hasattr(self, "classes_") and tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9):
            tags.estimator_type = "outlier_detector"
        return tags

    def _signs(self, Y: Any) -> np.ndarray:
        return signs(self._in_order(Y), "Y")

    def _in_order(self, Y: Any) -> Any:
        """A DataFrame's labels, matched by name if the model's have names."""
        names = self.classes_.tolist()
        if names == list(range(len(names))) or not label_names_of(Y):
            return Y
        return in_order(Y, names, "Y lacks the model's label")


class BagClassifier(ClassifierMixin, ClassifyingEstimator):
    """The same method for one class a bag, as a true scikit-learn classifier.

    Classes may be texts, whole numbers or booleans. With two classes, `threshold` is the probability from
    which the second is predicted.

    Examples
    --------
    >>> bags = [[[i % 2 * 5.0, 1.0], [0.0, i / 50]] for i in range(30)]
    >>> BagClassifier().fit(bags, ["quiet", "loud"] * 15).predict([[[5.0, 1.0], [0.0, 0.3]]]).tolist()
    ['loud']
    """

    def fit(self, X: Iterable[Any], y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`X` holds the bags, and `y` the class of each. The others are as in `MIMLGlocalClassifier.fit`."""
        # Among texts, numpy would turn a NaN into the text "nan".
        has_gaps, y = pd.isna(np.asarray(y, dtype=object)).any(), np.asarray(y)
        y = y.ravel() if y.shape[1:] == (1,) else y
        try:
            kind = "missing" if has_gaps else type_of_target(y)
        except (TypeError, ValueError):
            kind = "mixed"
        if kind not in ("binary", "multiclass"):
            raise InputError(
                f"y must hold one class for each bag, and its values are {kind}. For several labels a "
                "bag, or unknown ones, use MIMLGlocalClassifier. For amounts, use BagRegressor."
            )
        weights = checked_weights(sample_weight, len(y))
        classes = np.unique(y if weights is None or not weights.any() else y[weights > 0])
        if len(classes) < 2:
            raise InputError("y must hold at least two classes.")
        names = checked_names((classes.astype(int) if y.dtype == bool else classes).tolist(), len(classes))
        self._train(X, np.where(y[:, None] == classes, 1, -1).astype(np.int8), names, weights, groups, True)
        if y.dtype == bool:
            self._adopt(
                self._model, replace(self._origin, state={**(self._origin.state or {}), "classType": "bool"})
            )
        return self

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """The class of each bag."""
        chosen = self._decide(self._scores(X))
        return self.classes_[chosen.argmax(axis=1)]

    def predict_proba(self, X: Iterable[Any]) -> np.ndarray:
        """Bags × classes; each row sums to 1."""
        scores = self._scores(X)
        return self._model.task.probabilities(scores)

    def decision_function(self, X: Iterable[Any]) -> np.ndarray:
        """The logarithms of the probabilities; with two classes, the log-odds of the second."""
        logs = np.log(np.maximum(self.predict_proba(X), 1e-300))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def _signs(self, Y: Any) -> np.ndarray:
        """A class that the model lacks is none of its classes, and a null is unknown."""
        y = pd.Series(np.asarray(Y, dtype=object).ravel())
        matches = np.column_stack([y.isin([name]) for name in self.classes_.tolist()])
        return np.where(matches, 1, -1) * y.notna().to_numpy()[:, None] * matches.any()


def classifier_from(saved: SavedStage) -> MIMLGlocalClassifier | BagClassifier:
    """The estimator for a saved `MIMLGlocalModel`."""
    assert saved.state
    if saved.state["model"].get("one_class") and not saved.state.get("labelSets"):
        return BagClassifier._from_saved(saved)
    return MIMLGlocalClassifier._from_saved(saved)
