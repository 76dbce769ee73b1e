from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import preprocessing

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import draw
from spark_miml.core.data.survey import take_survey
from spark_miml.core.medoids.clustering import cluster_bags
from spark_miml.core.medoids.embedding import plan_medoids, survey_bags
from spark_miml.core.medoids.fasterpam import choose_medoids
from spark_miml.core.medoids.refinement import refine
from spark_miml.core.params import MedoidSettings
from spark_miml.core.views.scaling import Moments, Scaler
from tests import naive
from tests.samples import labelled_bags


def in_blocks(bags, count, seed=0, y=None):
    """The bags, shuffled into several blocks."""
    data = Dataset.of(Bags.of(bags), y)
    parts = np.array_split(np.random.default_rng(seed).permutation(len(bags)), count)
    return replace(data, source=[data.source[0][part] for part in parts])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_swaps_find_the_optimum_of_a_small_problem(count):
    random = np.random.default_rng(count)
    points, weights = random.normal(size=(18, 2)), random.integers(1, 5, 18)
    distances = cdist(points, points).astype(np.float32)
    best = min(combinations(range(18), count), key=lambda chosen: weights @ distances[:, chosen].min(axis=1))
    assert tuple(choose_medoids(distances, weights, count, seed=0)) == best


def test_no_single_swap_improves_the_result():
    points = np.random.default_rng(0).normal(size=(80, 3))
    distances = cdist(points, points).astype(np.float32)
    medoids = list(choose_medoids(distances, np.ones(80), 12, seed=0))
    swapped = [[*medoids[:i], other, *medoids[i + 1 :]] for i in range(12) for other in range(80)]
    costs = [distances[:, each].min(axis=1).sum(dtype=float) for each in [medoids, *swapped]]
    assert costs[0] == pytest.approx(min(costs), abs=1e-9)


def test_refinement_moves_each_medoid_to_the_centre_of_its_cluster():
    bags = labelled_bags(60)[0]
    distances = naive.hausdorff_matrix(bags, bags, "average")
    clusters = distances[:, :6].argmin(axis=1)
    refined = refine(in_blocks(bags, 4), Bags.of(bags[:6]), "average", 10).to_list()
    for c, medoid in enumerate(refined):
        members = np.flatnonzero(clusters == c)
        cost = sum(naive.hausdorff(medoid, bags[i], "average") for i in members)
        assert cost == pytest.approx(distances[np.ix_(members, members)].sum(axis=0).min())


@pytest.mark.parametrize("distance", ["average", "max", "min"])
def test_sampled_clustering_ignores_order_and_reports_the_true_cost(distance):
    bags = [bag.round() for bag in labelled_bags(300)[0]]  # whole numbers tie often
    bags += [bag[::-1] for bag in bags[:100]]
    settings = MedoidSettings("none", distance, n_medoids=8, sample_size=40)
    first, second = (cluster_bags(in_blocks(bags, n, seed=n), settings, 0) for n in (1, 7))
    np.testing.assert_array_equal(first.embedding.medoids.instances, second.embedding.medoids.instances)
    expected = naive.hausdorff_matrix(bags, first.embedding.medoids.to_list(), distance).min(axis=1).sum()
    assert first.summary.trainingCost == pytest.approx(expected)
    assert sum(first.summary.clusterSizes) == 400


def test_medoids_are_distinct_bags():
    bags = labelled_bags(5)[0]
    clustering = cluster_bags(in_blocks(bags * 20, 3), MedoidSettings("none", n_medoids=50), 0)
    assert clustering.summary.clusterSizes == [20] * 5


def test_a_sample_counts_copies_and_adds_up_their_labels():
    bags = [[[0.0]], [[-0.0]], [[1.0], [2.0]], [[2.0], [1.0]], [[1.0], [2.0]], [[3.0]]]
    data = in_blocks(bags, 3, y=np.array([[1, 0], [-1, 1], [1, 1], [1, 0], [0, 0], [0, 0]], np.int8))
    sample = draw(data, take_survey(data).labelled_lottery, labelled=True)
    found = sorted(
        zip(sample.x.sizes, sample.copies, sample.positives.tolist(), sample.known.tolist(), strict=True)
    )
    assert found == [(1, 2, [1, 1], [2, 1]), (2, 2, [2, 1], [2, 1])]


def test_large_bags_get_fewer_medoids():
    def automatic(size):
        data = Dataset.of(Bags.of(np.random.default_rng(0).normal(size=(2500, size, 2))))
        return plan_medoids(data, survey_bags(data, MedoidSettings(), 0), MedoidSettings())[0]

    assert automatic(3) == 2000
    assert 50 <= automatic(200) < 500


@pytest.mark.parametrize("scaling", ["minmax", "standard", "unit", "whiten", "none"])
def test_scalings_agree_with_scikit_learn(scaling):
    random = np.random.default_rng(0)
    x = random.normal(size=(50, 4)) @ random.normal(size=(4, 4)) + 1e6 * (scaling != "unit")
    x[0] *= scaling != "unit"  # an all-zero instance
    x[:, 2] = 0.1 * (scaling != "unit")  # a constant feature
    moments = Moments.of(x[:7], scaling == "whiten").merge(Moments.of(x[7:], scaling == "whiten"))
    found = Scaler.fit(scaling, moments)(Bags.of([x])).instances
    if scaling == "whiten":
        z = preprocessing.StandardScaler().fit_transform(x)
        expected = cdist(z, z, "mahalanobis", VI=np.linalg.inv(z.T @ z / 50 + 0.01 * np.eye(4)))
        np.testing.assert_allclose(cdist(found, found), expected, atol=1e-7)
    else:
        kind = {
            "minmax": "MinMaxScaler",
            "standard": "StandardScaler",
            "unit": "Normalizer",
            "none": "FunctionTransformer",
        }
        np.testing.assert_allclose(found, getattr(preprocessing, kind[scaling])().fit_transform(x), atol=1e-7)
