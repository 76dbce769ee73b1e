"""MIMLSVM-GLOCAL as a scikit-learn estimator."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import row_slices
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.distances.explain import key_instances
from spark_miml.core.learners.glocal import Trained, train_on_bags
from spark_miml.core.params import RULES, SEED, GlocalSettings, MedoidSettings, spark_name
from spark_miml.core.selection.decisions import decide
from spark_miml.errors import InputError
from spark_miml.io.storage.model_format import SavedStage, is_saved_stage, write_stage
from spark_miml.io.storage.publish import LocalFileSystem, publishing
from spark_miml.local.evaluation import evaluate
from spark_miml.local.labels import signs

_STAGE = "MIMLGlocalModel"


# Not a ClassifierMixin: scikit-learn would then try to stratify folds, and refuse the NaN of unknown labels.
class MIMLGlocalClassifier(BaseEstimator):
    """`spark_miml.ml.MIMLGlocal` on one machine, with its params in snake_case.

    After `fit`: `classes_` names the columns of every output, `summary_` tells what training chose, and
    `feature_names_` is known for a model that was trained on Spark from named features.
    """

    def __init__(
        self,
        *,
        scaling: str = MedoidSettings.scaling,
        distance: str = MedoidSettings.distance,
        n_medoids: int | None = None,
        sample_size: int | None = None,
        rank: int | None = None,
        n_groups: int = GlocalSettings.n_groups,
        reg_param: float | None = None,
        factor_reg_param: float = GlocalSettings.factor_reg_param,
        latent_param: float = GlocalSettings.latent_param,
        global_param: float = GlocalSettings.global_param,
        local_param: float = GlocalSettings.local_param,
        solver: str = GlocalSettings.solver,
        max_iter: int = GlocalSettings.max_iter,
        tol: float = GlocalSettings.tol,
        min_labels: int | None = None,
        threshold: float | None = None,
        label_thresholds: Mapping[Any, float] | None = None,
        random_state: int | None = SEED,
    ) -> None:
        self.scaling = scaling
        self.distance = distance
        self.n_medoids = n_medoids
        self.sample_size = sample_size
        self.rank = rank
        self.n_groups = n_groups
        self.reg_param = reg_param
        self.factor_reg_param = factor_reg_param
        self.latent_param = latent_param
        self.global_param = global_param
        self.local_param = local_param
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.min_labels = min_labels
        self.threshold = threshold
        self.label_thresholds = label_thresholds
        self.random_state = random_state

    def fit(self, bags: Sequence[Any], Y: Any, label_names: Sequence[Any] | None = None) -> Self:
        """`Y` is bags × labels: 1, 0, or NaN for unknown. Unnamed labels are numbered from 0."""
        params = self._checked_params()
        packed, y = Bags.of(bags), signs(Y, "Y")
        if len(y) != len(packed):
            raise InputError(f"There are {len(packed)} bags, but Y has {len(y)} rows.")
        names = _checked_names(label_names, y.shape[1])
        order = sorted(range(len(names)), key=names.__getitem__)  # a model's labels are sorted
        medoids, glocal = _gather(MedoidSettings, params), _gather(GlocalSettings, params)
        data = Dataset.of(packed, y[:, order], [names[j] for j in order])
        (trained,) = train_on_bags(data, medoids, [glocal], params.get("random_state", SEED))
        label_type = {str: "string", int: "bigint", float: "double"}[type(names[0])]
        state = {"featureNames": None, "labelType": label_type, "columnOrder": np.argsort(order).tolist()}
        return self._adopt(trained, SavedStage(_STAGE, f"MIMLGlocal_{uuid.uuid4().hex[:12]}", {}, {}, state))

    def decision_function(self, bags: Sequence[Any]) -> np.ndarray:
        """Scores, bags × labels."""
        return self._scores(self._packed(bags))[:, self._columns]

    def predict_proba(self, bags: Sequence[Any]) -> np.ndarray:
        """Calibrated probabilities, bags × labels."""
        scores = self._scores(self._packed(bags))
        return self._trained.head.probabilities(scores)[:, self._columns]

    def predict(self, bags: Sequence[Any]) -> np.ndarray:
        """A 0/1 matrix, bags × labels."""
        return self._decide(self._scores(self._packed(bags)))[:, self._columns].astype(int)

    def explain(self, bags: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Bags × labels: each predicted label's key instance and drop in score; -1 and NaN for the others."""
        packed = self._packed(bags)
        scores = self._scores(packed)
        chosen = self._decide(scores)
        positions, drops = key_instances(self._embedding, self._trained.head, packed, scores, chosen)
        return np.where(chosen, positions, -1)[:, self._columns], np.where(chosen, drops, np.nan)[
            :, self._columns
        ]

    def score(self, bags: Sequence[Any], Y: Any) -> float:
        """Label-ranking average precision, over the known entries."""
        scores = self.decision_function(bags)
        return evaluate(Y, scores, scores >= 0)["averagePrecision"]

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a folder that `load_model` and `MIMLGlocalModel.load` both open."""
        check_is_fitted(self)
        origin, own = self._origin, set(map(spark_name, RULES))
        params = {name: value for name, value in origin.params.items() if name not in own}
        params |= {spark_name(name): value for name, value in self._checked_params().items()}
        state = {**(origin.state or {}), **self._trained.to_state()}
        with publishing(LocalFileSystem(), os.fspath(path), overwrite, is_saved_stage) as staging:
            write_stage(SavedStage(_STAGE, origin.uid, params, origin.default_params, state), Path(staging))

    @classmethod
    def _from_saved(cls, saved: SavedStage) -> Self:
        assert saved.state is not None
        values = saved.default_params | saved.params
        model = cls(**{name: values[spark_name(name)] for name in RULES if spark_name(name) in values})
        return model._adopt(Trained.from_state(saved.state), saved)

    def _adopt(self, trained: Trained, origin: SavedStage) -> Self:
        """`origin` keeps what only Spark uses, such as column names, for when the model is saved."""
        assert trained.embedding
        assert origin.state
        self._trained, self._embedding, self._origin = trained, trained.embedding, origin
        self._columns = np.array(origin.state.get("columnOrder") or range(len(trained.labels)))
        self.classes_ = np.array(trained.labels)[self._columns]
        self.summary_ = trained.summary
        self.feature_names_ = origin.state["featureNames"]
        return self

    def _checked_params(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in RULES}
        return {name: RULES[name].check(name, value) for name, value in values.items() if value is not None}

    def _packed(self, bags: Sequence[Any]) -> Bags:
        if not hasattr(self, "classes_"):
            check_is_fitted(self)
        return Bags.of(bags, self._embedding.scaler.width)

    def _scores(self, bags: Bags) -> np.ndarray:
        pieces = row_slices(len(bags), len(self._embedding.medoids))
        return np.concatenate([self._trained.head.scores(self._embedding(bags[rows])) for rows in pieces])

    def _decide(self, scores: np.ndarray) -> np.ndarray:
        trained, params = self._trained, self._checked_params()
        cuts = trained.head.cuts(trained.labels, params.get("threshold"), params.get("label_thresholds"))
        return decide(scores, cuts, params.get("min_labels", trained.min_labels))


def _gather(settings: Any, params: dict[str, Any]) -> Any:
    return settings(**{each.name: params[each.name] for each in fields(settings) if each.name in params})


def _checked_names(label_names: Sequence[Any] | None, count: int) -> list[Any]:
    if label_names is None:
        return list(range(count))
    names = [name.item() if isinstance(name, np.generic) else name for name in label_names]
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"label_names must be {count} different names, one for each column of Y.")
    if {type(name) for name in names} not in ({str}, {int}, {float}):
        raise InputError("label_names must be all strings, all integers or all floats.")
    return names
