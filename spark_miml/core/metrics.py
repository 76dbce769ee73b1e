"""Multi-label metrics (Zhou et al., Artificial Intelligence 176, 2012), from sums that merge.

Unknown entries are left out, and a tie counts against the model. The four ranking metrics skip rows with
no label or with every label. A true label that the model never saw is one more label, ranked last and
never predicted; how many there are is known only at the end, so rows are summed by their counts of labels.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_miml.core.data.dataset import log
from spark_miml.errors import InputError

LOSSES = ("hammingLoss", "oneError", "coverage", "rankingLoss")
METRICS = (*LOSSES, "averagePrecision", "subsetAccuracy", "microF1Measure", "macroF1Measure")


@dataclass(frozen=True)
class MetricSums:
    exact: int
    confusion: np.ndarray  # true positives, false positives and false negatives, by label
    unseen: Counter[Any]  # the support of the labels that the model lacks
    # (positives, negatives, unseen positives) -> rows, top label wrong, depth, misordered pairs, precisions
    ranking: dict[tuple[int, ...], np.ndarray]

    @staticmethod
    def of(
        y: np.ndarray,
        scores: np.ndarray,
        predicted: np.ndarray,
        unseen: np.ndarray | None = None,
        names: Any = (),
    ) -> MetricSums:
        """`y` is ±1, or 0 for unknown. `unseen` counts each row's other true labels; `names` lists them."""
        unseen = np.zeros(len(y), np.int64) if unseen is None else unseen
        rated = y.any(axis=1) | (unseen > 0)
        y, scores, predicted, unseen = y[rated], scores[rated], predicted[rated], unseen[rated]
        true, false = y > 0, y < 0
        cells = np.array([true & predicted, false & predicted, true & ~predicted])
        exact = int((~cells[1:].any(axis=(0, 2)) & (unseen == 0)).sum())

        order = np.argsort(-scores, axis=1)
        ranked, true, false = (np.take_along_axis(a, order, axis=1) for a in (scores, true, false))
        # Every label takes the place of the last one that it ties with.
        ends = np.concatenate([ranked[:, 1:] != ranked[:, :-1], np.ones((len(y), 1), bool)], axis=1)
        last = np.where(ends, np.arange(y.shape[1]), y.shape[1])
        last = np.minimum.accumulate(last[:, ::-1], axis=1)[:, ::-1]
        hits, misses = (np.take_along_axis(np.cumsum(a, axis=1), last, axis=1) for a in (true, false))
        per_row = np.column_stack(
            [
                np.ones(len(y)),
                ~(true & (misses == 0)).any(axis=1),
                ((hits + misses) * true).max(axis=1),
                (misses * true).sum(axis=1),
                (hits / np.maximum(hits + misses, 1) * true).sum(axis=1),
            ]
        )
        counts = np.column_stack([true.sum(axis=1), false.sum(axis=1), unseen])
        kinds, kind = np.unique(counts, axis=0, return_inverse=True)
        totals = np.zeros((len(kinds), 5))
        np.add.at(totals, kind.ravel(), per_row)
        ranking = dict(zip(map(tuple, kinds.tolist()), totals, strict=True))
        return MetricSums(exact, cells.sum(axis=1), Counter(names), ranking)

    def merge(self, other: MetricSums) -> MetricSums:
        ranking = self.ranking | {
            kind: sums + self.ranking.get(kind, 0) for kind, sums in other.ranking.items()
        }
        return MetricSums(
            self.exact + other.exact, self.confusion + other.confusion, self.unseen + other.unseen, ranking
        )

    def _all_labels(self) -> np.ndarray:
        missed = np.zeros((3, len(self.unseen)), np.int64)
        missed[2] = [self.unseen[name] for name in sorted(self.unseen)]
        return np.concatenate([self.confusion, missed], axis=1)

    def by_label(self) -> dict[str, np.ndarray]:
        """For the model's labels and then the unseen ones, sorted. A ratio of 0 to 0 is 0."""
        return _rates(*self._all_labels())

    def metrics(self) -> dict[str, float]:
        rows = entries = ranked = 0.0
        ranking = np.zeros(4)
        for (seen, negatives, unseen), (count, top_wrong, depth, pairs, precision) in self.ranking.items():
            positives, labels = seen + unseen, seen + negatives + len(self.unseen)
            rows, entries = rows + count, entries + count * labels
            if 0 < positives < labels:
                ranked += count
                ranking += [
                    top_wrong,
                    (count * labels if unseen else depth) - count,
                    (pairs + count * unseen * (labels - positives)) / (positives * (labels - positives)),
                    (precision + count * unseen * positives / labels) / positives,
                ]
        if not rows:
            raise InputError("There is nothing to evaluate: no scored row has a known label.")
        if not ranked:
            log.warning("No row has both a true and a false label, so the ranking metrics say nothing.")
        confusion = self._all_labels()
        values = [
            confusion[1:].sum() / entries,
            *(ranking / ranked if ranked else (0, 0, 0, 1)),
            self.exact / rows,
            _rates(*confusion.sum(axis=1))["f1"],
            self.by_label()["f1"].mean(),
        ]
        return dict(zip(METRICS, map(float, values), strict=True))


def _rates(hits: np.ndarray, false_alarms: np.ndarray, misses: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "support": hits + misses,
        "precision": hits / np.maximum(hits + false_alarms, 1),
        "recall": hits / np.maximum(hits + misses, 1),
        "f1": 2 * hits / np.maximum(2 * hits + false_alarms + misses, 1),
    }
