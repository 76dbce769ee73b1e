"""Range-checked params, and the getters, setters and keyword constructor that every stage gets from them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pyspark.ml.param import Param, Params

from spark_miml.core.params import RULES, SEED, GlocalSettings, MedoidSettings, Rule, one_of, spark_name
from spark_miml.errors import InputError, suggestion

S = TypeVar("S")

COLUMN = Rule("a column name", lambda v: v if isinstance(v, str) and v else None)
OPTIONAL_COLUMN = Rule("a column name, or '' for none", lambda v: v if isinstance(v, str) else None)


class Setting(Param[Any]):
    """A param with a default and a rule. One that is `for_training` is fixed in a trained model."""

    def __init__(self, doc: str, default: Any, rule: Rule, for_training: bool = False) -> None:
        doc += f" ({', '.join(rule.choices)})" if rule.choices else ""
        super().__init__(Params._dummy(), "", doc)
        self.default, self.rule, self.for_training = default, rule, for_training

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, rule = name, self.rule
        self.typeConverter = lambda value: None if value is None else rule.check(name, value)
        title = name[0].upper() + name[1:]
        accessors: dict[str, Callable[..., Any]] = {
            f"get{title}": lambda self: self.getOrDefault(name),
            f"set{title}": lambda self, value: self.setParams(**{name: value}),
        }
        for method, accessor in accessors.items():
            accessor.__name__, accessor.__doc__ = method, f"{method[:3].title()}s {name}: {self.doc}."
            setattr(owner, method, accessor)


def _shared(name: str, doc: str, defaults: type | None = None) -> Setting:
    """A param that `local` has too, under `name`."""
    return Setting(doc, getattr(defaults, name, None), RULES[name], for_training=defaults is not None)


class StageParams(Params):
    """The base of every stage. Setting a param to None restores its default."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{setting.name: setting.default for setting in self._settings()})
        self.setParams(**params)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter(each.name, keyword, default=each.default) for each in cls._settings()]
        cls.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]

    @classmethod
    def _settings(cls) -> list[Setting]:
        return [value for _, value in inspect.getmembers_static(cls) if isinstance(value, Setting)]

    def setParams(self, **params: Any) -> Self:
        """Sets params by name."""
        names = [setting.name for setting in self._settings()]
        for name in params:
            if name not in names:
                raise InputError(f"{type(self).__name__} has no param {name!r}.{suggestion(name, names)}")
        return self._set(**params)

    def set(self, param: Param[Any], value: Any) -> None:
        self._shouldOwn(param)
        self.setParams(**{param.name: value})

    def _set(self, **params: Any) -> Self:
        checked = {name: self.getParam(name).typeConverter(value) for name, value in params.items()}
        for name, value in checked.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._paramMap[self.getParam(name)] = value
        return self

    def _gather(self, settings: type[S]) -> S:
        """One of `core`'s settings from the params of the same names."""
        names = {each.name: spark_name(each.name) for each in fields(settings)}  # type: ignore[arg-type]
        return settings(
            **{key: self.getOrDefault(name) for key, name in names.items() if self.hasParam(name)}
        )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


class IdParams(StageParams):
    idCol = Setting("the column that names a row in messages; used if present", "id", OPTIONAL_COLUMN)


class RowParams(IdParams):
    handleInvalid = Setting(
        "what to do with an unusable row: fail, leave it out, or give it null outputs; fit leaves it out "
        "for 'keep' too",
        "error",
        one_of("error", "skip", "keep"),
    )


class BagParams(RowParams):
    bagCol = Setting("the column of bags: arrays of instances, each an array or a vector", "bag", COLUMN)


class LabelParams(StageParams):
    labelCol = Setting("the column of the labels that apply; null where nothing is known", "labels", COLUMN)
    unknownLabelsCol = Setting(
        "the column of the labels that nobody checked; used if present", "unknownLabels", OPTIONAL_COLUMN
    )
    predictionCol = Setting("the column of predicted labels, best first", "prediction", OPTIONAL_COLUMN)
    rawPredictionCol = Setting(
        "the column of scores, in the order of the labels", "rawPrediction", OPTIONAL_COLUMN
    )


class SeedParams(StageParams):
    seed = Setting("the random seed", SEED, RULES["random_state"], for_training=True)


class ClassifierParams(RowParams, LabelParams, SeedParams):
    minLabels = _shared(
        "min_labels",
        "the fewest labels to predict; unset, 1 if every training row has one of several, else 0",
    )


class DistanceParams(StageParams):
    distanceMeasure = _shared("distance", "the Hausdorff distance between bags", MedoidSettings)


class MedoidParams(BagParams, DistanceParams, SeedParams):
    numMedoids = _shared("n_medoids", "the number of medoids; unset, chosen from the data", MedoidSettings)
    sampleSize = _shared(
        "sample_size",
        "the bags among which all distances are computed; unset, chosen from the data",
        MedoidSettings,
    )


class ScalingParams(StageParams):
    scaling = _shared("scaling", "how instances are scaled", MedoidSettings)


class GlocalParams(ClassifierParams):
    rank = _shared(
        "rank", "the number of latent labels; unset, the number of labels up to a cap", GlocalSettings
    )
    numGroups = _shared(
        "n_groups", "the number of groups with label correlations of their own", GlocalSettings
    )
    groupCol = Setting("a column that gives the groups, instead of numGroups", "", OPTIONAL_COLUMN, True)
    regParam = _shared("reg_param", "the ridge weight α; unset, chosen from the data", GlocalSettings)
    factorRegParam = _shared("factor_reg_param", "the weight μ on the label factors", GlocalSettings)
    latentParam = _shared("latent_param", "the weight λ that ties latent labels to features", GlocalSettings)
    globalParam = _shared("global_param", "the weight λ₃ of global label correlation", GlocalSettings)
    localParam = _shared("local_param", "the weight λ₄ of label correlation within groups", GlocalSettings)
    solver = _shared("solver", "whether covariances are stored or applied by the workers", GlocalSettings)
    maxIter = _shared("max_iter", "the most rounds of optimisation", GlocalSettings)
    tol = _shared("tol", "stop when a round lowers the objective by no more than this share", GlocalSettings)
    threshold = _shared("threshold", "the probability from which a label is predicted; unset, from score 0")
    labelThresholds = _shared("label_thresholds", "thresholds for single labels, as a map from label")
    probabilityCol = Setting(
        "the column of probabilities, in the order of the labels", "probability", OPTIONAL_COLUMN
    )
    labelProbabilitiesCol = Setting("a column for a map from label to probability", "", OPTIONAL_COLUMN)
