"""The methods by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.preparation import prepared
from spark_miml.core.flow.run import Run
from spark_miml.core.learners.baseline import MAX_BAGS
from spark_miml.core.learners.boost import train_boost
from spark_miml.core.learners.dmimlsvm import train_dmimlsvm
from spark_miml.core.learners.glocal import train_on_bags, train_on_vectors, views_for
from spark_miml.core.learners.knn import train_knn
from spark_miml.core.learners.m3miml import train_m3miml
from spark_miml.core.learners.mlloc import train_mlloc
from spark_miml.core.learners.svm import train_svm, train_svm_plus
from spark_miml.core.model import Model
from spark_miml.core.objectives.amounts import Amounts
from spark_miml.core.objectives.labels import Labels
from spark_miml.core.objectives.objective import Objective
from spark_miml.core.outputs.task import label_position
from spark_miml.core.params import DECISION_PARAMS, HEAD_PARAMS, MEDOID_PARAMS, PARAMS, ParamSpec, Settings
from spark_miml.core.rules import auto_or_some_of
from spark_miml.core.views.table import AMOUNT_VIEWS, VIEWS


@dataclass(frozen=True)
class Learner:
    run: Callable[[Run, Mapping[str, ViewSpec]], list[Model]]  # a model for each setting of the grid
    param_names: tuple[str, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where they differ from those of Settings
    labelled_capacity: int = 0  # as in `prepared`
    views: Mapping[str, ViewSpec] = field(default_factory=dict)  # those that the `views` param may name
    objective: Callable[[bool | None], Objective] = Labels.of

    @property
    def params(self) -> dict[str, ParamSpec]:
        names = (*self.param_names, "random_state")
        specs = PARAMS | {"views": replace(PARAMS["views"], rule=auto_or_some_of(*self.views))}
        return {
            name: replace(specs[name], default=self.defaults.get(name, specs[name].default)) for name in names
        }

    def settings(self, **values: Any) -> Settings:
        return Settings(**{**self.defaults, **values})

    def train(self, data: Dataset, grid: Sequence[Settings], one_class: bool | None = False) -> list[Model]:
        """A model for each of `grid`. Its settings may differ only in GLOCAL's params and in decisions.

        `one_class` says that each bag has exactly one label; with None, the training labels decide.
        """
        for label in {label for each in grid for label in each.label_thresholds or ()}:
            label_position(data.labels, label)
        undecided = [
            replace(each, **{name: PARAMS[name].default for name in DECISION_PARAMS}) for each in grid
        ]
        distinct = [each for at, each in enumerate(undecided) if each not in undecided[:at]]
        views = views_for(self.views, distinct, data.schema) if self.views else {}
        with prepared(data, distinct, self.objective(one_class), views, self.labelled_capacity) as run:
            models = self.run(run, views)
        return [models[distinct.index(each)] for each in undecided]


def _baseline(train: Callable[[Run], Model], *names: str, **defaults: Any) -> Learner:
    return Learner(lambda run, _: [train(run)], ("scaling", "min_labels", *names), defaults, MAX_BAGS)


_OF_VIEWS = ("views", "scaling", "tree_params", "loss_tolerance", *MEDOID_PARAMS, *HEAD_PARAMS)

LEARNERS = {
    "glocal": Learner(train_on_bags, (*_OF_VIEWS, *DECISION_PARAMS), views=VIEWS),
    "regressor": Learner(train_on_bags, _OF_VIEWS, views=AMOUNT_VIEWS, objective=lambda _: Amounts()),
    "vectors": Learner(train_on_vectors, (*HEAD_PARAMS, *DECISION_PARAMS), {"scaling": "none"}),
    "svm": _baseline(train_svm, *MEDOID_PARAMS, "gamma", "cost"),
    # A mean over instance pairs is smaller than a plain kernel, so the cost is higher.
    "svm+": _baseline(train_svm_plus, "gamma", "cost", cost=10.0),
    "boost": _baseline(train_boost, "gamma", "cost", "max_iter", "instances_per_round", max_iter=25),
    "knn": _baseline(train_knn, "distance", "n_neighbours", "n_citers"),
    "m3miml": _baseline(train_m3miml, "cost"),
    "dmimlsvm": _baseline(
        train_dmimlsvm, "gamma", "cost", "gap_param", "mean_reg_param", "max_iter", max_iter=4
    ),
    "mlloc": _baseline(
        train_mlloc, *MEDOID_PARAMS, "gamma", "cost", "n_clusters", "code_param", "max_iter", max_iter=5
    ),
}
