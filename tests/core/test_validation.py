"""The default model on data that mislead: clumps, copies, rare and random labels, and larger bags."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, log_loss, roc_auc_score

from spark_miml.core.data.bags import Bags
from spark_miml.core.outputs.calibration import calibrate
from spark_miml.core.validation.clumps import find_clumps, fingerprints
from spark_miml.core.validation.figures import area_under_roc
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.leave_out import LeaveOut
from spark_miml.local import BagClassifier, MIMLGlocalClassifier
from tests.samples import regression_rows, sample_of


def planted(y, random, size=5, strength=3.0):
    """Noise, in which the first instance of each positive bag stands out."""
    bags = random.normal(size=(len(y), size, 10))
    bags[:, 0, 0] += strength * y
    return list(bags)


def patients(count, each, random):
    """Each patient's bags share a background, in features that say nothing of the class."""
    y, own = (
        np.repeat(np.arange(count) % 2, each),
        1.5 * random.normal(size=(count, 10)) * (np.arange(10) > 2),
    )
    return list(planted(y, random, 8, 3.5) + np.repeat(own, each, axis=0)[:, None]), y


def area(model, bags, y):
    return roc_auc_score(y, model.decision_function(bags))


def claimed(model):
    return model.summary_.heldOutMetrics["areaUnderROC"]


@pytest.mark.filterwarnings("ignore:There are too few subjects")
def test_exact_copies_of_three_bags_are_learned():
    bags = [np.array(bag) for bag in ([[0.0, 0.1], [5.0, 5.2]], [[0.1, 0.0]], [[5.1, 5.0]])]
    y = [[1, 1], [1, 0], [0, 1]]
    assert MIMLGlocalClassifier().fit(bags * 5, np.array(y * 5)).predict(bags).tolist() == y


@pytest.mark.parametrize("named", [False, True])
def test_a_background_is_not_taken_for_the_cause(named):
    random = np.random.default_rng(0)
    model = BagClassifier().fit(*patients(30, 10, random), groups=np.arange(300) // 10 if named else None)
    found = area(model, *patients(600, 1, random))
    assert found > 0.88
    assert claimed(model) == pytest.approx(found, abs=0.1)
    assert model.summary_.numSubjects == pytest.approx(30, abs=0 if named else 10)


def test_near_copies_do_no_harm():
    random = np.random.default_rng(0)
    y, truth = (random.random(100) < 0.3).astype(int), (random.random(1000) < 0.3).astype(int)
    bags, new = planted(y, random), planted(truth, random)
    copies = [bag + 0.01 * random.normal(size=bag.shape) for bag in bags for _ in range(3)]
    plain, copied = BagClassifier().fit(bags, y), BagClassifier().fit(copies, np.repeat(y, 3))
    assert 90 <= copied.summary_.numClumps <= 100  # a few are joined by chance
    assert area(copied, new, truth) > area(plain, new, truth) - 0.02
    assert claimed(copied) == pytest.approx(claimed(plain), abs=0.05)


def test_clumps_are_found_by_shared_instances_and_not_among_independent_bags():
    random, owners = np.random.default_rng(0), np.arange(120) // 3
    pools = random.normal(size=(40, 30, 2))
    sharing = Bags.of([random.permutation(pools[owner])[:20] for owner in owners])
    assert adjusted_rand_score(owners, find_clumps(fingerprints(sharing))) > 0.95
    assert len(set(find_clumps(fingerprints(Bags.of(planted(0 * owners, random)))))) == 120


def test_the_sample_keeps_a_rare_label_and_probabilities_stay_true(monkeypatch):
    monkeypatch.setattr("spark_miml.core.flow.preparation.SAMPLED_BAGS", 400)
    random, y, truth = np.random.default_rng(0), (np.arange(4000) < 20).astype(int), np.arange(2000) % 2
    model = BagClassifier().fit(planted(y, random, 4), y)
    assert area(model, planted(truth, random, 4), truth) > 0.85
    assert model.predict_proba(planted(y, random, 4))[:, 1].mean() == pytest.approx(y.mean(), rel=0.3)


@pytest.mark.parametrize("view", ["similarities", "prototypes", "pooled"])
def test_sampled_bags_that_are_medoids_or_landmarks_do_not_flatter_the_claim(view, monkeypatch):
    monkeypatch.setattr("spark_miml.core.flow.preparation.SAMPLED_BAGS", 300)
    x = np.random.default_rng(0).normal(size=(3000, 1, 11))
    bags, y = list(x[:, :, :10]), (x[:, 0, 0] * x[:, 0, 1] + 0.3 * x[:, 0, 10] > 0).astype(int)
    model = BagClassifier(views=view, n_medoids=300 if view == "similarities" else None).fit(
        bags[:1500], y[:1500]
    )
    assert 0.75 < claimed(model) < area(model, bags[1500:], y[1500:]) + 0.01


def test_a_chance_surplus_of_positives_in_the_sample_spoils_no_probability():
    y = np.where(np.arange(2000) < 1040, 1, -1)[:, None]
    sample = sample_of(y + 0.3 * np.random.default_rng(0).normal(size=y.shape), y)
    all_bags = SimpleNamespace(positives=np.array([5e4]), negatives=np.array([5e4]))
    curve = calibrate(sample.x, sample, all_bags)
    assert -curve.offsets / curve.slopes == pytest.approx(0, abs=0.1)  # midway between the classes


def test_trees_claim_nothing_from_the_rest_of_a_clump_outside_the_sample(monkeypatch):
    monkeypatch.setattr("spark_miml.core.flow.preparation.SAMPLED_BAGS", 300)
    random, y = np.random.default_rng(0), np.arange(1200) // 20 % 2
    backgrounds = np.repeat(3 * random.normal(size=(60, 1, 10)), 20, axis=0)  # and nothing else to learn
    model = BagClassifier(views="statistics").fit(list(planted(0 * y, random) + backgrounds), y)
    low, high = model.summary_.heldOutIntervals["areaUnderROC"]
    assert low <= 0.5 <= high


@pytest.mark.parametrize("seed", [7, 13, 21])  # where some view fits the labels by chance
def test_random_labels_get_no_claim_and_no_confidence(seed):
    random, y = np.random.default_rng(seed), np.arange(30) % 2
    model = BagClassifier().fit(planted(0 * y, random), y)
    low, high = model.summary_.heldOutIntervals["areaUnderROC"]
    assert low <= model.summary_.baselineMetrics["areaUnderROC"] == 0.5 <= high
    assert log_loss(np.arange(200) % 2, model.predict_proba(planted(np.zeros(200), random))) < 0.73


def test_far_larger_bags_raise_no_false_alarms_and_keep_true_ones():
    random, y = np.random.default_rng(0), np.arange(300) % 2
    model = BagClassifier().fit(planted(y, random, 10, 4.0), y)
    assert model.predict(planted(np.zeros(200), random, 100)).mean() <= 0.08
    same_share = [np.vstack(planted(np.ones(10), random, 10, 4.0)) for _ in range(50)]
    assert model.predict(same_share).mean() > 0.95


def test_too_few_subjects_get_a_message_and_no_figure():
    bags, y = patients(3, 10, np.random.default_rng(0))
    with pytest.warns(UserWarning, match="too few subjects"):
        model = BagClassifier(views="pooled").fit(bags, y, groups=np.arange(30) // 10)
    assert not model.summary_.heldOutMetrics


@pytest.mark.slow
def test_one_subject_with_half_of_all_bags_costs_no_more_memory_than_none():
    random, y = np.random.default_rng(0), np.arange(2000) % 2
    bags, peaks = planted(y, random, 1), []
    for groups in (np.arange(2000), np.arange(2000).clip(1000)):
        tracemalloc.start()
        model = BagClassifier(views="distances", n_medoids=50, scaling="none").fit(bags, y, groups=groups)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert area(model, planted(y, random, 1), y) > 0.95
    assert peaks[1] < peaks[0] + 2**27


def test_held_out_subjects_score_as_in_a_fit_without_them():
    sample = sample_of(*regression_rows(40))
    subjects = np.arange(40) // 4
    leave_out, x, y = LeaveOut(sample, Folds.of(sample, 0, subjects)), sample.x, sample.targets
    for subject in range(10):
        out = subjects == subject
        expected = Ridge(2.0 * x.var(axis=0).sum()).fit(x[~out], y[~out]).predict(x[out])
        shift = y[~out].mean(axis=0) - y.mean(axis=0)
        np.testing.assert_allclose(leave_out.scores(2.0)[out], expected - shift, atol=1e-8)


def test_the_interval_widens_when_bags_are_copies_of_their_subjects():
    x, y = regression_rows(200, labels=1)
    subjects = np.arange(200) // 10
    sample = sample_of(np.column_stack([x, subjects]), y[subjects])
    subjects = sample.x[:, -1].astype(int)
    scores = x[subjects, :1] + y[subjects]
    apart, together = (area_under_roc(scores, sample, Folds.of(sample, 0, each)) for each in (None, subjects))
    assert apart.value == together.value == pytest.approx(roc_auc_score(sample.signs, scores))
    assert together.variance == pytest.approx(10 * apart.variance, rel=0.2)
