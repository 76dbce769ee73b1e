"""DataFrames are matched by name wherever they enter, and their gaps stay unknown."""

import numpy as np
import pandas as pd
import pytest

from spark_miml import InputError, local
from tests.samples import labelled_bags

QUICK = {"views": "distances", "scaling": "none"}
BAGS, Y = labelled_bags(50)


def fit(y, **options):
    return local.MIMLGlocalClassifier(**QUICK).fit(BAGS, y, **options)


@pytest.mark.parametrize("names", [list("zabc"), [30, 10, 20, 5]])
def test_labels_keep_their_names_in_any_order(names):
    frame = pd.DataFrame(Y, columns=names)
    backwards, model = frame[names[::-1]], fit(frame)
    assert model.classes_.tolist() == names
    assert model.score(BAGS, backwards) == model.score(BAGS, Y) != model.score(BAGS, Y[:, ::-1])
    assert fit(backwards, label_names=names).score(BAGS, Y) == model.score(BAGS, Y)
    assert fit(frame, label_names=list("pqrs")).score(BAGS, frame) == pytest.approx(model.score(BAGS, Y))
    assert local.evaluate(backwards, frame, frame) == local.evaluate(Y, Y, Y)
    with pytest.raises(InputError, match="lacks the model's label"):
        model.score(BAGS, frame[names[1:]])


def test_the_summary_has_the_labels_in_the_order_of_the_classes():
    noise = np.random.default_rng(0).random((50, 2)) < 0.5
    summary = fit(pd.DataFrame(noise[:, [0, 1, 0]], columns=["z", "a", "b"])).summary_
    assert summary.labelCorrelations.overall[0, 2] > 0.95 > abs(summary.labelCorrelations.overall[1, 2])


def test_distances_match_features_by_name():
    frames = [pd.DataFrame(bag, columns=list("wxyz")) for bag in BAGS[:5]]
    backwards = [frame[list("zyxw")] for frame in frames]
    np.testing.assert_array_equal(
        local.pairwise_distances(frames, backwards), local.pairwise_distances(BAGS[:5])
    )
    assert local.nearest_bags(frames, backwards, k=1)[0].ravel().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["Int64", "boolean", "masked"])
def test_every_way_to_write_a_gap_is_an_unknown_label(kind):
    hidden = np.random.default_rng(0).random(Y.shape) < 0.3
    with_nan = np.where(hidden, np.nan, Y)
    y = np.ma.array(Y, mask=hidden) if kind == "masked" else pd.DataFrame(with_nan).astype(kind)
    np.testing.assert_array_equal(fit(y).decision_function(BAGS), fit(with_nan).decision_function(BAGS))


def test_a_gap_is_no_class_and_nor_is_a_class_without_weight():
    classifier, y = local.BagClassifier(**QUICK), ["a", "b"] * 24
    with pytest.raises(InputError, match="missing"):
        classifier.fit(BAGS, [*y, "a", np.nan])
    assert classifier.fit(BAGS, [*y, "c", "c"], [1] * 48 + [0, 0]).classes_.tolist() == ["a", "b"]


def test_a_threshold_can_be_keyed_by_a_boolean_class():
    classifier = local.BagClassifier(**QUICK).fit(BAGS, Y[:, -1] > 0)
    assert classifier.set_params(label_thresholds={classifier.classes_[1]: 0}).predict(BAGS).all()
