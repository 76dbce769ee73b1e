import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from spark_miml import InputError
from spark_miml.core.metrics import MetricSums
from spark_miml.core.selection.decisions import best_first, decide
from spark_miml.local import evaluate


def random_case(seed, labels=5, levels=4):
    random = np.random.default_rng(seed)
    y = (random.random((30, labels)) < 0.4).astype(int)
    y[:3] = np.array([np.zeros(labels), np.ones(labels), np.arange(labels) == 0])
    return y, random.integers(levels, size=y.shape) / levels, (random.random(y.shape) < 0.4).astype(int)


@given(st.integers(0, 1000), st.integers(2, 7), st.sampled_from([1, 3, 10**6]))
def test_metrics_agree_with_scikit_learn(seed, labels, levels):
    y, scores, predicted = random_case(seed, labels, levels)
    mixed = y.any(axis=1) & ~y.all(axis=1)
    ranked = y[mixed], scores[mixed]
    assert evaluate(y, scores, predicted) == pytest.approx(
        {
            "hammingLoss": metrics.hamming_loss(y, predicted),
            "oneError": np.mean([not t[s == s.max()].all() for t, s in zip(*ranked, strict=True)]),
            "coverage": metrics.coverage_error(*ranked) - 1,
            "rankingLoss": metrics.label_ranking_loss(*ranked),
            "averagePrecision": metrics.label_ranking_average_precision_score(*ranked),
            "subsetAccuracy": metrics.accuracy_score(y, predicted),
            "microF1Measure": metrics.f1_score(y, predicted, average="micro", zero_division=0),
            "macroF1Measure": metrics.f1_score(y, predicted, average="macro", zero_division=0),
        }
    )


@given(st.integers(0, 1000))
def test_an_unseen_label_is_one_more_label_ranked_last(seed):
    y, scores, predicted = random_case(seed)
    scores[:, 3:], predicted[:, 3:] = -1, 0

    def part(rows):
        unseen = y[rows, 3:]
        signs = 2 * y[rows, :3] - 1
        return MetricSums.of(
            signs, scores[rows, :3], predicted[rows, :3] > 0, unseen.sum(axis=1), np.nonzero(unseen)[1]
        )

    assert part(slice(11)).merge(part(slice(11, None))).metrics() == pytest.approx(
        evaluate(y, scores, predicted)
    )


def test_unknown_entries_are_left_out():
    y = [[np.nan, 1, 0], [0, np.nan, 1], [np.nan] * 3]
    found = evaluate(y, [[3, 2, 1]] * 3, [[1, 1, 0]] * 3)
    expected = [2 / 4, 1 / 2, 1 / 2, 1 / 2, (1 + 1 / 2) / 2, 1 / 2, 2 / 4, 1 / 3]
    assert list(found.values()) == pytest.approx(expected)


def test_nothing_to_rank_gives_no_nan_and_nothing_at_all_an_error(caplog):
    assert np.isfinite(list(evaluate([[1], [0]], [[1], [1]], [[0], [0]]).values())).all()
    assert "say nothing" in caplog.text
    with pytest.raises(InputError, match="nothing to evaluate"):
        evaluate([[np.nan]], [[1]], [[1]])


def test_cuts_come_first_and_the_best_of_the_rest_fill_up():
    scores = np.array([[-1.0, -3.0, -2.0], [0.0, 0.5, 0.7], [-0.5, 0.9, -0.9]])
    positions, offsets = best_first(scores, decide(scores, np.array([0, 1, -1]), 2))
    assert [each.tolist() for each in np.split(positions, offsets[1:-1])] == [[0, 2], [2, 0], [1, 2]]
    assert decide(scores, 0, 0).sum(axis=1).tolist() == [0, 3, 1]
    assert decide(scores, 0, 99).all()
