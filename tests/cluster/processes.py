"""Starts and stops the processes that the cluster tests and benchmarks need, on 127.0.0.1."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
SUBMIT = SPARK_HOME / "bin/spark-submit"
HOST = "127.0.0.1"
# Short runs gain nothing from the optimising compiler or a parallel collector.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
QUICK = {
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
}


def conf(settings):
    """Settings as spark-submit's arguments."""
    return [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]


def free_ports(count):
    probes = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def run(*command, timeout=900, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        try:
            out, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            kill_tree(process)
            out, errors = process.communicate()
    assert process.returncode == 0, f"exit {process.returncode}\n{tail(out)}\n{tail(errors)}"
    return subprocess.CompletedProcess(command, 0, out, errors)


def tail(log):
    """The end of a log, without Java's stack frames."""
    return "\n".join([line[:400] for line in log.splitlines() if not line.startswith("\tat ")][-40:])


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


@contextmanager
def server(*command, log, **options):
    with open(log, "w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        kill_tree(process)
        process.wait()


def wait_for(condition, process, log, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, tail(Path(log).read_text())  # noqa: PT018
        time.sleep(0.3)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def assert_only_on_loopback(process):
    addresses = {
        each.laddr.ip for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
    }
    assert addresses <= {HOST, f"::ffff:{HOST}"}


@contextmanager
def connect_server(folder, settings):
    """The URL of a Spark Connect server with two cores."""
    (port,) = free_ports(1)
    binding = {"spark.connect.grpc.binding.address": HOST, "spark.connect.grpc.binding.port": port}
    command = [SUBMIT, "--master", "local[2]", *conf(settings | binding | {"spark.driver.host": HOST})]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": HOST}
    environment["SPARK_HOME"] = str(SPARK_HOME)
    with server(*command, log=folder / "connect.log", cwd=folder, env=environment) as process:
        wait_for(lambda: listens(port), process, folder / "connect.log")
        yield f"sc://{HOST}:{port}"
