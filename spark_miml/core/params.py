"""What the user can set, with the defaults and ranges that the Spark stages and `local` share.

None means "choose from the data".
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from spark_miml.core.distances.hausdorff import DISTANCES
from spark_miml.core.views.scaling import SCALINGS
from spark_miml.errors import InputError, suggestion

SEED = 0


@dataclass(frozen=True)
class MedoidSettings:
    scaling: str = "auto"
    distance: str = "average"
    n_medoids: int | None = None
    sample_size: int | None = None

    def __post_init__(self) -> None:
        if self.sample_size and self.n_medoids and self.sample_size < self.n_medoids:
            raise InputError(
                f"sampleSize ({self.sample_size}) must be at least numMedoids ({self.n_medoids})."
            )


@dataclass(frozen=True)
class GlocalSettings:
    rank: int | None = None
    n_groups: int = 3
    reg_param: float | None = None
    factor_reg_param: float = 0.01
    latent_param: float = 1.0
    global_param: float = 0.001
    local_param: float = 0.001
    solver: str = "auto"
    max_iter: int = 100
    tol: float = 1e-5


@dataclass(frozen=True)
class Rule:
    """`convert` returns a plain Python value, or None for one that breaks the rule."""

    wanted: str
    convert: Callable[[Any], Any]
    choices: Sequence[str] = ()

    def check(self, name: str, value: Any) -> Any:
        converted = self.convert(value)
        if converted is None:
            hint = suggestion(value, self.choices) if isinstance(value, str) else ""
            raise InputError(f"{name} must be {self.wanted}, not {value!r}.{hint}")
        return converted


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(*choices: str) -> Rule:
    wanted = "one of " + ", ".join(map(repr, choices))
    return Rule(wanted, lambda v: str(v) if isinstance(v, str) and v in choices else None, choices)


def whole(least: float = -math.inf) -> Rule:
    wanted = "a whole number" + (f" of at least {least}" if least > -math.inf else "")
    return Rule(wanted, lambda v: int(v) if _is_number(v) and v == int(v) and v >= least else None)


def number(wanted: str, allowed: Callable[[float], bool]) -> Rule:
    return Rule(f"a number {wanted}", lambda v: float(v) if _is_number(v) and allowed(v) else None)


def label_text(label: Any) -> str:
    """A label as it is written in settings and saved params, where 3 and 3.0 are the same."""
    if isinstance(label, Integral) or (isinstance(label, float | np.floating) and float(label).is_integer()):
        return str(int(label))
    return str(label)


def _thresholds(value: Any) -> dict[str, float] | None:
    if not isinstance(value, Mapping):
        return None
    converted = {label_text(label): PROBABILITY.convert(p) for label, p in value.items()}
    return None if None in converted.values() else converted


POSITIVE = number("above 0", lambda v: v > 0)
NOT_NEGATIVE = number("of at least 0", lambda v: v >= 0)
PROBABILITY = number("from 0 to 1", lambda v: 0 <= v <= 1)

RULES = {
    "scaling": one_of("auto", *SCALINGS),
    "distance": one_of(*DISTANCES),
    "n_medoids": whole(1),
    "sample_size": whole(1),
    "rank": whole(1),
    "n_groups": whole(1),
    "reg_param": NOT_NEGATIVE,
    "factor_reg_param": POSITIVE,
    "latent_param": POSITIVE,
    "global_param": NOT_NEGATIVE,
    "local_param": NOT_NEGATIVE,
    "solver": one_of("auto", "gram", "iterative"),
    "max_iter": whole(1),
    "tol": NOT_NEGATIVE,
    "min_labels": whole(0),
    "threshold": PROBABILITY,
    "label_thresholds": Rule("a map from labels to numbers from 0 to 1", _thresholds),
    "random_state": whole(),
}


def spark_name(name: str) -> str:
    """The Spark param for one of `RULES`; saved models use these names."""
    special = {"distance": "distanceMeasure", "random_state": "seed"}
    first, *rest = name.split("_")
    return special.get(name) or ("num" if first == "n" else first) + "".join(map(str.title, rest))
