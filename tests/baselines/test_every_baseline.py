"""What all the baselines must do."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from spark_miml import InputError
from spark_miml.core.data.bags import Bags
from spark_miml.core.params import spark_name
from spark_miml.core.state import from_state, to_state
from spark_miml.ml.methods import METHODS
from tests import samples
from tests.samples import bag_frame, dataset, in_blocks, vectors


def separable(seed):
    """Label j applies when the bag's instance j stands out in features j and j + 3."""
    random = np.random.default_rng(seed)
    present = random.random((150, 3)) < 0.4
    bags = random.normal(0, 0.1, (150, 3, 6)) + present[:, :, None] * np.tile(np.eye(3), 2)
    return Bags.of(list(bags)), np.where(present, 1, -1).astype(np.int8)


(BAGS, Y), (NEW, NEW_Y) = separable(0), separable(1)

QUICK = {"boost": {"max_iter": 8, "instances_per_round": 400}}


def trainer(method):
    return lambda data, scaling="auto": samples.train(method, data, scaling=scaling, **QUICK.get(method, {}))


TRAINERS = {method: trainer(method) for method in METHODS if method != "glocal"}
every_baseline = pytest.mark.parametrize("train", TRAINERS.values(), ids=TRAINERS)


@every_baseline
def test_defaults_learn_from_unscaled_data_with_unknown_labels(train):
    def stretched(bags):
        return Bags(bags.instances * 10.0 ** np.arange(-2, 4) + 1e4, bags.offsets)

    y = Y * (np.random.default_rng(0).random(Y.shape) < 0.8)
    y[:10] = 0
    model = train(dataset(stretched(BAGS), y))
    assert roc_auc_score(NEW_Y > 0, model.scores(stretched(NEW))) > 0.95
    assert f"scaling: {model.summary.scaling} (chosen)" in str(model.summary)


@every_baseline
def test_row_order_and_blocks_do_not_change_the_model(train):
    bags, y = Bags.concat([BAGS, BAGS[:20]]), np.concatenate([Y, Y[:10], -Y[10:20]])
    whole = dataset(bags, y)
    shuffled = in_blocks(whole, 7)
    np.testing.assert_array_equal(train(whole, "whiten").scores(NEW), train(shuffled, "whiten").scores(NEW))


@every_baseline
def test_constant_labels_rank_outside_the_others_and_do_not_disturb_them(train):
    y = np.column_stack([-np.ones(len(Y)), Y, np.ones(len(Y))]).astype(np.int8)
    scores, plain = train(dataset(BAGS, y), "none").scores(NEW), train(dataset(BAGS, Y), "none").scores(NEW)
    np.testing.assert_array_equal(scores[:, 1:4], plain)
    assert np.all(scores[:, 0] < np.minimum(plain.min(axis=1), 0))
    assert np.all(scores[:, 4] > np.maximum(plain.max(axis=1), 0))


@every_baseline
def test_a_single_label_may_be_left_unpredicted(train):
    model = train(dataset(BAGS, Y[:, :1]))
    assert model.min_labels == 0
    assert roc_auc_score(NEW_Y[:, 0], model.scores(NEW)[:, 0]) > 0.95


@every_baseline
@pytest.mark.parametrize("count", [1, 5])
def test_nothing_but_constant_labels(train, count):
    with pytest.warns(UserWarning, match="No label varies"):
        model = train(dataset(BAGS[:count], np.tile(np.array([1, -1], np.int8), (count, 1))))
    assert from_state(to_state(model)).scores(NEW[:2]).tolist() == [[1, -1]] * 2


@every_baseline
def test_no_known_label_is_refused(train):
    with pytest.raises(InputError, match="no training row has a known label"):
        train(dataset(BAGS, 0 * Y))


@pytest.mark.parametrize(
    "method", ["svm", *(pytest.param(each, marks=pytest.mark.slow) for each in TRAINERS if each != "svm")]
)
def test_spark_gives_the_model_of_one_process(spark, method):
    y = Y * (np.random.default_rng(0).random(Y.shape) < 0.8)
    model = METHODS[method](**{spark_name(name): value for name, value in QUICK.get(method, {}).items()}).fit(
        bag_frame(spark, BAGS.to_list(), np.where(y == 0, np.nan, y > 0), partitions=3)
    )
    scores = vectors(model.transform(bag_frame(spark, NEW.to_list(), NEW_Y > 0)))
    np.testing.assert_allclose(scores, TRAINERS[method](dataset(BAGS, y)).scores(NEW), atol=1e-9)


@every_baseline
def test_sparse_bags_give_the_model_of_their_dense_form(train):
    def words(bags):  # 1,200 more features, of which each instance has one
        count = bags.offsets[-1]
        extra = sparse.csr_array(
            (np.full(3 * count, 0.01), (np.tile(np.arange(count), 3), np.arange(3 * count) % 1200))
        )
        return Bags(sparse.hstack([sparse.csr_array(bags.instances), extra], format="csr"), bags.offsets)

    bags, new = words(BAGS), words(NEW)
    model = train(dataset(bags, Y), "none")
    assert model.form.sparse
    assert roc_auc_score(NEW_Y > 0, model.scores(new)) > 0.95
    from_dense = train(dataset(Bags(bags.instances.toarray(), bags.offsets), Y), "none")
    np.testing.assert_allclose(from_dense.scores(new), model.scores(new), atol=1e-9)
