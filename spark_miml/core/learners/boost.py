"""MIMLBOOST (Zhou and Zhang 2006): boosting over (bag, label) pairs, with an SVM on instances as the learner.

A round draws instances by pair weight / bag size and fits an SVM to them. A pair's error e is its share of
wrong votes. The step c minimises Σ w·exp((2e - 1)c), and each weight is multiplied by that factor.

The bags stay on the workers, and a round makes two passes over them: one fetches the drawn instances and
one counts the votes. The driver holds a few numbers for each pair, and the kernel among the drawn instances.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from spark_miml.core.data.bags import singletons, stack_rows
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.hashing import content_keys, generator, priorities
from spark_miml.core.data.sampling import fetch
from spark_miml.core.flow.run import Run
from spark_miml.core.learners.baseline import ALTERNATIVE, baseline_model, usual_gamma
from spark_miml.core.learners.votes import Round, Votes
from spark_miml.core.model import Model
from spark_miml.errors import InputError

MAX_PAIRS = 20_000_000  # labelled bags × labels
MAX_STEP = 10.0  # the best step is infinite for a round that gets every pair right

Rows = tuple[np.ndarray, Any]  # keys, and a row of values for each


@dataclass(frozen=True)
class _Pairs:
    """The known (distinct bag, label, sign) triples, by priority. Copies of a bag may differ in sign."""

    seed: int
    priorities: np.ndarray  # by distinct bag
    sizes: np.ndarray
    bags: np.ndarray  # by pair
    labels: np.ndarray  # among those that vary
    positive: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(data: Dataset, varying: np.ndarray, seed: int, count: int, nbytes: float) -> _Pairs:
        found = fetch(data.map(lambda b: replace(b, x=b.x.sizes, y=b.y[:, varying])), seed, count, nbytes)
        counts = np.stack([found.negatives, found.positives], axis=2)
        bags, labels, positive = np.nonzero(counts)
        return _Pairs(
            seed,
            priorities(found.keys, seed),
            found.x,
            bags,
            labels,
            positive,
            counts[bags, labels, positive],
        )


def train_boost(run: Run) -> Model:
    workers, settings, labelled = run.workers, run.settings, run.labelled
    seed, varying, width = settings.random_state, run.counts.varying, labelled.width
    nbytes = _check_size(run)
    scaler = run.scaler
    gamma = settings.gamma or usual_gamma(scaler(run.sample.x).instances)
    with workers.phase("survey", "Listing the pairs of a bag and a label"):
        pairs = _Pairs.of(labelled, varying, seed, run.counts.labelled_rows, nbytes)
    weights, no_priors = pairs.weights / (pairs.weights.sum() or 1), np.zeros(len(varying))
    rounds: list[Round] = []
    steps: list[float] = []
    reason = None if len(varying) else "constantLabels"
    while not reason:
        name = f"Boosting, round {len(steps) + 1} of at most {settings.max_iter}"
        with workers.phase("boosting", name):
            random = generator(seed, len(steps))
            instances, labels, counts = _draw(labelled, pairs, weights, settings.instances_per_round, random)
            fitted = Round.fit(scaler(singletons(instances)).instances, labels, counts, gamma, settings.cost)
            errors = _errors(
                labelled, pairs, Votes.of(scaler, width, gamma, [fitted], [1.0], no_priors), nbytes
            )
        step = best_step(weights, errors)
        if step <= 0:
            reason = "noGain"
            break
        rounds.append(fitted)
        steps.append(step)
        weights = weights * np.exp((2 * errors - 1) * step)
        weights /= weights.sum()
        reason = "separated" if errors.max() < 0.5 else "maxIter" if len(steps) == settings.max_iter else None

    priors = no_priors if steps else run.counts.means[varying]
    votes = Votes.of(scaler, width, gamma, rounds, steps, priors)
    facts = {
        "gamma": gamma,
        "numSupportVectors": len(votes.support.bags),
        "steps": steps,
        "stopReason": reason,
    }
    return baseline_model(run, votes, facts)


def best_step(weights: np.ndarray, errors: np.ndarray) -> float:
    """The c from 0 to MAX_STEP that minimises the convex Σ w·exp((2e - 1)c)."""
    values, which = np.unique(2 * errors - 1, return_inverse=True)
    totals = np.bincount(which, weights)

    def slope(step: float) -> float:
        return float(np.sum(totals * values * np.exp(values * step)))

    if slope(0) > -1e-12 * totals.sum():
        return 0.0
    return MAX_STEP if slope(MAX_STEP) <= 0 else float(brentq(slope, 0, MAX_STEP))


def _check_size(run: Run) -> float:
    """Refuses what cannot fit. Returns the bytes that a pass brings to the driver."""
    counts, drawn = run.counts, run.settings.instances_per_round
    pairs = counts.labelled_rows * len(counts.varying)
    if pairs > MAX_PAIRS:
        raise InputError(
            f"MIMLBoost keeps a weight for every labelled bag and label, and takes at most {MAX_PAIRS:,} "
            f"such pairs; there are {pairs:,}. {ALTERNATIVE}"
        )
    nbytes, limits = 24 * pairs + 32 * counts.labelled_rows, run.workers.limits
    limits.require(f"MIMLBoost's {pairs:,} weights", ALTERNATIVE, driver=6 * nbytes, result=nbytes)
    limits.require(
        f"A round of {drawn:,} instances", "Lower instancesPerRound.",
        driver=13 * drawn**2, result=drawn * run.data.instance_bytes,
    )  # fmt: skip
    return nbytes


def _draw(
    data: Dataset, pairs: _Pairs, weights: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws with replacement: the distinct instances, their labels, and their counts as - and as +."""
    drawn = random.choice(len(weights), count, p=weights)
    bags = pairs.bags[drawn]
    triples = np.column_stack([pairs.labels[drawn], bags, random.integers(pairs.sizes[bags])])
    distinct, which = np.unique(triples, axis=0, return_inverse=True)
    counts = np.zeros((len(distinct), 2))
    np.add.at(counts, (which.ravel(), pairs.positive[drawn]), 1)
    labels, bags, ranks = distinct.T
    return _fetch_instances(data, pairs.priorities[bags], ranks, pairs.seed), labels, counts


def _fetch_instances(data: Dataset, wanted: np.ndarray, ranks: np.ndarray, seed: int) -> np.ndarray:
    """From the bag with each wanted priority, the instance of that rank among the bag's content keys."""

    def pick(block: Block) -> Rows:
        present, first = np.unique(priorities(block.keys, seed), return_index=True)
        places = np.flatnonzero(np.isin(wanted, present))
        chosen, which = np.unique(first[np.searchsorted(present, wanted[places])], return_inverse=True)
        bags = block.x[chosen]
        order = np.lexsort((content_keys(bags.instances), bags.owners))
        return places, bags.instances[order[bags.offsets[which] + ranks[places]]]

    return _in_key_order(data, pick, 8 * len(wanted) * min(data.width, 4096))


def _errors(data: Dataset, pairs: _Pairs, votes: Votes, nbytes: float) -> np.ndarray:
    """Each pair's share of wrong votes, for a model of one round with a step of 1."""
    seed = pairs.seed
    margins = _in_key_order(data, lambda block: (priorities(block.keys, seed), votes(block.x)), nbytes)
    agreement = margins[pairs.bags, pairs.labels] * (2 * pairs.positive - 1)
    return (1 - agreement / pairs.sizes[pairs.bags]) / 2


def _in_key_order(data: Dataset, function: Callable[[Block], Rows], nbytes: float) -> np.ndarray:
    """One pass that gives a row for each distinct key. Rows with the same key come from copies of a bag."""

    def join(parts: Sequence[Rows]) -> Rows:
        keys, rows = map(stack_rows, zip(*parts, strict=True))
        distinct, first = np.unique(keys, return_index=True)
        return distinct, rows[first]

    def over(blocks: Iterator[Block]) -> Rows | None:
        parts = list(map(function, blocks))
        return join(parts) if parts else None

    return data.reduce(over, lambda a, b: join([a, b]), nbytes)[1]
