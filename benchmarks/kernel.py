"""The distance kernel and what is built on it, on one core and without Spark."""

from collections.abc import Callable

import kmedoids
import numpy as np
from hausdorff import hausdorff_distance
from scipy.spatial.distance import cdist, directed_hausdorff
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import data
from benchmarks.harness import best_time, run_sections
from spark_miml import local
from spark_miml.cli.demo import digit_bags, indicator
from spark_miml.cli.tables import aligned
from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.synthetic import BagGenerator
from spark_miml.core.distances.hausdorff import Hausdorff
from spark_miml.core.medoids.clustering import cluster_bags
from spark_miml.core.params import MedoidSettings

SHAPES = [((9, 9), 15, 3000), ((2, 5), 243, 3000), ((2, 30), 38, 1000), ((10, 50), 384, 200)]


def by_cdist(a: np.ndarray, b: np.ndarray) -> float:
    between = cdist(a, b)
    return max(between.min(axis=0).max(), between.min(axis=1).max())


def by_scipy(a: np.ndarray, b: np.ndarray) -> float:
    return max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0])


def each_pair(distance: Callable, bags: list, others: list) -> list:
    return [[distance(a, b) for b in others] for a in bags]


def speed() -> None:
    """Against 1,000 bags, at 2 × width flops an instance pair, as a share of a large matrix product"""
    square, rows = np.random.default_rng(0).random((2000, 2000)), []
    for sizes, width, count in SHAPES:
        generator = BagGenerator(sizes, width)
        bags, others = generator.take(count)[0], generator.take(1000, first_chunk=9)[0]
        peak = 2 * 2000**3 / best_time(np.matmul, square, square.T.copy())
        work = 2 * width * len(others.instances) / peak
        ours = [
            work
            * len(bags.instances)
            / best_time(lambda d=each, a=bags, b=others: Hausdorff(b, d)(a), repeats=5)
            for each in ("max", "average")
        ]
        few, some = bags[:30], others[:30]
        work = 2 * width * len(few.instances) * len(some.instances) / peak
        theirs = [
            work / best_time(each_pair, each, few.to_list(), some.to_list())
            for each in (by_cdist, by_scipy, hausdorff_distance)
        ]
        shares = [f"{share:.1%}" for share in ours] + [f"{share:.2%}" for share in theirs]
        rows.append(
            [f"{sizes[0]}-{sizes[1]} × {width}", *shares, f"{ours[0] / theirs[0]:.0f}", f"{peak / 1e9:.0f}"]
        )
    header = ["shape", "max", "average", "cdist", "directed_hausdorff", "hausdorff", "times cdist", "GFLOP/s"]
    print(aligned(header, rows))
    print(
        "BLAS:",
        {
            (each["internal_api"], each.get("architecture"))
            for each in threadpool_info()
            if each["user_api"] == "blas"
        },
    )


def medoids() -> None:
    """The cost of k-medoids on Scene, over that of the kmedoids package's FasterPAM on the full matrix"""
    bags = data.load("Scene")[0]
    for distance in ("max", "average"):
        matrix = local.pairwise_distances(bags, distance=distance)
        for count, sample in ((20, None), (300, None), (100, 1000)):
            theirs = np.mean(
                [kmedoids.fasterpam(matrix, count, random_state=s, n_cpu=1).loss for s in range(3)]
            )
            settings = MedoidSettings("none", distance, count, sample)
            ours = [
                cluster_bags(Dataset.of(Bags.of(bags)), settings, s).summary.trainingCost for s in range(3)
            ]
            print(
                f"{distance}, {count} medoids, sample {sample or 'all'}: "
                + ", ".join(f"{each / theirs:.4f}" for each in ours)
            )


def serving() -> None:
    """Scoring one Scene bag against 1,000 medoids, and explaining the demo's test bags"""
    bags, y = data.load("Scene")
    model = local.MIMLGlocalClassifier(n_medoids=1000).fit(bags, y)
    ours = best_time(model.decision_function, bags[:1], repeats=200)
    theirs = best_time(each_pair, by_cdist, bags[:1], bags[:1000], repeats=20)
    print(f"one bag: {ours * 1e3:.2f} ms, {ours / theirs:.3f} of the time of cdist for each pair")
    ratio = best_time(model.explain, bags) / best_time(model.predict, bags)
    print(f"explaining Scene: {ratio:.1f} times scoring")

    (bags, digits), (test_bags, test_digits) = digit_bags()
    model = local.MIMLGlocalClassifier().fit(bags, indicator(digits))
    positions = model.explain(test_bags)[0]
    right = zip(*np.nonzero((positions >= 0) & indicator(test_digits)), strict=True)
    share = np.mean([test_digits[i][positions[i, digit]] == digit for i, digit in right])
    ratio = best_time(model.explain, test_bags) / best_time(model.predict, test_bags)
    print(f"explaining digits: {ratio:.1f} times scoring; the right digit {share:.1%} of the time")


if __name__ == "__main__":
    with threadpool_limits(1):
        run_sections(speed, medoids, serving)
