"""The same method for numeric targets, as a scikit-learn regressor."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from spark_miml.errors import InputError
from spark_miml.local.explanations import ExplainingEstimator
from spark_miml.local.labels import checked_names, checked_weights, in_order, label_names_of, number_matrix


class BagRegressor(RegressorMixin, ExplainingEstimator, method="regressor"):
    """`spark_miml.ml.BagRegressor` on one machine, with its params in snake_case.

    Bags are as for `MIMLGlocalClassifier`. After `fit`, `target_names_` names the targets, and `summary_`
    tells what training chose. Where no training value is negative, no prediction is.

    Examples
    --------
    >>> bags = [[[1.0, i / 50]] * (1 + i % 4) for i in range(40)]
    >>> model = BagRegressor(views="sums", scaling="none").fit(bags, [10 * len(bag) for bag in bags])
    >>> model.predict(bags[:2]).round(-1).tolist()
    [10.0, 20.0]
    """

    _stage, _names_attribute = "BagRegressorModel", "target_names_"

    def fit(
        self,
        X: Iterable[Any],
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        target_names: Sequence[Any] | None = None,
    ) -> Self:
        """`X` holds the bags, and `y` a number for each, or a row of several, with NaN for unknown.

        Targets are named by `target_names`, else as pandas names them, else numbered from 0. The others are
        as in `MIMLGlocalClassifier.fit`.
        """
        if target_names is None:
            target_names = [y.name] if isinstance(getattr(y, "name", None), str) else label_names_of(y)
        elif set(target_names) == set(label_names_of(y) or ()):
            y = in_order(y, list(target_names), "y lacks the target")
        matrix = number_matrix(y, "y")
        names = checked_names(target_names, matrix.shape[1])
        return self._train(X, matrix, names, sample_weight, groups, np.ndim(y) == 1)

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """In the shape of `y`: a number for each bag, or bags × targets."""
        scores = self._scores(X)
        predicted = self._model.predictions(scores)
        return predicted[:, 0] if self._is_scalar else predicted

    def score(self, X: Iterable[Any], y: Any, sample_weight: Any = None) -> float:
        """R² over the known values, as a mean over the targets."""
        predicted = number_matrix(self.predict(X), "predictions")
        truth = number_matrix(in_order(y, self._names.tolist(), "y lacks the model's target"), "y")
        if truth.shape != predicted.shape or np.isnan(truth).all():
            raise InputError(f"y must have the shape {predicted.shape}, and some known values.")
        weights = checked_weights(sample_weight, len(truth))
        scores = [
            r2_score(true[known], own[known], sample_weight=None if weights is None else weights[known])
            for true, own, known in zip(truth.T, predicted.T, ~np.isnan(truth.T), strict=True)
            if known.any()
        ]
        return float(np.mean(scores))

    @property
    def _is_scalar(self) -> bool:
        return not (self._origin.state or {})["labelSets"]

    def _decide(self, scores: np.ndarray) -> np.ndarray:
        return np.ones(scores.shape, bool)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
