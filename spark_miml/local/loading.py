"""Opens saved models without Spark, alone or inside the folder of a pipeline or a tuner."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline

from spark_miml.core.learners.instance_scaler import InstanceScaling
from spark_miml.core.state import from_state
from spark_miml.errors import InputError
from spark_miml.io.storage.chains import stage_folders
from spark_miml.io.storage.model_format import SavedStage, load_stage, local_folder
from spark_miml.local.classifier import classifier_from
from spark_miml.local.features import packed
from spark_miml.local.regressor import BagRegressor

_SCALER, _ASSEMBLER = "InstanceScalerModel", "BagAssembler"
_MODELS = ["MIMLGlocalModel", BagRegressor._stage]


def load_model(path: str | os.PathLike[str]) -> Any:
    """Open a saved `MIMLGlocalModel` or `BagRegressorModel`, whether Spark or `local` wrote it.

    Parameters
    ----------
    path : the model's folder, or that of a `PipelineModel`, `CrossValidatorModel` or
        `TrainValidationSplitModel`. Before the classifier, a pipeline may have a `BagAssembler`, which is
        passed over since the input here is bags, and any `InstanceScalerModel`s.

    Returns
    -------
    A `MIMLGlocalClassifier`, a `BagClassifier` for one class a bag, or a `BagRegressor`. With scalers, a
    scikit-learn `Pipeline` whose last step is that estimator.

    Examples
    --------
    >>> from spark_miml.local import BagClassifier
    >>> bags = [[[i % 2 * 5.0, i / 50]] for i in range(20)]
    >>> BagClassifier().fit(bags, ["quiet", "loud"] * 10).save("sounds")
    >>> load_model("sounds").predict([[[5.0, 0.1]]]).tolist()
    ['loud']
    """
    return estimator_of(applicable_stages(saved_stages(os.fspath(path))))


def saved_stages(path: str) -> Iterator[tuple[str, SavedStage]]:
    """Each stage under `path`, in order, with its folder. Of a stage that is not ours, only the name."""
    for found in stage_folders(local_folder, path):
        foreign = SavedStage(found.class_name, found.uid, {}, {}, None)
        yield found.path, load_stage(local_folder(found.path)) if found.is_ours else foreign


def applicable_stages(found: Iterable[tuple[str, SavedStage]]) -> list[SavedStage]:
    """The scalers that feed the classifier, then the classifier. Any other stage is refused by name."""
    stages = list(found)
    if len(stages) == 1 and stages[0][1].name not in _MODELS:
        raise InputError(f"{stages[0][0]} holds a {stages[0][1].name}, not a {' or '.join(_MODELS)}.")
    for position, (place, stage) in enumerate(stages):
        allowed = _MODELS if position == len(stages) - 1 else [_SCALER] if position else [_SCALER, _ASSEMBLER]
        if stage.name not in allowed:
            classifier = next((where for where, other in stages if other.name in _MODELS), None)
            hint = f" The classifier alone is {classifier}." if classifier else ""
            raise InputError(f"The stage {place} is a {stage.name}, which only Spark can apply there.{hint}")
    if not stages:
        raise InputError("The pipeline has no stages.")
    chain = [stages[-1][1]]
    wanted = _param(chain[0], "bagCol")
    for _, stage in reversed(stages[:-1]):
        if stage.name == _SCALER and _param(stage, "outputCol") == wanted:
            chain.insert(0, stage)
            wanted = _param(stage, "inputCol")
    return chain


def estimator_of(stages: Sequence[SavedStage]) -> Any:
    *scalers, last = stages
    model = BagRegressor._from_saved(last) if last.name == BagRegressor._stage else classifier_from(last)
    return make_pipeline(*map(FittedScaler, scalers), model) if scalers else model


class FittedScaler(TransformerMixin, BaseEstimator):
    """An `InstanceScalerModel` as a step of a scikit-learn pipeline. `fit` changes nothing."""

    def __init__(self, saved: SavedStage) -> None:
        self.saved = saved

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        return f"FittedScaler({self.saved.uid})"

    def fit(self, bags: Iterable[Any], y: Any = None) -> Self:
        return self

    def transform(self, bags: Iterable[Any]) -> list[Any]:
        assert self.saved.state
        scale: InstanceScaling = from_state(self.saved.state["model"])
        pieces = packed(bags, scale.form.input_width, self.saved.state["featureNames"])
        return [bag for piece in pieces for bag in scale(piece).to_list()]


def _param(stage: SavedStage, name: str) -> Any:
    return (stage.default_params | stage.params).get(name, "bag")  # a model from `local` has no column names
