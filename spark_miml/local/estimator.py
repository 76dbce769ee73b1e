"""What the scikit-learn estimators share: params, training, input checks, saving and pickling."""

from __future__ import annotations

import inspect
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset, Limits, Workers
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import NUMBER, Schema
from spark_miml.core.learners.table import LEARNERS, Learner
from spark_miml.core.model import Model
from spark_miml.core.params import Settings, spark_name, with_parameters
from spark_miml.core.state import from_state, to_state
from spark_miml.errors import InputError
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly
from spark_miml.io.storage.migration import upgraded_state
from spark_miml.io.storage.model_format import FORMAT_VERSION, SavedStage, local_folder, save_stage
from spark_miml.local.events import are_tables, gathered_by, need_columns, raw_bags, training_events
from spark_miml.local.features import are_positions, feature_names_of, packed
from spark_miml.local.labels import checked_subjects, checked_weights
from spark_miml.local.messages import own_param_names
from spark_miml.local.old_pickles import is_old_pickle, upgraded
from spark_miml.local.tables import as_sequence, subjects_of

_N_JOBS = None, "the threads that compute distances and sums; unset, one, and -1 for every core"
_LIMITS = Limits()


class GlocalEstimator(BaseEstimator):
    """`_origin` keeps what only Spark uses, such as column names, for when the model is saved again."""

    _learner: ClassVar[Learner]
    _stage: ClassVar[str]  # the model's class in Spark
    _names_attribute: ClassVar[str]  # the public name of `_names`
    # Where metadata routing is on, a search passes these to `fit` without being asked to.
    __metadata_request__fit: ClassVar = {"groups": True, "sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    n_jobs: int | None
    random_state: Any
    _drawn_seed: int | None = None

    def __init_subclass__(cls, method: str = "", **kwargs: Any) -> None:
        """`class X(GlocalEstimator, method=name)` gives an estimator that method's params."""
        if method:
            cls._learner = LEARNERS[method]
            cls.__init__ = _constructor(cls._params())  # type: ignore[method-assign]
        super().__init_subclass__(**kwargs)
        if cls.__doc__ and hasattr(cls, "_learner"):
            cls.__doc__ = with_parameters(cls.__doc__, cls._params())

    @classmethod
    def _params(cls) -> dict[str, tuple[Any, str]]:
        """Each one's default and help."""
        specs = cls._learner.params
        return {name: (spec.default, spec.help) for name, spec in specs.items()} | {"n_jobs": _N_JOBS}

    @property
    def _names(self) -> np.ndarray:
        """Of the labels or the targets, in the order of the outputs' columns."""
        return getattr(self, self._names_attribute)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a folder that `load_model` and Spark's model class both open."""
        check_is_fitted(self)
        own = set(map(spark_name, self._learner.params))
        params = {name: value for name, value in self._origin.params.items() if name not in own}
        params |= {spark_name(name): value for name, value in self._checked_params().items()}
        save_stage(replace(self._as_saved(), params=params), local_folder(os.fspath(path)), overwrite)

    @own_param_names()
    def _train(
        self,
        bags: Iterable[Any],
        y: np.ndarray,
        names: list[Any],
        sample_weight: Any,
        groups: Any,
        is_scalar: bool,
    ) -> Self:
        """`is_scalar` says that each bag has one class or number, and not an array."""
        if isinstance(self.random_state, np.random.RandomState):
            self._drawn_seed = int(self.random_state.randint(2**31))
        settings, bags = self._settings(), as_sequence(bags)
        if bags and len(y) != len(bags):
            raise InputError(f"There are {len(bags)} bags, but Y has {len(y)} rows.")
        weights, groups = (
            checked_weights(sample_weight, len(y)),
            subjects_of(bags) if groups is None else groups,
        )
        assembly, schema, pieces = _training_bags(bags)
        feature_names = schema.names if schema else feature_names_of(bags)
        if weights is not None and not weights.any():
            raise InputError("Every sample_weight is 0.")
        order = list(range(len(names)))
        if y.dtype.kind == "i":  # a model's labels are sorted, and its numeric targets are not
            order.sort(key=names.__getitem__)
        data = Dataset.of(
            pieces,
            y[:, order],
            [names[j] for j in order],
            weights,
            self._workers(),
            subjects=checked_subjects(groups, len(y)),
        )
        # For label sets the data tell whether each bag has one label, unless min_labels says otherwise.
        (model,) = self._learner.train(
            replace(data, schema=schema),
            [settings],
            is_scalar or (None if settings.min_labels is None else False),
        )
        label_type = {str: "string", int: "bigint", float: "double"}[type(names[0])]
        state = {
            "featureNames": None if are_positions(feature_names) else feature_names,
            "numberedColumns": are_positions(feature_names),
            ASSEMBLY: assembly and assembly.to_json(),
            "labelType": label_type,
            "labelSets": not is_scalar,
            "columnOrder": np.argsort(order).tolist(),
        }
        uid = f"{self._stage.removesuffix('Model')}_{uuid.uuid4().hex[:12]}"
        return self._adopt(model, SavedStage(self._stage, uid, {}, {}, state))

    @classmethod
    def _from_saved(cls, saved: SavedStage) -> Self:
        values = saved.default_params | saved.params
        return cls(
            **{name: values[spark_name(name)] for name in cls._learner.params if spark_name(name) in values}
        )._restore(saved)

    def _restore(self, saved: SavedStage) -> Self:
        state = dict(saved.state or {})
        return self._adopt(from_state(state.pop("model")), replace(saved, state=state))

    def _adopt(self, model: Model, origin: SavedStage) -> Self:
        assert origin.state
        self._model, self._origin = model, origin
        self._columns = np.array(origin.state.get("columnOrder") or range(len(model.labels)))
        names = np.array(model.labels, origin.state.get("classType"))[self._columns]
        setattr(self, self._names_attribute, names)
        correlations = model.summary.labelCorrelations
        self.summary_ = replace(
            model.summary, labelCorrelations=correlations and correlations.among(self._columns)
        )
        self.feature_names_ = origin.state["featureNames"]
        return self

    def _as_saved(self) -> SavedStage:
        return replace(self._origin, state={**(self._origin.state or {}), "model": to_state(self._model)})

    def __getstate__(self) -> dict[str, Any]:
        """What was learned is pickled in the model format, so that it outlives any move of our classes."""
        state = dict(super().__getstate__())
        if "_model" in state:
            state |= {"_saved": vars(self._as_saved()), "_format": FORMAT_VERSION}
            for name in ("_model", "_origin", "_columns", "summary_"):
                del state[name]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(state) if is_old_pickle(state) else dict(state)
        saved, version = state.pop("_saved", None), state.pop("_format", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise InputError("This estimator was pickled by a newer spark_miml. Upgrade it.")
        super().__setstate__({name: default for name, (default, _) in self._params().items()} | state)
        if saved:
            self._restore(SavedStage(**saved | {"state": upgraded_state(saved["state"], version)}))

    def _checked_params(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._learner.params}
        if isinstance(self.random_state, np.random.RandomState):  # as in scikit-learn, each fit draws from it
            values["random_state"] = self._drawn_seed
        return {
            name: self._learner.params[name].rule.check(name, value)
            for name, value in values.items()
            if value is not None
        }

    def _settings(self) -> Settings:
        return self._learner.settings(**self._checked_params())

    def _workers(self) -> Workers:
        return Workers(_LIMITS, thread_count(self.n_jobs))

    @property
    def _assembly(self) -> Assembly | None:
        return Assembly.from_json((self._origin.state or {}).get(ASSEMBLY))

    def _pieces(self, bags: Iterable[Any]) -> Iterable[Bags]:
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        bags, schema = as_sequence(bags), self._model.form.schema
        if schema and need_columns(bags, schema, self._assembly):
            return raw_bags(bags, schema, thread_count(self.n_jobs), self._assembly)
        width, numbered = self._model.form.raw_width, (self._origin.state or {}).get("numberedColumns")
        names = list(map(str, range(width))) if numbered else self.feature_names_
        return packed(bags, width, names, thread_count(self.n_jobs))

    def _scores(self, bags: Iterable[Any]) -> np.ndarray:
        """In the order of the model's labels."""
        return np.concatenate([self._model.scores(piece, self._workers()) for piece in self._pieces(bags)])


def _training_bags(bags: Sequence[Any]) -> tuple[Assembly | None, Schema | None, Iterable[Bags]]:
    if are_tables(bags):
        return training_events(bags)
    assembly, names = gathered_by(bags), feature_names_of(bags)
    pieces = packed(bags, None, names)
    if not (names and assembly and assembly.has_columns_of_numbers):
        return assembly, None, pieces
    schema = assembly.arranging(Schema(names, [NUMBER] * len(names), [1] * len(names)), False)
    return assembly, schema, (RawBags.of_numbers(schema, piece) for piece in pieces)


def _constructor(params: dict[str, tuple[Any, str]]) -> Callable[..., None]:
    keyword = inspect.Parameter.KEYWORD_ONLY
    signature = inspect.Signature(
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, keyword, default=default) for name, (default, _) in params.items()]
    )

    def __init__(self: GlocalEstimator, **given: Any) -> None:
        bound = signature.bind(self, **given)
        bound.apply_defaults()
        for name in params:
            setattr(self, name, bound.arguments[name])

    __init__.__signature__ = signature  # type: ignore[attr-defined]  # scikit-learn reads the params there
    return __init__


def thread_count(n_jobs: Any) -> int:
    """As in scikit-learn: -1 is one for each core that this process may use, and -2 is one fewer."""
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs):
        raise InputError(f"n_jobs must be a number of threads, or -1 for every core, not {n_jobs!r}.")
    return int(effective_n_jobs(n_jobs))
