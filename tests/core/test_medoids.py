from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.form import Form, TrainingData
from spark_miml.core.data.survey import take_survey
from spark_miml.core.learners.clustering import cluster_bags
from spark_miml.core.medoids.fasterpam import fasterpam
from spark_miml.core.medoids.refinement import refine
from spark_miml.core.medoids.search import plan_medoids
from spark_miml.core.params import Settings
from tests import naive
from tests.samples import dataset, in_blocks, labelled_bags


def surveyed(data):
    survey = take_survey(data)
    return TrainingData.of(data, survey, Form.of(survey, data.width))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_swaps_find_the_optimum_of_a_small_problem(count):
    random = np.random.default_rng(count)
    points, weights = random.normal(size=(18, 2)), random.integers(1, 5, 18)
    distances = cdist(points, points).astype(np.float32)
    best = min(combinations(range(18), count), key=lambda chosen: weights @ distances[:, chosen].min(axis=1))
    assert tuple(fasterpam(distances, weights, count, seed=0)) == best


def test_no_single_swap_improves_the_result():
    points = np.random.default_rng(0).normal(size=(80, 3))
    distances = cdist(points, points).astype(np.float32)
    medoids = list(fasterpam(distances, np.ones(80), 12, seed=0))
    swapped = [[*medoids[:i], other, *medoids[i + 1 :]] for i in range(12) for other in range(80)]
    costs = [distances[:, each].min(axis=1).sum(dtype=float) for each in [medoids, *swapped]]
    assert costs[0] == pytest.approx(min(costs), abs=1e-9)


def test_refinement_moves_each_medoid_to_the_centre_of_its_cluster():
    bags = labelled_bags(60)[0]
    distances = naive.hausdorff_matrix(bags, bags, "average")
    clusters = distances[:, :6].argmin(axis=1)
    refined = refine(in_blocks(dataset(bags), 4), Bags.of(bags[:6]), np.zeros(6, np.uint64), "average", 10)[
        0
    ].to_list()
    for c, medoid in enumerate(refined):
        members = np.flatnonzero(clusters == c)
        cost = sum(naive.hausdorff(medoid, bags[i], "average") for i in members)
        assert cost == pytest.approx(distances[np.ix_(members, members)].sum(axis=0).min())


@pytest.mark.parametrize("distance", ["average", "max", "min"])
def test_sampled_clustering_ignores_order_and_reports_the_true_cost(distance):
    bags = [bag.round() for bag in labelled_bags(300)[0]]  # whole numbers tie often
    bags += [bag[::-1] for bag in bags[:100]]
    settings = Settings(distance=distance, n_medoids=8, sample_size=40)
    first, second = (cluster_bags(in_blocks(dataset(bags), n, seed=n), settings)[0] for n in (1, 7))
    np.testing.assert_array_equal(first.medoids.reference.instances, second.medoids.reference.instances)
    expected = naive.hausdorff_matrix(bags, first.medoids.reference.to_list(), distance).min(axis=1).sum()
    assert first.summary.trainingCost == pytest.approx(expected)
    assert sum(first.summary.clusterSizes) == 400


def test_medoids_are_distinct_bags():
    bags = labelled_bags(5)[0]
    clustering = cluster_bags(in_blocks(dataset(bags * 20), 3), Settings(n_medoids=50))[0]
    assert clustering.summary.clusterSizes == [20] * 5


def test_a_sample_counts_copies_and_adds_up_their_labels():
    bags = [[[0.0]], [[-0.0]], [[1.0], [2.0]], [[2.0], [1.0]], [[1.0], [2.0]], [[3.0]]]
    data = surveyed(in_blocks(dataset(bags, np.array([[1, 0], [-1, 1], [1, 1], [1, 0], [0, 0], [0, 0]])), 3))
    sample = data.fetch_bags(data.survey.labelled_bags, labelled=True)
    found = sorted(
        zip(sample.x.sizes, sample.weights, sample.positives.tolist(), sample.known.tolist(), strict=True)
    )
    assert found == [(1, 2, [1, 1], [2, 1]), (2, 2, [2, 1], [2, 1])]


def test_large_bags_get_fewer_and_smaller_medoids_with_a_warning(recwarn):
    def plan(count, size, width, **settings):
        bags = np.random.default_rng(0).random((count, size, width), np.float32)
        return plan_medoids(surveyed(dataset(list(bags))), Settings(**settings))

    assert plan(2500, 3, 2).count == 2000
    assert plan(300, 400, 100, n_medoids=300, medoid_size=400).count == 300
    assert not recwarn
    with pytest.warns(UserWarning, match=r"limit numMedoids to \d+ instead of 2,000\."):
        assert 50 <= plan(2500, 200, 2).count < 500
    with pytest.warns(UserWarning, match=r"limit medoidSize to \d+ instances"):
        found = plan(48, 300, 768)
    assert found.count == 48
    assert 16 <= found.medoid_size < 300
