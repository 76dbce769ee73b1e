"""Every param that bears on learning, once: its default, its rule and its help.

The Spark stages, `local`, the settings files and `--help` are all made from PARAMS. A default of None means
"choose from the data". Params that name columns belong to the Spark stages alone, and are declared there.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from spark_miml.core.data.scaling import SCALINGS
from spark_miml.core.distances import DISTANCES
from spark_miml.core.rules import (
    NOT_NEGATIVE,
    OPTIONS,
    POSITIVE,
    PROBABILITY,
    TEXT,
    THRESHOLDS,
    Rule,
    one_of,
    whole,
)
from spark_miml.errors import InputError

DECISION_RULES = ("probability", "score", "microF1", "macroF1")


@dataclass(frozen=True)
class ParamSpec:
    default: Any
    rule: Rule
    help: str
    for_training: bool = True  # otherwise it can be changed on a trained model


def _param(default: Any, rule: Rule, help: str, for_training: bool = True) -> Any:
    return field(default=default, metadata={"spec": ParamSpec(default, rule, help, for_training)})


@dataclass(frozen=True)
class Settings:
    """A value for every param. A learner reads those that it lists in LEARNERS, and may narrow a rule."""

    # From bags to features
    views: str = _param("auto", TEXT, "the ways to see a bag, whose scores are mixed")
    scaling: str = _param("auto", one_of("auto", *SCALINGS), "how instances are scaled")
    distance: str = _param("average", one_of(*DISTANCES), "the Hausdorff distance between bags")
    n_medoids: int | None = _param(None, whole(1), "the number of medoids; unset, chosen from the data")
    medoid_size: int | None = _param(
        None, whole(1), "the most instances that a medoid keeps; unset, chosen from the data"
    )
    sample_size: int | None = _param(
        None, whole(1), "the bags among which all distances are computed; unset, chosen from the data"
    )

    loss_tolerance: float = _param(
        0.0, PROBABILITY, "the share of held-out loss that may be given up for faster scoring"
    )
    # GLOCAL
    rank: int | None = _param(
        None, whole(1), "the number of latent labels; unset, the number of labels up to a cap"
    )
    n_groups: int = _param(3, whole(1), "the number of groups with label correlations of their own")
    reg_param: float | None = _param(None, NOT_NEGATIVE, "the ridge weight α; unset, chosen from the data")
    factor_reg_param: float = _param(0.01, POSITIVE, "the weight μ on the label factors")
    latent_param: float = _param(1.0, POSITIVE, "the weight λ that ties latent labels to features")
    global_param: float = _param(0.001, NOT_NEGATIVE, "the weight λ₃ of global label correlation")
    local_param: float = _param(0.001, NOT_NEGATIVE, "the weight λ₄ of label correlation within groups")
    solver: str = _param(
        "auto",
        one_of("auto", "gram", "iterative"),
        "whether covariances are stored or applied by the workers",
    )
    max_iter: int = _param(100, whole(1), "the most rounds of optimisation")
    tol: float = _param(
        1e-5, NOT_NEGATIVE, "stop when a round lowers the objective by no more than this share"
    )

    # Boosted trees
    tree_params: Any = _param(None, OPTIONS, "LightGBM's own params, as a map; they take the place of ours")  # noqa: RUF009
    # The baselines
    gamma: float | None = _param(
        None, POSITIVE, "γ in the kernel exp(-γ‖x - y‖²); unset, 1 / the total variance of x"
    )
    cost: float = _param(1.0, POSITIVE, "the SVM's penalty C on margin errors")
    instances_per_round: int = _param(5000, whole(2, 20_000), "the instances drawn for each round's SVM")
    n_neighbours: int = _param(10, whole(1), "the nearest training bags whose labels are counted")
    n_citers: int = _param(
        20, whole(0), "a training bag's labels count too if the bag is among this many of its nearest"
    )
    gap_param: float = _param(
        0.2, NOT_NEGATIVE, "the weight on the gap between a bag's score and that of its best instance"
    )
    mean_reg_param: float = _param(
        0.5, POSITIVE, "the penalty on the labels' mean function; below 1, their functions are drawn together"
    )
    n_clusters: int = _param(15, whole(1, 100), "the clusters of label vectors that a bag's code describes")
    code_param: float = _param(100.0, POSITIVE, "the weight that ties a bag's code to its labels' cluster")

    random_state: int = _param(0, whole(), "the random seed")

    # From scores to predictions
    decision_rule: str = _param(
        "probability", one_of(*DECISION_RULES), "from where a label is predicted", for_training=False
    )
    threshold: float | None = _param(
        None, PROBABILITY, "the probability from which a label is predicted; unset, by decisionRule", False
    )
    label_thresholds: Any = _param(  # noqa: RUF009  # the default is None
        None, THRESHOLDS, "thresholds for single labels, as a map from label", for_training=False
    )
    min_labels: int | None = _param(
        None,
        whole(0),
        "the fewest labels to predict; unset, 1 if the training rows all seem to have one of several, else 0",
        for_training=False,
    )

    def __post_init__(self) -> None:
        if self.sample_size and self.n_medoids and self.sample_size < self.n_medoids:
            raise InputError(
                f"sampleSize ({self.sample_size}) must be at least numMedoids ({self.n_medoids})."
            )


PARAMS: dict[str, ParamSpec] = {each.name: each.metadata["spec"] for each in fields(Settings)}

MEDOID_PARAMS = ("distance", "n_medoids", "medoid_size", "sample_size")
HEAD_PARAMS = (
    *("rank", "n_groups", "reg_param", "factor_reg_param", "latent_param", "global_param", "local_param"),
    *("solver", "max_iter", "tol"),
)
DECISION_PARAMS = ("decision_rule", "threshold", "label_thresholds", "min_labels")


def spark_name(name: str) -> str:
    """A param's name in Spark, in settings files and in saved models."""
    special = {"distance": "distanceMeasure", "random_state": "seed"}
    first, *rest = name.split("_")
    return special.get(name) or ("num" if first == "n" else first) + "".join(map(str.title, rest))


def with_parameters(docstring: str, params: Mapping[str, tuple[Any, str]]) -> str:
    """A class's docstring with a section that lists its params, each given as its default and its help."""
    text, heading, examples = inspect.cleandoc(docstring).partition("\n\nExamples\n")
    lines = "".join(f"\n{name} : default {default!r}\n    {help}" for name, (default, help) in params.items())
    return f"{text}\n\nParameters\n----------{lines}{heading}{examples}"


def check_param(name: str, value: Any) -> Any:
    """`value` as plain Python, or an InputError that names the param and its rule."""
    return PARAMS[name].rule.check(name, value)
