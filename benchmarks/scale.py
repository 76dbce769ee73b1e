"""Scoring and training on Spark's local[2] with a 2 GB heap, on generated Scene-shaped bags in Parquet."""

import json
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import release
from benchmarks.events import FOLDER
from benchmarks.harness import run_sections, spark_session, timed
from benchmarks.replay import projection, recording
from benchmarks.synthetic import BagGenerator, generate_bags
from spark_miml import local

SCRATCH = tempfile.TemporaryDirectory()

# It runs in a process of its own, on the baseline commit or on today's code.
TRAIN_AND_SCORE = """
    import json, resource, sys
    from benchmarks.harness import best_time, compute_all, spark_session, timed
    from spark_miml.ml import MIMLGlocal

    path, params, score = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3] == "True"
    params = {name: value for name, value in params.items() if hasattr(MIMLGlocal, name)}
    with spark_session(driver_memory="2g") as spark:
        df = spark.read.parquet(path)
        MIMLGlocal(**params).fit(df.limit(100))  # warm-up
        model, seconds = timed(MIMLGlocal(**params).fit, df)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        scoring = score and best_time(compute_all, model.transform(df), repeats=2)
    print(json.dumps({"train": seconds, "score": scoring, "peak": peak, "summary": str(model.summary)}))
"""
DISTANCES = '{"numMedoids": 1000, "views": "distances"}'


@cache
def parquet(count: int) -> str:
    path = str(Path(SCRATCH.name, str(count)))
    with spark_session(driver_memory="2g") as spark:
        generate_bags(spark, count, BagGenerator(), 32).write.parquet(path)
    return path


@cache
def measure(count: int, params: str, commit: str | None = None, score: bool = True) -> dict[str, Any]:
    found = release.run(TRAIN_AND_SCORE, parquet(count), params, score, commit=commit)
    scoring = f", scores in {found['score']:.1f} s" if score else ""
    print(f"{commit or 'today'}, {count:,} bags: trains in {found['train']:.0f} s{scoring}")
    print(f"  the driver's peak is {found['peak']:.0f} MB; {found['summary'].splitlines()[-1]}", flush=True)
    return found


def against_the_baseline(params: str) -> None:
    old, new = measure(200_000, params, release.BASELINE), measure(200_000, params)
    print("times as fast: " + ", ".join(f"{key} {old[key] / new[key]:.2f}" for key in ("train", "score")))


def distances() -> None:
    """200,000 bags with 1,000 medoids and the distances view alone"""
    against_the_baseline(DISTANCES)


def million() -> None:
    """A million bags with 1,000 medoids and the distances view alone"""
    small, large = measure(200_000, DISTANCES), measure(1_000_000, DISTANCES, score=False)
    for what, key in (("time", "train"), ("driver memory", "peak")):
        print(f"against 200,000: {large[key] / small[key]:.2f} times the {what}")


# Default training, on so many real cores.
ON_CORES = """
    import json, os, resource, sys, time
    from benchmarks.harness import spark_session
    from spark_miml.io import read_bags
    from spark_miml.ml import MIMLGlocal
    from spark_miml.rdd.training.workers import ClassicWorkers

    path, cores, (options, conf), noted = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3]), []
    if conf and hasattr(ClassicWorkers, "side_by_side"):
        from benchmarks.replay import in_turn
        ClassicWorkers.side_by_side = lambda _, functions: in_turn(noted, functions)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    with spark_session(f"local[{cores}]", driver_memory="2g", **conf) as spark:
        df = read_bags(spark, path, **options).where("not test") if options else spark.read.parquet(path)
        start = time.time()
        summary = MIMLGlocal().fit(df).summary
        end, peak = time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([start, end, noted, peak, str(summary).splitlines()[-1]]))
"""
FLIGHTS = {"labels": str(FOLDER / "flights/labels.csv"), "label_cols": "cancelled..diverted"}
FLIGHTS |= {"id_col": "id", "ignore_cols": "flight_id", "subject_col": "plane"}


def _train(bags: int | str, commit: str | None, cores: int = 2, recorded_for: int = 0) -> None:
    """`bags` is Flights, or a number of Scene-like bags. A recorded run is projected to other cores."""
    path, options = (
        (parquet(bags), {}) if isinstance(bags, int) else (FOLDER / "flights/flights.parquet", FLIGHTS)
    )
    with tempfile.TemporaryDirectory() as logs:
        settings = json.dumps([options, recording(logs, recorded_for) if recorded_for else {}])
        start, end, noted, peak, figures = release.run(ON_CORES, path, cores, settings, commit=commit)
        print(f"{bags}, {commit or 'today'}: {end - start:.0f} s on {cores} cores, driver {peak:.0f} MB")
        print(f"    {figures}", flush=True)
        for log in Path(logs).iterdir():
            times = (f"{each}: {projection(log, start, end, noted, each):.1f} s" for each in (1, 2, 8, 32))
            print(f"    divided for {recorded_for} cores, and projected to {', '.join(times)}", flush=True)


def projected() -> None:
    """Default training, dealt to 32 cores by benchmarks/replay.py: a projection with a free network"""
    for bags, commit in product(("Flights", 200_000), (release.BASELINE, None)):
        _train(bags, commit, recorded_for=32)


def projected_million() -> None:
    """The same for a million bags"""
    _train(1_000_000, None, recorded_for=32)


def measured() -> None:
    """Default training on two real cores; then a projection to one and two, beside a run on one"""
    for bags, commit in product(("Flights", 200_000), (release.BASELINE, None)):
        _train(bags, commit)
    _train("Flights", None, recorded_for=2)
    _train("Flights", None, cores=1)


def threads() -> None:
    """`local` on 200,000 bags with 1,000 medoids and the distances view, with one BLAS thread"""
    from threadpoolctl import threadpool_limits

    bags, y = BagGenerator().take(200_000)
    bags = bags.to_list()
    model = local.MIMLGlocalClassifier(views="distances", n_medoids=1000)
    with threadpool_limits(1):
        training = [timed(model.set_params(n_jobs=each).fit, bags, y)[1] for each in (1, 2)]
        scoring = [timed(model.set_params(n_jobs=each).decision_function, bags)[1] for each in (1, 2)]
    print(f"times as fast as one: train {training[0] / training[1]:.2f}, score {scoring[0] / scoring[1]:.2f}")


if __name__ == "__main__":
    run_sections(distances, million, projected, projected_million, measured, threads)
