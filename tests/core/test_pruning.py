"""Models that are cheap to score, and that hold no row of a table."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from spark_miml.core.medoids.centres import centres
from spark_miml.core.numerics.greedy import greedy_order
from spark_miml.core.state import saved_parts, to_state
from spark_miml.local import MIMLGlocalClassifier
from tests.samples import labelled_bags


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_centre_is_the_mean_of_five_rows_or_more(form):
    points = np.random.default_rng(0).normal(size=(200, 2))
    marked = np.hstack([points, 1e-6 * np.eye(200)])  # a centre's last columns show whose mean it is
    found = sparse.csr_array(centres(form(marked), 40)).toarray()
    members = found[:, 2:] > 0
    assert members.sum(axis=1).min() >= 5
    assert members.sum(axis=0).tolist() == [1] * 200
    np.testing.assert_allclose(found[:, :2], [points[rows].mean(axis=0) for rows in members])
    assert cdist(points, found[:, :2]).min(axis=1).mean() < cdist(points[30:], points[:30]).min(axis=1).mean()


def test_greedy_order_begins_as_forward_selection_does():
    random = np.random.default_rng(0)
    x, chosen = random.normal(size=(60, 12)) @ random.normal(size=(12, 12)), []
    y = x @ random.normal(size=(12, 3))

    def error(columns):
        return np.linalg.lstsq(np.column_stack([x[:, columns], np.ones(60)]), y, rcond=None)[1].sum()

    for _ in range(8):
        chosen.append(min(set(range(12)) - set(chosen), key=lambda column: error([*chosen, column])))
    order = greedy_order(x, y, 8)
    assert order[:8].tolist() == chosen
    assert sorted(order) == list(range(12))


def test_loss_tolerance_buys_speed_with_about_that_much_accuracy():
    bags, y = labelled_bags(900)
    full, cheap = (
        MIMLGlocalClassifier(views="distances,pooled", scaling="none", loss_tolerance=share).fit(
            bags[:400], y[:400]
        )
        for share in (0, 0.05)
    )
    assert full.summary_.numMedoids == full.summary_.numStoredBags == 400
    assert cheap.summary_.scoringCost < full.summary_.scoringCost / 3
    found = [roc_auc_score(y[400:], model.predict_proba(bags[400:])) for model in (full, cheap)]
    assert found[1] > found[0] - 0.02
    assert cheap.summary_.heldOutMetrics["areaUnderROC"] < found[1] + 0.02


def stored_numbers(state):
    if isinstance(state, dict):
        return np.concatenate([np.zeros(0), *map(stored_numbers, state.values())])
    return state.ravel().astype(float) if isinstance(state, np.ndarray) else np.zeros(0)


@pytest.mark.parametrize("scaling", ["none", "quantile"])
def test_a_default_model_of_a_table_holds_none_of_its_rows(scaling, monkeypatch):
    # Every view is kept, so that each is looked at.
    monkeypatch.setattr("spark_miml.core.flow.training.winners", lambda _, candidates: list(candidates))
    monkeypatch.setattr(
        "spark_miml.core.outputs.mixing.Mixer.promising", lambda _, costs, *rest, **more: list(costs)
    )
    monkeypatch.setattr(
        "spark_miml.core.outputs.mixing.Mixer.weights",
        lambda self: dict.fromkeys(self._scores, 1 / len(self._scores)),
    )
    arrays = np.random.default_rng(0).uniform(1, 2, (80, 3, 2))
    y = arrays[:, :, 0].max(axis=1) > 1.8
    table, plain = (
        MIMLGlocalClassifier(scaling=scaling).fit(bags, y)
        for bags in ([pd.DataFrame(bag, columns=["amount", "dose"]) for bag in arrays], arrays)
    )
    held = [
        np.isin(arrays.astype("f4"), stored_numbers(to_state(each._model)).astype("f4")).mean()
        for each in (table, plain)
    ]
    assert held[0] < 0.03 < 0.3 < held[1]
    assert (table.summary_.numStoredBags, plain.summary_.numStoredBags) == (0, 80)
    assert {"Distances", "InstanceHead"} <= {type(part).__name__ for part in saved_parts(table._model)}
