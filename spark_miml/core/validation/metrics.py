"""Multi-label metrics (Zhou et al., Artificial Intelligence 176, 2012), from sums that merge.

Unknown entries are left out, and a tie counts against the model. The four ranking metrics skip rows with
no label or with every label. A true label that the model never saw is one more label, ranked last and
never predicted; how many there are is known only at the end, so rows are summed by their counts of labels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.dataset import log
from spark_miml.core.validation.areas import label_curves
from spark_miml.errors import InputError

RANKING = ("oneError", "coverage", "rankingLoss", "averagePrecision")  # of the labels within a row
LOSSES = ("hammingLoss", *RANKING[:3], "rmse", "mae")
AREAS = ("areaUnderROC", "areaUnderPR")  # of the rows within a label
METRICS = (
    *("hammingLoss", *RANKING, "subsetAccuracy", "microF1Measure", "macroF1Measure"),
    *(*AREAS, "accuracy"),
)
NOTHING_KNOWN = "There is nothing to evaluate: no scored row has a known label."
NOTHING_RANKED = "No row has both a true and a false label"
AREA_INSTEAD = f"{NOTHING_RANKED}, so models are compared by areaUnderROC in place of averagePrecision."
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class MetricSums:
    """Every sum counts a row by its weight."""

    exact: float  # rows whose predicted labels are all right
    top_exact: float  # the same, had only the best of them been predicted
    confusion: np.ndarray  # true positives, false positives and false negatives, by label
    unseen: Counter[Any]  # the support of the labels that the model lacks
    # (positives, negatives, unseen positives) -> rows, top label wrong, depth, misordered pairs, precisions
    ranking: dict[tuple[int, ...], np.ndarray]
    areas: np.ndarray | None = None  # labels × AREAS. They cost a sort, so they are added last, if wanted

    @staticmethod
    def of(
        y: np.ndarray,
        scores: np.ndarray,
        predicted: np.ndarray,
        weights: np.ndarray | None = None,
        unseen: Collection[tuple[int, Any]] = (),
    ) -> MetricSums:
        """`y` is ±1, or 0 for unknown. `unseen` has a (row, label) for each true label outside `y`."""
        weights = np.ones(len(y), np.int64) if weights is None else weights
        unseen_support: Counter[Any] = Counter()
        extra = np.zeros(len(y), np.int64)
        for row, label in unseen:
            unseen_support[label] += weights[row].item()
            extra[row] += 1
        rated = (y.any(axis=1) | (extra > 0)) & (weights > 0)
        y, scores, predicted, weights, extra = (a[rated] for a in (y, scores, predicted, weights, extra))
        true, false = y > 0, y < 0
        cells = true & predicted, false & predicted, true & ~predicted
        confusion = np.array([np.einsum("r,rl->l", weights, each) for each in cells])
        best = np.where(predicted, scores, -np.inf).argmax(axis=1)
        top = predicted & (np.arange(y.shape[1]) == best[:, None])
        exact, top_exact = (
            weights[~np.where(chosen, false, true).any(axis=1) & (extra == 0)].sum()
            for chosen in (predicted, top)
        )
        counts = np.column_stack([true.sum(axis=1), false.sum(axis=1), extra])
        kinds, kind = np.unique(counts, axis=0, return_inverse=True)
        totals = np.zeros((len(kinds), 5))
        np.add.at(totals, kind.ravel(), weights[:, None] * _ranking_terms(true, false, scores))
        ranking = dict(zip(map(tuple, kinds.tolist()), totals, strict=True))
        return MetricSums(exact, top_exact, confusion, +unseen_support, ranking)

    def merge(self, other: MetricSums) -> MetricSums:
        both = {kind: sums + self.ranking.get(kind, 0) for kind, sums in other.ranking.items()}
        return MetricSums(
            self.exact + other.exact,
            self.top_exact + other.top_exact,
            self.confusion + other.confusion,
            self.unseen + other.unseen,
            self.ranking | both,
        )

    def with_areas(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> MetricSums:
        """Add the exact areas, where all the rows are at hand."""
        return replace(self, areas=np.array([curve.areas() for curve in label_curves(y, scores, weights)]))

    @property
    def rows(self) -> float:
        return sum(sums[0] for sums in self.ranking.values())

    @property
    def ranks_labels(self) -> bool:
        """Whether some row has both a true and a false label. If not, RANKING is the same for any model."""
        others = len(self.unseen)
        return any(seen + unseen and negatives + others - unseen for seen, negatives, unseen in self.ranking)

    @property
    def one_class(self) -> bool:
        """Whether there is only one label, or every row has exactly one."""
        single = self.confusion.shape[1] + len(self.unseen) == 1
        return single or all(seen + unseen == 1 for seen, _, unseen in self.ranking)

    def by_label(self) -> dict[str, np.ndarray]:
        """For the model's labels and then the unseen ones, sorted. An area without both classes is NaN."""
        confusion = self._all_labels()
        if self.areas is None:
            return rates(*confusion)
        # An unseen label ties in all rows, so its areas are those of chance.
        shares = confusion[2, len(self.areas) :] / self.rows
        chance = [(0.5, share) if share < 1 - 1e-12 else (np.nan, np.nan) for share in shares]
        return rates(*confusion) | dict(zip(AREAS, np.array([*self.areas, *chance]).T, strict=True))

    def metrics(self) -> dict[str, float]:
        """In the order of METRICS; AREAS only if they were added, and accuracy only for `one_class`."""
        entries = ranked = 0.0
        ranking = np.zeros(4)
        for (seen, negatives, unseen), (count, top_wrong, depth, pairs, precision) in self.ranking.items():
            positives, labels = seen + unseen, seen + negatives + len(self.unseen)
            entries += count * labels
            if 0 < positives < labels:
                ranked += count
                ranking += [
                    top_wrong,
                    (count * labels if unseen else depth) - count,
                    (pairs + count * unseen * (labels - positives)) / (positives * (labels - positives)),
                    (precision + count * unseen * positives / labels) / positives,
                ]
        if not entries:
            raise InputError(NOTHING_KNOWN)
        confusion, by_label = self._all_labels(), self.by_label()
        values = {
            "hammingLoss": confusion[1:].sum() / entries,
            **dict(zip(RANKING, ranking / ranked if ranked else (0, 0, 0, 1), strict=True)),
            "subsetAccuracy": self.exact / self.rows,
            "microF1Measure": rates(*confusion.sum(axis=1))["f1"],
            "macroF1Measure": by_label["f1"].mean(),
        }
        for name in AREAS if self.areas is not None else ():
            defined = by_label[name][~np.isnan(by_label[name])]
            values[name] = defined.mean() if len(defined) else 0.5  # Spark's tuners take NaN for the best
        if self.one_class:
            values["accuracy"] = self.top_exact / self.rows
        return {name: float(value) for name, value in values.items()}

    def warn_of_constants(self, names: Collection[str] = METRICS) -> None:
        """Say so if one of these metrics would be the same for any model."""
        if set(names) & set(RANKING) and not self.ranks_labels:
            log.warning(f"{NOTHING_RANKED}, so the ranking metrics say nothing. See areaUnderROC.")
        if set(names) & set(AREAS) and self.areas is not None and np.isnan(self.by_label()[AREAS[0]]).all():
            log.warning("No label is true in some rows and false in others, so the areas say nothing.")

    def _all_labels(self) -> np.ndarray:
        missed = np.zeros((3, len(self.unseen)), self.confusion.dtype)
        missed[2] = [self.unseen[name] for name in sorted(self.unseen)]
        return np.concatenate([self.confusion, missed], axis=1)


def _ranking_terms(true: np.ndarray, false: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each row, the five terms of `MetricSums.ranking`."""
    count, labels = scores.shape
    order = np.argsort(-scores, axis=1)
    ranked, true, false = (np.take_along_axis(a, order, axis=1) for a in (scores, true, false))
    # Every label takes the place of the last one that it ties with.
    ends = np.concatenate([ranked[:, 1:] != ranked[:, :-1], np.ones((count, 1), bool)], axis=1)
    last = np.minimum.accumulate(np.where(ends, np.arange(labels), labels)[:, ::-1], axis=1)[:, ::-1]
    hits, misses = (np.take_along_axis(np.cumsum(a, axis=1), last, axis=1) for a in (true, false))
    return np.column_stack(
        [
            np.ones(count),
            ~(true & (misses == 0)).any(axis=1),
            ((hits + misses) * true).max(axis=1),
            (misses * true).sum(axis=1),
            (hits / np.maximum(hits + misses, 1) * true).sum(axis=1),
        ]
    )


def row_precisions(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's average precision; 0 for a row without a true label."""
    true, scores = y > 0, scores.astype(np.float32)  # so that rounding breaks no tie
    return _ranking_terms(true, y < 0, scores)[:, 4] / np.maximum(true.sum(axis=1), 1)


def rates(hits: np.ndarray, false_alarms: np.ndarray, misses: np.ndarray) -> dict[str, np.ndarray]:
    """Support, precision, recall and F1. A ratio of 0 to 0 is 0."""

    def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return part / np.where(whole > 0, whole, 1)

    return {
        "support": hits + misses,
        "precision": ratio(hits, hits + false_alarms),
        "recall": ratio(hits, hits + misses),
        "f1": ratio(2 * hits, 2 * hits + false_alarms + misses),
    }


def calibration_sums(y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each equal bin of probability: its known entries, their probabilities' sum, and the true ones."""
    known = y != 0
    weight = np.ones(known.sum()) if weights is None else weights[np.nonzero(known)[0]]
    p = probabilities[known]
    bins = np.clip((p * CALIBRATION_BINS).astype(int), 0, CALIBRATION_BINS - 1)
    return np.array([np.bincount(bins, weight * each, CALIBRATION_BINS) for each in (1, p, y[known] > 0)])
