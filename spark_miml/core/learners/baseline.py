"""What the baselines share: they learn only the labels that vary, and most hold all labelled bags at once."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.sampling import HashSample
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import Batch
from spark_miml.core.model import Model
from spark_miml.core.state import saved
from spark_miml.errors import InputError

ALTERNATIVE = "MIMLGlocal (method glocal) has no such limit."
MAX_BAGS = 10_000  # distinct and labelled
MAX_INSTANCES = 300_000  # in those bags, for the methods that work on all instances together


class Scorer(Protocol):
    """What a baseline learns: as a model's scorer, but it reads encoded bags. It must be `@saved`."""

    @property
    def values_per_bag(self) -> int: ...

    def __call__(self, bags: Bags) -> np.ndarray: ...


@saved("withConstants")
@dataclass(frozen=True)
class WithConstants:
    """Adds the labels that did not vary. Scores have no bound, so those are put beyond the bag's others."""

    varying: Scorer
    constants: np.ndarray  # by label: +1 if it always applied, -1 if it never did, else 0

    @property
    def values_per_bag(self) -> int:
        return self.varying.values_per_bag

    def __call__(self, batch: Batch) -> np.ndarray:
        learned = self.varying(batch.bags)
        scores = self.constants * (1 + np.abs(learned).max(axis=1, initial=0, keepdims=True))
        scores[:, self.constants == 0] = learned
        return scores


def baseline_model(run: Run, scorer: Scorer, facts: dict[str, Any]) -> Model:
    """`scorer` scores the labels that vary."""
    constants = np.where(run.counts.positives > 0, 1, -1)
    constants[run.counts.varying] = 0
    return run.model(WithConstants(scorer, constants), facts)


def all_labelled(run: Run, method: str, all_instances: bool = False) -> HashSample:
    """Every distinct labelled bag, for a method that compares them all. Refuses too many."""
    surveyed = run.data
    chosen = surveyed.survey.labelled_bags
    if len(chosen) > MAX_BAGS:
        raise InputError(
            f"{method} works on all bags together, so it takes at most {MAX_BAGS:,} labelled bags; "
            f"there are {run.counts.labelled_rows:,}. {ALTERNATIVE}"
        )
    if all_instances and chosen.instances() > MAX_INSTANCES:
        raise InputError(
            f"{method} works on all instances together, so it takes at most {MAX_INSTANCES:,} in "
            f"labelled bags; there are {chosen.instances():,}. {ALTERNATIVE}"
        )
    size = 4 * len(chosen) ** 2 + chosen.instances() * surveyed.instance_bytes
    run.workers.limits.require(
        f"{method} on {len(chosen):,} bags", ALTERNATIVE, driver=3 * size, worker=5 * size, result=size
    )
    return chosen


def usual_gamma(x: Any) -> float:
    """1 / the total variance, so that two typical vectors have a kernel near e⁻², whatever their unit."""
    if sparse.issparse(x):
        variance = (x * x).sum() / x.shape[0] - np.sum(x.mean(axis=0) ** 2)
    else:
        variance = (x - x[0]).var(axis=0, dtype=np.float64).sum()
    return float(1 / variance) if variance > 1e-300 else 1.0
