"""A standalone cluster of three hosts: network namespaces on a bridge, each with a private folder."""

import json
import os
import shutil
import uuid
from contextlib import ExitStack

import pytest

from tests.cluster.processes import QUICK, QUICK_JVM, ROOT, SPARK_HOME, SUBMIT, conf, run, server, wait_for

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        os.geteuid() != 0 or not shutil.which("ip"), reason="namespaces need root and iproute2"
    ),
]
ADDRESSES = ["10.77.0.1", "10.77.0.2", "10.77.0.3"]  # the master and the driver, then the workers

DRIVER = """
import json, subprocess, sys
from pyspark.sql import SparkSession
from spark_miml.ml import MIMLGlocal
from spark_miml.rdd.training.dataset import SparkDataset

spark = SparkSession.builder.getOrCreate()
df, estimator = spark.read.parquet(sys.argv[1]), MIMLGlocal(**json.loads(sys.argv[2]))
estimator.fit(df).save("calm")

def hosts_with_blocks():
    store = spark.sparkContext._jsc.sc().statusStore().executorList(True)
    executors = [store.apply(i) for i in range(store.size())]
    return sorted(each.hostPort().split(":")[0] for each in executors if each.rddBlocks())

reduce, seen = SparkDataset.reduce, []

def cutting(*arguments, **options):
    seen.append(hosts_with_blocks())
    if len(seen) == 2:
        subprocess.run(["ip", "link", "set", "worker2", "down"], check=True)
    return reduce(*arguments, **options)

SparkDataset.reduce = cutting
estimator.fit(df).save("shaken")
print(json.dumps([seen[1], seen[-1]]))
"""


@pytest.fixture
def namespaces():
    names = [f"miml-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]
    with ExitStack() as stack:
        for number, (name, address) in enumerate(zip(names, ADDRESSES, strict=True)):
            run("ip", "netns", "add", name)
            stack.callback(run, "ip", "netns", "delete", name)
            hub, host = ("ip", "-n", names[0]), ("ip", "-n", name)
            if number == 0:
                run(*hub, "link", "add", "lan", "type", "bridge")
            else:
                run(*hub, "link", "add", f"worker{number}", "type", "veth", "peer", "lan", "netns", name)
                run(*hub, "link", "set", f"worker{number}", "master", "lan", "up")
            run(*host, "address", "add", f"{address}/24", "dev", "lan")
            for device in ("lo", "lan"):
                run(*host, "link", "set", device, "up")
        yield names


def test_workers_that_share_no_folder_train_the_same_model_even_if_one_is_cut_off(
    namespaces, example, dist, bare, tmp_path
):
    private = tmp_path / "private"
    private.mkdir()

    def on(number):
        """The start of a command on that host. A worker has an empty folder in the place of the driver's."""
        address = ADDRESSES[number]
        settings = [
            f"SPARK_LOCAL_IP={address}",
            f"SPARK_LOCAL_HOSTNAME={address}",
            f"SPARK_LOCAL_DIRS={private}",
        ]
        settings += [f"TMPDIR={private}", f"SPARK_DAEMON_JAVA_OPTS={QUICK_JVM} -Dspark.worker.timeout=600"]
        mount = ["sh", "-c", 'mount -t tmpfs tmpfs "$TMPDIR" && exec "$@"', "sh"] if number else []
        return ["ip", "netns", "exec", namespaces[number], "env", *settings, *mount]

    url, launcher = f"spark://{ADDRESSES[0]}:7077", SPARK_HOME / "bin/spark-class"
    daemons = [["org.apache.spark.deploy.master.Master", "--host", ADDRESSES[0]]]
    daemons += [
        ["org.apache.spark.deploy.worker.Worker", "-c", 1, "-m", "1g", "-d", private / "work", url]
    ] * 2
    small = QUICK | {
        "spark.cores.max": 2,
        "spark.executor.memory": "512m",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        # How soon the silent host is given up.
        "spark.executor.heartbeatInterval": "1s",
        "spark.network.timeout": "15s",
        "spark.network.timeoutInterval": "1s",
        "spark.shuffle.io.maxRetries": 0,
    }
    (private / "driver.py").write_text(DRIVER)
    shutil.copy(dist / "spark_miml.zip", private)
    with ExitStack() as stack:
        for number, arguments in enumerate(daemons):
            log = tmp_path / f"host-{number}.log"
            process = stack.enter_context(server(*on(number), launcher, *arguments, log=log, env=bare))
            if number == 0:
                wait_for(lambda log=log: "ALIVE" in log.read_text(), process, log)
        done = run(
            *(*on(0), SUBMIT, "--master", url, "--properties-file", ROOT / "conf/standalone.properties"),
            *(
                *conf(small),
                "--py-files",
                "spark_miml.zip",
                "driver.py",
                example.path,
                json.dumps(example.params),
            ),
            env=bare,
            cwd=private,
        )
    before, after = json.loads(done.stdout.splitlines()[-1])
    assert (before, after) == (ADDRESSES[1:], ADDRESSES[1:2])
    example.assert_same_model(private / "calm")
    example.assert_same_model(private / "shaken")
