"""The projection of a Spark run to other numbers of cores, on a log that can be replayed by hand."""

import json

import pytest

from benchmarks.replay import Replay, projection

# Stage, launch and finish. Stage 0 pauses for a second; stages 1 and 2 overlap; stage 3 follows them at once.
TASKS = [(0, 10, 12), (0, 10, 12), (0, 13, 17), (1, 20, 26), (2, 21, 22), (2, 23, 26), (3, 26, 27)]


@pytest.fixture
def log(tmp_path):
    events = [{"Event": "SparkListenerApplicationStart", "Timestamp": 0}] + [
        {
            "Event": "SparkListenerTaskEnd",
            "Stage ID": stage,
            "Task Info": {"Launch Time": 1000 * launch, "Finish Time": 1000 * finish},
        }
        for stage, launch, finish in reversed(TASKS)
    ]
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    return tmp_path / "log"


def test_the_whole_run(log):
    replay = Replay.of(log)
    assert replay.driver_seconds == 1 + 3
    assert replay.seconds(1) == 4 + 8 + 10 + 1
    assert replay.seconds(2) == replay.seconds(32) == 4 + 4 + 6 + 1


@pytest.mark.parametrize(
    ("start", "end", "driver", "one_core", "two_cores"),
    [(0, 30, 17, 36, 28), (18, None, 2, 13, 9), (None, 15, 1, 7, 5), (18, 19, 1, 1, 1)],
)
def test_a_part_of_the_run(log, start, end, driver, one_core, two_cores):
    replay = Replay.of(log, start, end)
    assert (replay.driver_seconds, replay.seconds(1), replay.seconds(2)) == (driver, one_core, two_cores)


@pytest.mark.parametrize(("cores", "seconds"), [(1, 36), (2, 10 + 26 / 2), (32, 10 + 12)])
def test_calls_that_ran_in_turn_are_laid_side_by_side(log, cores, seconds):
    """Alone, on one core and on more, the first takes 10 s and 8 s, and the second 16 s and 12 s."""
    assert projection(log, 0, 30, [[(10, 18), (18, 30)]], cores) == seconds


def test_no_tasks_and_no_end_are_refused(log):
    with pytest.raises(ValueError, match="No task"):
        Replay.of(log, start=100)
