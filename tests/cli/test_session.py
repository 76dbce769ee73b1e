"""How a command sizes Spark, follows it and explains its failures. No JVM runs here."""

import io
import logging
import sys
import time
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_miml import InputError
from spark_miml.cli import progress, session
from spark_miml.cli.session import executors, jvm, sizing

log = logging.getLogger("spark_miml")
GB = 2**30


def test_batches_shrink_as_bags_grow_however_well_they_compress(tmp_path):
    def rows(instances, name):
        values = pa.FixedSizeListArray.from_arrays(np.zeros(2 * instances * 512, np.float32), 512)
        (tmp_path / name / "day=1").mkdir(parents=True)
        bags = pa.ListArray.from_arrays([0, instances, 2 * instances], values)
        pq.write_table(pa.table({"bag": bags}), tmp_path / name / "day=1" / "a.parquet")
        return list(sizing.InputSize.on_this_machine(str(tmp_path / name), None).batch_rows().values())

    assert rows(2, "small") == ["64", "1000", "1000"]
    assert rows(2048, "4 MB") == ["8", "8", "8"]
    assert sizing.InputSize.on_this_machine(str(tmp_path / "absent"), None).pieces == []


@pytest.mark.parametrize(
    ("piece", "low", "high"), [(1000, 4096, 4096), (3 * GB, 5000, 9000), (50 * GB, 9830, 9830)]
)
def test_the_heap_grows_with_a_row_group_but_leaves_room_for_python(monkeypatch, piece, low, high):
    monkeypatch.setattr(sizing, "machine_memory", lambda: 16 * GB)
    assert low <= sizing.InputSize([(piece, 1000)]).heap_megabytes() <= high


@pytest.mark.parametrize(
    ("error", "master", "message"),
    [
        (
            RuntimeError("Lost task 0.0: java.lang.OutOfMemoryError: Java heap"),
            "local[2]",
            "2g. Raise spark.driver.memory",
        ),
        (
            RuntimeError("Lost task 0.3: java.lang.OutOfMemoryError: Java heap"),
            "yarn",
            "Raise spark.executor.memory",
        ),
        (
            RuntimeError("Lost task 0.3: numpy._ArrayMemoryError: Unable to"),
            "yarn",
            "spark.executor.memoryOverhead",
        ),
        (MemoryError(), "yarn", "Python ran out of memory. Raise spark.driver.memoryOverhead"),
        (RuntimeError("Python worker exited unexpectedly (crashed)"), "local[2]", "--master 'local[1]'"),
    ],
)
@pytest.mark.usefixtures("no_jvm")
def test_a_lack_of_memory_names_the_setting(error, master, message):
    assert message in str(jvm.memory_failure(error, {"spark.master": master, "spark.driver.memory": "2g"}))


@pytest.mark.usefixtures("no_jvm")
def test_other_errors_are_not_blamed_on_memory():
    assert jvm.memory_failure(InputError("There is no label 'MemoryError'."), {}) is None
    assert jvm.memory_failure(KeyError("x"), {}) is None


def test_spark_3_needs_java_17():
    with pytest.raises(jvm.SparkFailure, match="Point JAVA_HOME at Java 17"):
        jvm.check_java("21", "3.5.1")
    assert [jvm.check_java(*each) for each in [("17", "3.5.1"), ("1.8", "3.5.1"), ("21", "4.0.0")]] == [
        None
    ] * 3


def test_a_shipped_settings_file_is_found_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jvm, "submitted", lambda: True)
    monkeypatch.setattr(session.SparkContext, "_ensure_initialized", lambda: None)
    monkeypatch.setattr(
        session, "SparkConf", lambda: {"spark.yarn.dist.files": "file:/home/me/conf/a%20b.toml"}
    )
    for name in ("a b.toml", "other.toml"):
        (tmp_path / name).touch()
    assert session.shipped_file("conf/a b.toml") == "a b.toml"
    assert session.shipped_file("conf/other.toml") == "conf/other.toml"


@pytest.mark.parametrize("running", [0, 1])
def test_a_job_that_no_executor_takes_is_reported_once(monkeypatch, caplog, running):
    monkeypatch.setattr(executors, "_POLL_SECONDS", 0)
    monkeypatch.setattr(executors, "_STARVED_SECONDS", -1)
    stage = SimpleNamespace(numTasks=4, numActiveTasks=running, numCompletedTasks=0)
    polls = []
    tracker = SimpleNamespace(getActiveStageIds=lambda: polls.append(1) or [0], getStageInfo=lambda _: stage)
    context = SimpleNamespace(statusTracker=lambda: tracker, getConf=lambda: {"spark.executor.cores": "4"})
    with executors.following_tasks(context):
        while len(polls) < 3:
            time.sleep(0.001)
    assert caplog.text.count("has not accepted any resources") == 1 - running
    assert caplog.text.count("spark.executor.cores (4)") == 1 - running


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_on_a_terminal_phases_share_one_bar_and_other_lines_stay(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.showing_log(verbose=False):
        log.info("Reading", extra={"phase": True})
        log.warning("odd")
        log.info("Scoring", extra={"phase": True})
        progress.show_tasks(1, 4)
    *lines, bar = terminal.getvalue().split("\n")
    assert [line.rpartition("\r")[2] for line in lines] == ["warning: odd"]
    assert "Scoring: " in bar
    assert "1/4 tasks" in bar
    assert " left]" in bar


def test_elsewhere_phases_are_plain_lines_until_an_experiment_counts_its_runs(capsys):
    with progress.showing_log(verbose=False):
        log.info("Reading", extra={"phase": True})
        progress.show_tasks(1, 4)
        log.info("split1", extra={"runs": (0, 2)})
        log.info("Surveying", extra={"phase": True})
    assert capsys.readouterr().err == "Reading\nsplit1\n"


@pytest.fixture
def no_jvm(monkeypatch):
    """Otherwise the check waits for the tests' own JVM to exit."""
    monkeypatch.setattr(jvm.SparkContext, "_gateway", None)
