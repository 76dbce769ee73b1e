"""Boosted trees on rows that stand for a bag, which the `statistics` and `trees` views share.

Trees score each row, and the bag's logit is the log-sum-exp of its rows' scores; a bag of one row is plain
boosting. With p the bag's probability, y its label and a a row's softmax share, the row's gradient is
a (p - y), and a p (1 - p) serves as its Hessian.

Each label is fitted once without each fold, as independent tasks that all hold the same rows. A model is the
mean of those fits. LightGBM is imported only where trees are fitted or applied.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, LimitError, warn
from spark_miml.core.data.encoder import Encoder, fit_encoder
from spark_miml.core.data.hashing import mix, priorities
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.sampling import Sample, fetch
from spark_miml.core.data.schema import schema_of_numbers
from spark_miml.core.flow.candidates import HeadFit
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.mix import score_of_logit
from spark_miml.core.heads.view import BagShape, Batch, Costs
from spark_miml.core.numerics.losses import Loss
from spark_miml.core.state import saved

FOLDS = 3
USUAL_ROUNDS = 200  # for estimates of cost
MOST_ROUNDS = 1000
_PATIENCE = 3.0  # rounds without a better held-out loss, times the learning rate
_LEAST_GAIN = 1e-5  # in the mean held-out loss, for a round to count as better
_MOST_BYTES = 2**30  # of the rows that one task trains on
_BINNED_ROWS = 100_000
_WIDEST_TABLE = 256  # wider arrays are taken as an embedding
_NARROW, _MANY_BAGS = 64, 500  # for arrays: the greatest width, and the fewest bags, that `auto` tries
_MOST_CODES = 16  # columns of a few whole numbers; more of them are pixels or counts
_PARAMS = {
    "lambda_l2": 10,
    "min_data_in_leaf": 0,  # LightGBM would estimate it from the Hessians, which are limited instead
    "min_sum_hessian_in_leaf": 1,
    "max_cat_to_onehot": 256,  # splits among sets of categories overfit, so only long lists get them
    "feature_pre_filter": False,
    "metric": "None",
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Rows(Protocol):
    """Turns raw bags into the rows that trees read, in float32. It must be a `@saved` dataclass."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def width(self) -> int: ...

    @property
    def categorical(self) -> int:
        """How many of the features, from the first, are categories."""

    @property
    def per_instance(self) -> bool:
        """Whether there is a row for each instance, and not one for each bag."""

    def __call__(self, bags: RawBags) -> Bags: ...


def _soft_maximum(bags: Bags, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's log-sum-exp, and each row's share of its bag's sum. Trees' scores cannot overflow it."""
    odds = np.exp(scores.clip(-300, 300))
    totals = np.add.reduceat(odds, bags.offsets[:-1])
    return np.log(totals), odds / np.repeat(totals, bags.sizes, axis=0)


@saved("boostedHead")
@dataclass(frozen=True)
class BoostedHead:
    """A label's score is constant + sign · the score of the logit from its column's trees."""

    rows: Rows
    trees: list[list[str]]  # for each column, each fold's model as LightGBM's text
    offsets: np.ndarray  # by column: a row's score before any tree
    columns: np.ndarray  # by label
    signs: np.ndarray  # 0 for a constant label
    constants: np.ndarray
    reads_raw: bool  # or else the model's numbers, of which the rows' encoder takes each as a column

    @property
    def scores_instances(self) -> bool:
        return self.rows.per_instance

    @property
    def values_per_bag(self) -> int:
        return self.rows.width

    @cached_property
    def _boosters(self) -> list[list[Any]]:
        import lightgbm

        return [[lightgbm.Booster(model_str=text) for text in folds] for folds in self.trees]

    def costs(self, bag: BagShape) -> Costs:
        trees = sum(text.count("Tree=") for folds in self.trees for text in folds)
        return {id(self): 1000 * trees * (bag.size if self.rows.per_instance else 1)}

    def scores(self, batch: Batch) -> np.ndarray:
        rows = _rows_of(self.rows, batch.raw if self.reads_raw else batch.bags)
        return self.of_logits(_soft_maximum(rows, self._row_scores(rows))[0])

    def _row_scores(self, rows: Bags) -> np.ndarray:
        scores = np.tile(self.offsets, (rows.offsets[-1], 1))
        for column, folds in enumerate(self._boosters):
            for booster in folds:
                scores[:, column] += booster.predict(rows.instances, raw_score=True, num_threads=1) / len(
                    folds
                )
        return scores

    def of_logits(self, logits: np.ndarray) -> np.ndarray:
        return self.constants + self.signs * score_of_logit(logits[:, self.columns])


@dataclass(frozen=True)
class _Fit:
    text: str  # the trees up to the best round
    best: int
    history: np.ndarray  # (rounds + 1) × the fold's watched bags: their logits


def _with_a_ceiling(x: np.ndarray, categorical: int) -> np.ndarray:
    """The rows from which bins are made, and one above them all.

    LightGBM's random thresholds never fall just below the last bin, so that bin must be an empty one.
    """
    ceiling = np.where(np.arange(x.shape[1]) < categorical, x[0], np.finfo(np.float32).max)
    return np.vstack([x[:: 1 + len(x) // _BINNED_ROWS], ceiling], dtype=np.float32)


def _fit_without_fold(
    data: Sample,
    loss: Loss,
    masks: tuple[np.ndarray, np.ndarray],
    watched: np.ndarray,
    params: Mapping[str, Any],
    task: tuple[int, int, float],
) -> _Fit:
    """Boosts one label until the fold's loss stops falling."""
    import lightgbm

    label, fold, offset = task
    known, truth = data.known[:, label] / data.weights.mean(), data.targets[:, label]
    inside, outside = np.flatnonzero(masks[0][:, fold] & (known > 0)), np.flatnonzero(masks[1][:, fold])
    fitted, held = data.x[inside], data.x[outside]
    history = [_soft_maximum(held, np.full(held.offsets[-1], offset))[0][watched[outside]]]
    if not len(inside) or not len(outside):
        return _Fit("", 0, np.array(history))

    def objective(scores: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        logits, shares = _soft_maximum(fitted, scores + offset)
        first, second = (known[inside] * each for each in loss.derivatives(logits, truth[inside]))
        return np.repeat(first, fitted.sizes) * shares, np.repeat(second, fitted.sizes) * shares

    def held_out_loss(scores: np.ndarray, _: Any) -> tuple[str, float, bool]:
        logits = _soft_maximum(held, scores + offset)[0]
        history.append(logits[watched[outside]])
        losses = loss.values(logits, truth[outside])
        return "loss", (known[outside] * losses).sum() / max(known[outside].sum(), 1e-300), False

    params = dict(params)
    rounds = params.pop("rounds", MOST_ROUNDS)
    categories = params.pop("categories")
    binned = partial(lightgbm.Dataset, categorical_feature=categories, params=params)
    bins = binned(_with_a_ceiling(fitted.instances, len(categories))).construct()
    if not any(map(bins.feature_num_bin, range(fitted.width))):  # no feature varies
        return _Fit("", 0, np.array(history))
    rows = binned(fitted.instances, reference=bins)
    patience = int(_PATIENCE / params["learning_rate"])
    booster = lightgbm.train(
        params | {"objective": objective},
        rows,
        rounds,
        [rows.create_valid(held.instances)],
        feval=held_out_loss,
        callbacks=[lightgbm.early_stopping(patience, verbose=False, min_delta=_LEAST_GAIN)],
    )
    return _Fit(booster.model_to_string(), booster.best_iteration, np.array(history, np.float32))


class BoostedCandidate:
    """Fitted on the sample. If the view is kept, it is fitted again on as many bags as memory allows."""

    def __init__(self, run: Run, rows: Rows, params: Mapping[str, Any]) -> None:
        if problem := run.shared(_missing_library):
            raise LimitError(f"It needs LightGBM on the driver and the workers ({problem}).")
        self._run, self._rows = run, rows
        seed = run.settings.random_state % 2**31
        self._params = {**_PARAMS, **params, "seed": seed, "categories": list(range(rows.categorical))}
        self._labels = run.counts.varying
        self._two_classes = run.objective.one_class and len(self._labels) == 2
        if self._two_classes and not rows.per_instance:
            self._labels = self._labels[1:]
        chosen = run.chosen
        nbytes = self._bytes(len(chosen), chosen.instances())
        sample = self._fetch(run.raw_sampled, len(chosen), nbytes)
        self._keys = sample.keys
        self._fit = self._boost(sample)
        self._is_final = not run.leaves_bags_out

    @property
    def held_out(self) -> np.ndarray:
        return self._fit.held_out

    @property
    def scoring_costs(self) -> Costs:
        return self._fit.head.costs(self._run.shape)

    def _bytes(self, bags: float, instances: float) -> float:
        rows = instances if self._rows.per_instance else bags
        return 4 * self._rows.width * rows + bags * (56 + 24 * len(self._run.counts.means))

    def _fetch(self, data: Dataset, count: int, nbytes: float) -> Sample:
        data = data.map(partial(_as_rows, self._rows))
        with data.workers.phase("boosting", f"Gathering the rows of {count:,} bags for the trees"):
            return fetch(data, self._run.settings.random_state, count, nbytes)

    def _boost(self, data: Sample) -> HeadFit:
        run, counts, labels = self._run, self._run.counts, self._labels
        masks, watched = run.folds.masks(data, FOLDS), np.isin(data.keys, self._keys)
        usual = run.objective.loss.margins(counts.means[labels])
        offsets = (usual - np.log(data.shares @ data.x.sizes)).astype(np.float32).astype(np.float64)
        tasks = [
            (label, fold, offset)
            for label, offset in zip(labels, offsets, strict=True)
            for fold in range(FOLDS)
        ]
        fit = partial(_fit_without_fold, data, run.objective.loss, masks, watched, self._params)
        with run.workers.phase("boosting", f"Boosting trees on {len(data):,} bags, in {len(tasks)} tasks"):
            fits = list(run.workers.map(fit, tasks, 8 * 2**20))
        by_label = [fits[start : start + FOLDS] for start in range(0, len(fits), FOLDS)]
        logits = np.zeros((len(self._keys), max(len(labels), 1)))
        for column, own in enumerate(by_label):
            for fold, found in enumerate(own):
                # A fold's own best round would flatter it, so it is scored where the others stopped.
                rounds = (sum(other.best for other in own) - found.best) // (FOLDS - 1)
                logits[masks[1][watched, fold], column] = found.history[min(rounds, len(found.history) - 1)]
        trees = [[found.text for found in own if found.text] for own in by_label]
        if len(labels) == 2 and self._two_classes:
            # Of two classes, one is caused by instances and the other is their absence: find out which.
            sample = data[np.flatnonzero(watched)]
            cause = [(sample.weights @ (np.tanh(logits / 2) - sample.targets[:, labels]) ** 2).argmin()]
            self._labels, trees, offsets, logits = (
                labels[cause],
                [trees[cause[0]]],
                offsets[cause],
                logits[:, cause],
            )
        columns, signs = np.zeros(len(counts.means), np.int64), np.zeros(len(counts.means))
        signs[counts.varying] = -1  # stays so only for the second of two classes
        columns[self._labels], signs[self._labels] = np.arange(len(self._labels)), 1
        offsets = offsets if len(offsets) else np.zeros(1)
        head = BoostedHead(
            self._rows, trees, offsets, columns, signs, counts.means * (signs == 0), bool(run.data.raw)
        )
        return HeadFit(head, head.of_logits(logits))

    def train(self) -> list[HeadFit]:
        if not self._is_final:
            fit = self._boost(self._all_that_fit())
            if self._run.subjects.reach_past_the_sample:
                fit = replace(fit, held_out=self.held_out)
            self._fit, self._is_final = fit, True
        return [self._fit] * len(self._run.grid)

    def _all_that_fit(self) -> Sample:
        run, counts = self._run, self._run.counts
        limits, count = run.workers.limits, counts.labelled_rows
        room = min(_MOST_BYTES, limits.driver / 8, limits.worker / 6, 0.8 * limits.result)
        data, nbytes = run.data.raw or run.labelled, self._bytes(count, count * counts.bag_size)
        if nbytes > room:
            share = room / nbytes / 2  # the other half is for the bags of rare labels
            rare = share * counts.labelled_weight / len(counts.means) / np.maximum(counts.positives, 1e-300)
            data = data.map(partial(_drawn, run.settings.random_state, share, rare, self._keys))
            count, nbytes = int(2 * share * count) + len(self._keys), room
            warn(
                f"Trees are fitted on at most {count:,} of the bags, which is what one task's memory allows."
            )
        return self._fetch(data, count, nbytes)


def _rows_of(rows: Rows, bags: Bags) -> Bags:
    return rows(bags if isinstance(bags, RawBags) else RawBags.of_numbers(rows.encoder.schema, bags))


def _as_rows(rows: Rows, block: Block) -> Block:
    return Block.concat([piece.with_x(_rows_of(rows, piece.x)) for piece in block.pieces(2000)])


def _drawn(seed: int, share: float, shares_by_label: np.ndarray, watched: np.ndarray, block: Block) -> Block:
    """A random part of the bags, with weights that undo the draw.

    Validation bags are always kept; those that were not drawn get weight 0.
    """
    chances = np.minimum(np.maximum(share, ((block.y > 0) * shares_by_label).max(axis=1)), 1)
    drawn = mix(mix(priorities(block.keys, seed))) / 2.0**64 < chances
    return replace(block, weights=block.weights * drawn / chances).where(drawn | np.isin(block.keys, watched))


def _import_problem(_: int = 0) -> str:
    try:
        import_module("lightgbm")
    except (ImportError, OSError) as error:  # the second where its OpenMP library is missing
        return str(error)
    return ""


def _missing_library(run: Run) -> str:
    return _import_problem() or next(run.workers.map(_import_problem, [0]))


def table_encoder(run: Run) -> Encoder:
    """That of the event table. Arrays get one that takes each of their features as a column."""
    if run.data.raw:
        assert run.data.encoder
        return run.data.encoder
    form = run.data.form
    schema = schema_of_numbers(form.width, form.sparse or form.width > _WIDEST_TABLE)
    return fit_encoder(run.sampled, schema, run.settings.random_state)


def is_table(run: Run) -> bool:
    """Whether the bags are an event table, or numbers that look like one: narrow, with some codes."""
    if run.data.raw:
        return True
    if run.data.form.width > _NARROW or len(run.chosen) < _MANY_BAGS:
        return False
    return bool(0 < np.sum(run.shared(table_encoder).level_counts > 1) <= _MOST_CODES)
