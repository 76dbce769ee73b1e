"""Real HDFS and YARN: Hadoop's mini clusters, in one JVM on 127.0.0.1."""

import os
import shlex
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from py4j.protocol import Py4JJavaError

from spark_miml import InputError
from spark_miml.core.distances import kernel_name
from spark_miml.io import read_bags, write_bags
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.ml import MIMLGlocalModel
from tests.cluster import processes
from tests.cluster.processes import HOST, QUICK, QUICK_JVM, ROOT, SPARK_HOME, SUBMIT, conf, run

pytestmark = pytest.mark.cluster
FIXTURE = ROOT / "tests/fixtures/format-1/MIMLGlocalModel"

SETTINGS = {
    "dfs.replication": "1",
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.scheduler.minimum-allocation-mb": "128",
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": "8192",
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "200",
    "yarn.resourcemanager.am.max-attempts": "1",
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": "100",
    "yarn.scheduler.capacity.maximum-am-resource-percent": "1",
    # Containers are killed when they outgrow their memory, as on a real cluster.
    "yarn.nodemanager.pmem-check-enabled": "true",
    "yarn.minicluster.control-resource-monitoring": "true",
    "yarn.nodemanager.vmem-check-enabled": "false",
    **{
        f"yarn.{daemon}.{key}": HOST
        for daemon in ("resourcemanager", "nodemanager")
        for key in ("hostname", "bind-host")
    },
}


@dataclass
class Hadoop:
    url: str
    folder: Path  # its settings are in conf/, and the containers' logs further down

    def container_logs(self):
        logs = sorted(self.folder.rglob("container_*_000001/std*"))
        return "\n".join(processes.tail(log.read_text()) for log in logs)


@pytest.fixture(scope="module")
def hadoop(hadoop_jars, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hadoop")
    (folder / "conf").mkdir()
    jars = [jar for jar in hadoop_jars if "/awssdk/" not in jar]
    options = [*QUICK_JVM.split(), "-Xmx768m", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
    with open(folder / "log", "w") as log:
        port, process = launch_gateway(
            classpath=os.pathsep.join(jars),
            javaopts=[*options, f"-Dtest.build.data={folder}", "-Djava.net.preferIPv4Stack=true"],
            redirect_stdout=log,
            redirect_stderr=log,
            die_on_exit=True,
            cwd=folder,
            return_proc=True,
        )
        gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port))
        try:
            apache = gateway.jvm.org.apache.hadoop
            settings = apache.yarn.conf.YarnConfiguration()
            for key, value in SETTINGS.items():
                settings.set(key, value)
            hdfs = getattr(apache.hdfs, "MiniDFSCluster$Builder")(settings).build()
            hdfs.waitActive()
            yarn = apache.yarn.server.MiniYARNCluster("yarn", 1, 1, 1)
            yarn.init(settings)
            yarn.start()
            assert yarn.waitForNodeManagersToConnect(120_000)
            processes.assert_only_on_loopback(process)
            with_ports = gateway.jvm.java.io.FileOutputStream(str(folder / "conf/yarn-site.xml"))
            yarn.getConfig().unset("net.topology.node.switch.mapping.impl")  # a class that Spark lacks
            yarn.getConfig().writeXml(with_ports)
            with_ports.close()
            shutil.copy(folder / "conf/yarn-site.xml", folder / "conf/core-site.xml")
            yield Hadoop(hdfs.getURI().toString(), folder)
        except Py4JJavaError as error:  # its text must be fetched while the JVM lives
            raise RuntimeError(f"{processes.tail(str(error))}\nSee {folder}/log") from None
        finally:
            gateway.close()
            processes.kill_tree(process)
            process.wait()


def documented(job):
    """The arguments of the spark-submit line for YARN in the docs that runs this job."""
    lines = (ROOT / "docs/cluster.md").read_text().replace("\\\n", " ").splitlines()
    (line,) = (line for line in lines if line.startswith("spark-submit") and "yarn" in line and job in line)
    return shlex.split(line)[1:]


def test_the_documented_lines_train_replace_and_score_on_yarn(hadoop, spark, example, dist, bare, tmp_path):
    fs = FileSystem(spark, hadoop.url)
    fs.upload(str(example.path), f"{hadoop.url}/bags.parquet")
    fs.upload(str(FIXTURE), f"{hadoop.url}/model")
    for name, target in {"conf": ROOT / "conf", "jobs": ROOT / "jobs", "dist": dist}.items():
        (tmp_path / name).symlink_to(target)
    # In place of a packed environment, one whose Python has our dependencies and not us.
    (tmp_path / "launcher").write_text(f'#!/bin/sh\nexec {bare.pop("PYSPARK_PYTHON")} "$@"\n')
    (tmp_path / "launcher").chmod(0o755)
    with tarfile.open(tmp_path / "env.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "launcher", "bin/python")
    small = QUICK | {
        "spark.driver.memory": "640m",
        "spark.driver.memoryOverhead": "1g",
        "spark.executor.instances": 2,
        "spark.executor.cores": 1,
        "spark.executor.memory": "512m",
        "spark.executor.memoryOverhead": "1g",
        "spark.yarn.jars": f"local:{SPARK_HOME}/jars/*",
        "spark.yarn.report.interval": "300ms",
    }
    # Containers do not inherit these. Another BLAS kernel rounds differently, and so gives another model.
    for name in (name for name in os.environ if name.startswith(("OPENBLAS_", "SPARK_LOCAL_IP"))):
        small |= {f"spark.{role}Env.{name}": os.environ[name] for role in ("yarn.appMaster", "executor")}

    def submit(job, *more):
        environment = bare | {"HADOOP_CONF_DIR": str(hadoop.folder / "conf")}
        try:
            run(SUBMIT, *conf(small), *documented(job), *more, env=environment, cwd=tmp_path)
        except AssertionError as error:
            pytest.fail(f"{str(error)[-1500:]}\n{hadoop.container_logs()}")

    submit("jobs/train.py", *example.flags, "--overwrite")
    submit("jobs/score.py")
    for name in ("model", "scores"):
        fs.download(f"{hadoop.url}/{name}", str(tmp_path / name))
    model = example.assert_same_model(tmp_path / "model")
    example.assert_same_scores(tmp_path / "scores")
    assert not (tmp_path / "model/state.json").exists()
    assert model.summary_.kernels == [kernel_name()] != ["numpy"]


def test_models_and_bags_go_to_any_path_on_hdfs(hadoop, spark, example):
    model, bags = MIMLGlocalModel.load(str(FIXTURE)), read_bags(spark, example.path).limit(5)
    for path in (f"{hadoop.url}/top", f"{hadoop.url}/not/yet/there/"):
        model.save(path)
        model.write().overwrite().save(path)
        assert MIMLGlocalModel.load(path).uid == model.uid
    for path in (f"{hadoop.url}/top.jsonl", f"{hadoop.url}/nor/this/bags"):
        write_bags(bags, path)
        assert read_bags(spark, path).count() == 5
    with pytest.raises(InputError, match=r"does not exist\. Did you mean 'top\.jsonl'"):
        read_bags(spark, f"{hadoop.url}/tap.jsonl")
