"""Each instruction set that this processor has, and the numpy twin, against scipy.

test_build.py runs this file again under the sanitisers, by naming its own library in MIML_TEST_LIBRARY.
"""

import ctypes
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.distances import DISTANCES, Hausdorff, Manhattan, SetKernel, library, twin
from tests import naive


def compiled_kernels():
    if path := os.environ.get("MIML_TEST_LIBRARY"):
        return library.kernels_in(ctypes.CDLL(path))
    return library.kernels_in(library.open_library()) if library.load_kernel() else []


@pytest.fixture(
    scope="module", autouse=True, params=[*compiled_kernels(), None], ids=lambda k: k.name if k else "numpy"
)
def kernel(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "load_kernel", lambda: request.param)
        yield request.param


# float32 rounds 128 times within a block of features, and once for each block, by at most 2^-24 each time.
WORST_ERROR = 1e-5
FORMS = {"float64": np.asarray, "float32": lambda x: x.astype(np.float32), "sparse": sparse.csr_array}


def packed(bags, form="float64"):
    return Bags(FORMS[form](np.concatenate(bags)), offsets_of([len(bag) for bag in bags]))


@st.composite
def problems(draw, largest=(127, 128, 241, 500), widths=(1, 2, 7, 16, 33, 129, 300)):
    """Two sets of bags, each as a list and packed in some form.

    Sizes and widths lie on both sides of the kernel's limits for a tile, a chunk and a block of features.
    """
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    width = draw(st.sampled_from(widths))
    scale = draw(st.sampled_from([1, 1, 1, 1e-25, 1e-60, 1e22]))
    offset = draw(st.sampled_from([0, 0, 30, 1e6]))
    outlier = draw(st.sampled_from([0, 0, 999999999, 1e30]))
    sides = []
    for _ in range(2):
        sizes = random.integers(1, 1 + draw(st.sampled_from([1, 3, 20])), draw(st.integers(1, 20)))
        sizes[-1] = draw(st.sampled_from([sizes[-1]] * 6 + list(largest)))
        # Half the values are 0, and then half the bags move away from the rest.
        bags = [random.normal(size=(size, width)).clip(0) for size in random.permutation(sizes)]
        bags = [scale * (bag + offset * (i % 2)) for i, bag in enumerate(bags)]
        bags[0][0, 0] += outlier
        form = draw(st.sampled_from(["float64", "float64", "float32", "sparse"]))
        if form == "float32":
            bags = [bag.astype(np.float32).astype(float) for bag in bags]
        sides += [bags, packed(bags, form)]
    return *sides, scale


@settings(max_examples=80)
@given(problems(), st.sampled_from(DISTANCES), st.booleans())
def test_each_distance_is_right_to_a_millionth_of_itself(problem, distance, float64):
    a, packed_a, b, packed_b, _ = problem
    found = Hausdorff(packed_b, distance, float64)(packed_a)
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, naive.hausdorff_matrix(a, b, distance), rtol=1e-10 if float64 else 1e-6)


@given(problems(), st.sampled_from([0.01, 1, 100]), st.booleans())
def test_the_set_kernel_is_the_mean_gaussian(problem, sharpness, float64):
    a, packed_a, b, packed_b, scale = problem
    gamma = sharpness / scale**2 / packed_a.width
    expected = [[np.exp(-gamma * cdist(x, y, "sqeuclidean")).mean() for y in b] for x in a]
    found = SetKernel(packed_b, gamma, float64)(packed_a)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10 if float64 else 1e-6)


@given(problems(widths=(1, 60, 3000), largest=()))
def test_manhattan_is_the_city_block_distance(problem):
    a, b = (np.concatenate(bags)[:40] for bags in (problem[0], problem[2]))
    np.testing.assert_allclose(Manhattan(b)(a), cdist(a, b, "cityblock"), rtol=WORST_ERROR)


@pytest.mark.parametrize("width", [128, 4000])
def test_the_worst_case_of_float32_sums(width):
    """Every term but the first is just too small to change a running sum."""
    terms, origin = np.append(1, np.full(width - 1, 0.99 * 2**-24))[None], np.zeros((1, width))
    assert Manhattan(origin)(terms)[0, 0] == pytest.approx(terms.sum(), rel=WORST_ERROR)
    found = Hausdorff(packed([origin]), "max")(packed([np.sqrt(terms)]))
    assert found[0, 0] == pytest.approx(np.sqrt(terms.sum()), rel=WORST_ERROR / 2)


@given(problems(), st.sampled_from(DISTANCES))
def test_equal_bags_are_at_exactly_zero(problem, distance):
    a, packed_a = problem[:2]
    assert not np.diag(Hausdorff(packed_a, distance)(packed([bag[::-1] for bag in a]))).any()


@given(problem=problems(), distance=st.sampled_from([*DISTANCES, "gaussian"]), random=st.randoms())
def test_a_value_depends_on_its_two_bags_alone(kernel, problem, distance, random):
    _, a, _, b, scale = problem
    rows, columns = (np.array(random.sample(range(len(x)), 1 + len(x) // 2)) for x in (a, b))

    def measure(reference):
        return (
            SetKernel(reference, 1 / scale**2) if distance == "gaussian" else Hausdorff(reference, distance)
        )

    whole, part = measure(b)(a)[np.ix_(rows, columns)], measure(b[columns])(a[rows])
    np.testing.assert_allclose(part, whole, rtol=0 if kernel else 1e-9)  # BLAS has no fixed order of sums


@pytest.mark.parametrize("form", ["float64", "sparse"])
@pytest.mark.parametrize("outlier", [1e7, 999999999, 1e30])
def test_an_outlier_leaves_other_distances_alone(form, outlier):
    bags = packed([np.array([[x]]) for x in (0.0, 1.0, outlier, outlier, outlier)], form)
    assert Hausdorff(bags, "average")(bags)[0, 1] == 1


@pytest.mark.parametrize("distance", DISTANCES)
def test_small_pieces_of_work_give_the_same_values(distance, monkeypatch):
    random = np.random.default_rng(0)
    a, b = (packed([random.normal(size=(size, 4)) for size in (1, 60, 5, 5, 9)]) for _ in range(2))
    measures = (
        lambda: Hausdorff(b, distance)(a),
        lambda: SetKernel(b, 1)(a),
    )
    expected = [measure() for measure in measures]
    monkeypatch.setattr(twin, "TILE", (4, 7))
    monkeypatch.setattr("spark_miml.core.distances.reference._CALL_COST", 1)
    for measure, values in zip(measures, expected, strict=True):
        np.testing.assert_allclose(measure(), values, rtol=1e-9)


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_bags_cost_nothing_for_their_width():
    random = np.random.default_rng(0)
    bags = [random.random((size, 9)) * (random.random((size, 9)) < 0.3) for size in (1, 4, 4, 7)]
    narrow = packed([*bags, np.zeros((2, 9))], "sparse")
    x = narrow.instances
    wide = Bags(
        sparse.csr_array((x.data, x.indices.astype(np.int64) << 36, x.indptr), (18, 2**40)), narrow.offsets
    )
    np.testing.assert_array_equal(Hausdorff(wide[:3], "max")(wide), Hausdorff(narrow[:3], "max")(narrow))
    # A reference without a single non-zero
    expected = naive.hausdorff_matrix(bags, [np.zeros((2, 9))], "max")
    np.testing.assert_allclose(Hausdorff(wide[4:], "max")(wide[:4]), expected)


def test_a_large_float32_bag_is_not_widened():
    random = np.random.default_rng(0)
    large, small = random.random((8000, 256), np.float32), random.random((3, 256), np.float32)
    bags = Bags(large, np.array([0, len(large)]))
    found, peak = peak_bytes(lambda: Hausdorff(packed([small], "float32"), "average")(bags))
    assert found[0, 0] == pytest.approx(naive.hausdorff(large, small, "average"), rel=1e-6)
    assert peak < large.nbytes / 2


def test_it_is_shared_by_threads_and_pickled_without_its_layouts():
    random = np.random.default_rng(0)
    bags = packed([random.normal(size=(5, 8)) for _ in range(50)])
    measure = Hausdorff(bags, "average")
    unused = pickle.dumps(measure)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(measure, [bags] * 8))
    assert len(pickle.dumps(measure)) == len(unused)
    assert all(np.array_equal(each, pickle.loads(unused)(bags)) for each in results)


def test_views_of_arrays_and_no_bags_at_all():
    x = np.random.default_rng(0).normal(size=(12, 10))
    rows, reference = (
        Bags(x[::2, ::2], np.array([0, 2, 6])),
        Bags(np.asfortranarray(x[:, :5]), np.array([0, 12])),
    )
    measure = Hausdorff(reference, "average")
    np.testing.assert_allclose(
        measure(rows), naive.hausdorff_matrix(rows.to_list(), [x[:, :5]], "average"), 1e-6
    )
    assert measure(rows[:0]).shape == (0, 1)
    with pytest.raises(ValueError, match="width 10"):
        measure(Bags(x, np.array([0, 12])))
