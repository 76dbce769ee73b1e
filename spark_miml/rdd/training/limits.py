"""What Spark's settings say about memory and cores."""

import re
from collections.abc import Mapping

import numpy as np

from spark_miml.core.data.dataset import Limits, machine_memory

MB = 2**20
_PYTHON_BYTES = 400 * MB  # the interpreter, its libraries and one block, before any sums


def memory_limits(conf: Mapping[str, str], driver_heap: float | None = None) -> Limits:
    """`driver_heap` is None over Connect, where this process is not in the driver's container."""
    master = conf.get("spark.master", "")
    in_containers = master.startswith(("yarn", "k8s"))
    heap = driver_heap or _bytes(conf, "spark.driver.memory", "1g")
    if not re.fullmatch(r"local(\[.*\])?", master):
        heap = min(heap, _bytes(conf, "spark.executor.memory", "1g"))
    # A result is copied several times on its way through a JVM.
    result = min(0.9 * (_bytes(conf, "spark.driver.maxResultSize", "1g", unit=1) or np.inf), heap / 4)

    worker = _bytes(conf, "spark.executor.pyspark.memory", "0") / _tasks_per_executor(conf)
    if not worker:
        worker = _beside_the_heap(conf, "executor", _tasks_per_executor(conf)) if in_containers else np.inf

    driver = machine_memory()
    # In its pod, a Kubernetes driver is started again in client mode.
    on_cluster = conf.get("spark.submit.deployMode") == "cluster" or _is_on(conf, "kubernetes.submitInDriver")
    if in_containers and on_cluster and driver_heap:
        driver = min(driver, _beside_the_heap(conf, "driver", 1))
    return Limits(driver=driver, worker=worker, result=result)


def most_cores(conf: Mapping[str, str]) -> int:
    """How many tasks dynamic allocation could run at once; 0 when it is off."""
    if not _is_on(conf, "dynamicAllocation.enabled"):
        return 0
    return int(conf.get("spark.dynamicAllocation.maxExecutors", 2**31)) * _tasks_per_executor(conf)


def _beside_the_heap(conf: Mapping[str, str], role: str, processes: int) -> float:
    """The bytes for each Python process's arrays in a YARN container or a Kubernetes pod.

    Python lives in the memory overhead. Spark's default overhead is too small for any Python job: such a job
    runs only because the JVM has not filled its heap. So half of the heap counts, where that is more.
    """
    heap = _bytes(conf, f"spark.{role}.memory", "1g")
    usual = (
        conf.get("spark.kubernetes.memoryOverheadFactor", "0.4") if "k8s" in conf["spark.master"] else "0.1"
    )
    default = max(384 * MB, heap * float(conf.get(f"spark.{role}.memoryOverheadFactor", usual)))
    overhead = _bytes(conf, f"spark.{role}.memoryOverhead", "0") or default
    return max(overhead / processes - _PYTHON_BYTES, heap / 2 / processes)


def _tasks_per_executor(conf: Mapping[str, str]) -> int:
    return max(1, int(int(conf.get("spark.executor.cores", 1)) / float(conf.get("spark.task.cpus", 1))))


def _is_on(conf: Mapping[str, str], name: str) -> bool:
    return conf.get(f"spark.{name}", "").strip().lower() == "true"


def _bytes(conf: Mapping[str, str], key: str, default: str, unit: int = MB) -> float:
    """A size such as `512m` or `2GB`. A bare number counts in `unit`."""
    text = conf.get(key, default).strip().lower()
    number = text.rstrip("bkmgtp")
    return int(number) * (unit if number == text else 1024 ** "bkmgtp".index(text[len(number)]))
