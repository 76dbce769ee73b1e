import numpy as np
import pytest
from scipy.io import loadmat

from spark_miml import InputError, local
from spark_miml.core.distances import DISTANCES
from tests import naive

every_distance = pytest.mark.parametrize("distance", DISTANCES)


@every_distance
@pytest.mark.parametrize("width", [1, 15, 243, 768])
def test_copies_are_at_distance_exactly_zero(distance, width):
    random = np.random.default_rng(width)
    bags = [
        random.exponential(size=(size, width)).round(1) * size + 1e3 for size in random.integers(1, 9, 200)
    ]
    assert not np.diag(local.pairwise_distances(bags, [bag[::-1] for bag in bags], distance)).any()


@every_distance
def test_among_one_set_the_matrix_is_symmetric(distance):
    random = np.random.default_rng(1)
    bags = [
        random.normal(size=(size, 3)).astype(np.float32) for size in [1, 1, 500, *random.integers(1, 9, 40)]
    ]
    found = local.pairwise_distances(bags, distance=distance)
    assert found.dtype == np.float64
    assert np.array_equal(found, found.T)
    np.testing.assert_allclose(found, naive.hausdorff_matrix(bags, bags, distance), rtol=1e-6)


@pytest.mark.parametrize("n_jobs", [2, 50, -1])
def test_threads_give_the_same_matrix(n_jobs):
    random = np.random.default_rng(2)
    bags = [random.normal(size=(size, 3)) for size in random.integers(1, 9, 40)]
    for others in (None, bags[:7]):
        expected = local.pairwise_distances(bags, others)
        np.testing.assert_allclose(
            local.pairwise_distances(bags, others, n_jobs=n_jobs), expected, rtol=1e-12
        )


@pytest.mark.parametrize("shift", [0, 1e6])
def test_the_published_scene_distances(data_dir, shift):
    bags = loadmat(data_dir / "scene/scene.mat")["bags"][:, 0]
    first = loadmat(data_dir / "scene/folds.mat")["Indexes"][0, :160].astype(int) - 1
    expected = loadmat(data_dir / "scene/max_hausdorff_160.mat")["distance_matrix"]
    found = local.pairwise_distances([bags[i] + shift for i in first], distance="max")
    assert np.abs(found - expected).max() <= 1e-6 * np.concatenate(bags[first]).std()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (None, "is null"),
        ([], "is empty"),
        ([[1, 2], [3]], "is ragged"),
        ([[1, np.nan]], "holds a NaN"),
        ([[1, -np.inf]], "holds an infinite value"),
        ([[1, 1e200]], "past the limit"),
        ([[1, 2, 3]], "wrong width: 3 features where 2"),
        ([1, 2], "must be 2-D"),
        ([["a", "b"]], "is not numeric"),
    ],
)
def test_a_bad_bag_is_named(bad, cause):
    with pytest.raises(InputError, match=f"Bag 1 .*{cause}"):
        local.pairwise_distances([[[0, 0]], bad, [[1, 1]]])
