"""What all three baselines must do."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score

from spark_miml import InputError, local, ml
from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.learners.boost import BoostSettings, train_boost
from spark_miml.core.learners.svm import SvmSettings, train_svm, train_svm_plus
from spark_miml.core.params import MedoidSettings
from tests.samples import bag_frame, vectors


def separable(seed):
    """Label j applies when the bag's instance j stands out in features j and j + 3."""
    random = np.random.default_rng(seed)
    present = random.random((150, 3)) < 0.4
    bags = random.normal(0, 0.1, (150, 3, 6)) + present[:, :, None] * np.tile(np.eye(3), 2)
    return Bags.of(list(bags)), np.where(present, 1, -1).astype(np.int8)


(BAGS, Y), (NEW, NEW_Y) = separable(0), separable(1)

TRAINERS = {
    "svm": lambda data, scaling="auto": train_svm(data, MedoidSettings(scaling), SvmSettings(scaling), 0),
    "svm+": lambda data, scaling="auto": train_svm_plus(data, SvmSettings(scaling, cost=10), 0),
    "boost": lambda data, scaling="auto": train_boost(data, BoostSettings(scaling, None, 1, 8, 400), 0),
}
STAGES = {
    "svm": ml.MIMLSVM,
    "svm+": ml.MIMLSVMPlus,
    "boost": lambda: ml.MIMLBoost(maxIter=8, instancesPerRound=400),
}
every_baseline = pytest.mark.parametrize("train", TRAINERS.values(), ids=TRAINERS)


def data_of(bags, y):
    return Dataset.of(bags, y, "abcde"[: y.shape[1]])


@every_baseline
def test_defaults_learn_from_unscaled_data_with_unknown_labels(train):
    def stretched(bags):
        return Bags(bags.instances * 10.0 ** np.arange(-2, 4) + 1e4, bags.offsets)

    y = Y * (np.random.default_rng(0).random(Y.shape) < 0.8)
    y[:10] = 0
    model = train(data_of(stretched(BAGS), y))
    assert roc_auc_score(NEW_Y > 0, model.scores(stretched(NEW))) > 0.95
    assert f"scaling: {model.summary.scaling} (chosen)" in str(model.summary)


@every_baseline
def test_row_order_and_blocks_do_not_change_the_model(train):
    bags, y = Bags.concat([BAGS, BAGS[:20]]), np.concatenate([Y, Y[:10], -Y[10:20]])
    whole = data_of(bags, y)
    order = np.random.default_rng(0).permutation(len(bags))
    shuffled = replace(whole, source=[whole.source[0][rows] for rows in np.array_split(order, 7)])
    np.testing.assert_array_equal(train(whole, "whiten").scores(NEW), train(shuffled, "whiten").scores(NEW))


@every_baseline
def test_constant_labels_rank_outside_the_others_and_do_not_disturb_them(train):
    y = np.column_stack([-np.ones(len(Y)), Y, np.ones(len(Y))]).astype(np.int8)
    scores, plain = train(data_of(BAGS, y), "none").scores(NEW), train(data_of(BAGS, Y), "none").scores(NEW)
    np.testing.assert_array_equal(scores[:, 1:4], plain)
    assert np.all(scores[:, 0] < np.minimum(plain.min(axis=1), 0))
    assert np.all(scores[:, 4] > np.maximum(plain.max(axis=1), 0))


@every_baseline
def test_a_single_label_may_be_left_unpredicted(train):
    model = train(data_of(BAGS, Y[:, :1]))
    assert model.min_labels == 0
    assert roc_auc_score(NEW_Y[:, 0], model.scores(NEW)[:, 0]) > 0.95


@every_baseline
@pytest.mark.parametrize("count", [1, 5])
def test_nothing_but_constant_labels(train, count):
    model = train(data_of(BAGS[:count], np.tile(np.array([1, -1], np.int8), (count, 1))))
    assert type(model).from_state(model.to_state()).scores(NEW[:2]).tolist() == [[1, -1]] * 2


@every_baseline
def test_no_known_label_is_refused(train):
    with pytest.raises(InputError, match="no training row has a known label"):
        train(data_of(BAGS, 0 * Y))


@pytest.mark.parametrize("method", TRAINERS)
def test_spark_gives_the_model_of_one_process(spark, method):
    y = Y * (np.random.default_rng(0).random(Y.shape) < 0.8)
    model = STAGES[method]().fit(
        bag_frame(spark, BAGS.to_list(), np.where(y == 0, np.nan, y > 0), partitions=3)
    )
    scores = vectors(model.transform(bag_frame(spark, NEW.to_list(), NEW_Y > 0)))
    np.testing.assert_allclose(scores, TRAINERS[method](data_of(BAGS, y)).scores(NEW), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scaling", "floors"),
    [("scene", "minmax", (0.750, 0.795, 0.790)), ("reuters", "unit", (0.940, 0.960, 0.945))],
)
@pytest.mark.parametrize("method", range(3), ids=list(TRAINERS))
def test_average_precision_over_the_ten_splits(data_dir, name, scaling, floors, method):
    train = (
        lambda data: train_svm(data, MedoidSettings(scaling, "max", 300), SvmSettings(scaling, 0.2, 1), 0),
        lambda data: train_svm_plus(data, SvmSettings(scaling, 1, 10), 0),
        lambda data: train_boost(data, BoostSettings(scaling, 1, 1), 0),
    )[method]
    found = local.read_bags(data_dir / name / f"{name}.mat")
    bags, y = Bags.of(found.bags), np.where(found.labels > 0, 1, -1).astype(np.int8)
    precisions = []
    for seed in range(10):
        known, new = np.split(np.random.default_rng(seed).permutation(len(y)), [1500])
        scores = train(Dataset.of(bags[known], y[known], found.label_names)).scores(bags[new])
        precisions.append(label_ranking_average_precision_score(y[new] > 0, scores))
    assert np.mean(precisions) >= floors[method]
