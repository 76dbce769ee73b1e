import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import label_ranking_average_precision_score, log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score

from spark_miml import InputError
from spark_miml.cli.commands.demo import digit_bags, indicator
from spark_miml.local import MIMLGlocalClassifier, load_model
from tests.samples import labelled_bags

BAGS, Y = labelled_bags(150)


@pytest.fixture(scope="module")
def model():
    return MIMLGlocalClassifier(n_medoids=30).fit(BAGS, Y, label_names=list("dacb"))


def test_it_runs_without_pyspark(tmp_path):
    script = f"""
import sys
from spark_miml import local
local.MIMLGlocalClassifier().fit([[[0]], [[1]], [[2]]], [[0], [0], [1]]).save({str(tmp_path / "m")!r})
assert local.load_model({str(tmp_path / "m")!r}).decision_function([[[2]]]).shape == (1, 1)
assert not [name for name in sys.modules if name.startswith(("pyspark", "py4j"))]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("known", [1.0, 0.6])
def test_scikit_learn_can_tune_it(known):
    bags, y = labelled_bags(150, known=known)
    estimator = MIMLGlocalClassifier(views="distances", n_medoids=30, scaling="none")
    assert clone(estimator).get_params() == estimator.get_params()
    last_fold = clone(estimator).fit(bags[:100], y[:100]).score(bags[100:], y[100:])
    assert cross_val_score(estimator, bags, y, cv=3, error_score="raise")[-1] == last_fold
    search = GridSearchCV(estimator, {"reg_param": [1e6, 1e-3]}, cv=3, error_score="raise").fit(bags, y)
    assert search.best_params_ == {"reg_param": 1e-3}


def test_score_is_average_precision(model):
    mixed = Y.any(axis=1) & ~Y.all(axis=1)
    expected = label_ranking_average_precision_score(Y[mixed], model.decision_function(BAGS)[mixed])
    assert model.score(BAGS, Y) == pytest.approx(expected)
    assert expected > 0.95


def test_saving_keeps_scores_params_and_the_order_of_columns(model, tmp_path):
    model.save(tmp_path / "m")
    for other in (load_model(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert other.get_params() == model.get_params()
        assert other.classes_.tolist() == list("dacb")
        assert str(other.summary_) == str(model.summary_)
        np.testing.assert_array_equal(other.predict_proba(BAGS), model.predict_proba(BAGS))
    with pytest.raises(InputError, match="already exists"):
        model.save(tmp_path / "m")


def test_thresholds_change_decisions_without_retraining(model):
    changed = pickle.loads(pickle.dumps(model)).set_params(
        threshold=0.9, label_thresholds={"a": 0.2}, min_labels=0
    )
    np.testing.assert_array_equal(changed.predict(BAGS), model.predict_proba(BAGS) >= [0.9, 0.2, 0.9, 0.9])
    assert changed.set_params(min_labels=2).predict(BAGS).sum(axis=1).min() == 2
    with pytest.raises(InputError, match=r"unknown label 'aa'\. Did you mean 'a'"):
        changed.set_params(label_thresholds={"aa": 0.5}).predict(BAGS)


def test_min_labels_follows_the_training_data():
    def fewest(rows, labels):
        bags = [BAGS[i] for i in np.flatnonzero(rows)]
        return (
            MIMLGlocalClassifier(views="distances", threshold=1)
            .fit(bags, Y[rows][:, labels])
            .predict(BAGS)
            .sum(axis=1)
            .min()
        )

    everything = np.ones(len(Y), bool)
    assert [
        fewest(Y.any(axis=1), [0, 1, 2, 3]),
        fewest(everything, [0, 1, 2, 3]),
        fewest(everything, [0]),
    ] == [1, 0, 0]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_fewer_bags_than_medoids_or_groups(count):
    fitted = MIMLGlocalClassifier(n_medoids=10, n_groups=5).fit(BAGS[:count], np.eye(3)[:count])
    assert fitted.summary_.numMedoids == count
    assert fitted.decision_function(BAGS[:count]).argmax(axis=1).tolist() == list(range(count))
    assert np.isfinite(fitted.predict_proba(BAGS)).all()


def test_the_automatic_scaling_undoes_one_loud_feature():
    random = np.random.default_rng(0)
    bags = [np.column_stack([bag, random.normal(0, 1000, len(bag))]) for bag in BAGS]
    summary = MIMLGlocalClassifier().fit(bags, Y).summary_
    assert summary.scaling in ("minmax", "standard", "whiten", "quantile")
    assert summary.scaling == min(summary.scalingScores, key=summary.scalingScores.get)
    assert summary.regParam == min(summary.regParamScores, key=lambda pair: pair[1])[0]


def test_unknown_labels_beat_taking_them_for_negatives():
    bags, y = labelled_bags(600, known=0.3)
    truth = labelled_bags(600)[1]
    wrong = [
        np.mean(MIMLGlocalClassifier(views="distances", n_medoids=60).fit(bags, each).predict(bags) != truth)
        for each in (y, np.nan_to_num(y))
    ]
    assert wrong[0] < wrong[1] / 2


@pytest.mark.parametrize(("training", "views"), [(500, "auto"), (6000, "distances")])
def test_probabilities_are_calibrated_on_new_bags(training, views):
    bags, y = labelled_bags(training + 3000, labels=5, sizes=(4, 8), concepts=15, width=8)
    fitted = MIMLGlocalClassifier(views=views, n_medoids=300, scaling="none", sample_size=300).fit(
        bags[:training], y[:training]
    )
    p, truth = fitted.predict_proba(bags[training:]).ravel(), y[training:].ravel()
    assert np.abs(np.bincount((p * 10).astype(int), p - truth)).sum() / len(p) < 0.03
    assert log_loss(truth, p) < 0.9 * log_loss(truth, np.full(len(p), truth.mean()))


def test_the_key_instance_of_a_digit_shows_that_digit():
    (bags, digits), (test_bags, test_digits) = digit_bags()
    assert not {x.tobytes() for bag in bags for x in bag} & {x.tobytes() for bag in test_bags for x in bag}
    positions, _ = MIMLGlocalClassifier().fit(bags[:500], indicator(digits[:500])).explain(test_bags)
    right = zip(*np.nonzero((positions >= 0) & indicator(test_digits)), strict=True)
    assert np.mean([test_digits[i][positions[i, digit]] == digit for i, digit in right]) >= 0.95


def test_mistakes_are_named(model):
    with pytest.raises(NotFittedError):
        MIMLGlocalClassifier().predict(BAGS)
    for attempt, message in [
        (
            lambda: MIMLGlocalClassifier(n_medoids=0).fit(BAGS, Y),
            "n_medoids must be a whole number of at least 1",
        ),
        (lambda: MIMLGlocalClassifier(scaling="whitten").fit(BAGS, Y), "Did you mean 'whiten'"),
        (lambda: MIMLGlocalClassifier().fit(BAGS, Y[1:]), "150 bags, but Y has 149 rows"),
        (lambda: MIMLGlocalClassifier().fit(BAGS, Y * 2), "Y must hold 1 and 0"),
        (lambda: MIMLGlocalClassifier().fit(BAGS, Y, "aabb"), "4 different names"),
        (lambda: model.predict([np.ones((2, 9))]), "Bag 0 has the wrong width: 9 features where 4"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_three_bags_five_times_over_are_all_predicted_rightly():
    bags, y = [[[0.0, 0.1], [5.0, 5.2]], [[0.1, 0.0]], [[5.1, 5.0]]], [[1, 1], [1, 0], [0, 1]]
    assert MIMLGlocalClassifier().fit(bags * 5, y * 5).predict(bags).tolist() == y
