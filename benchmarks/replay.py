"""Projects a recorded Spark run to other numbers of cores, from its event log.

Time in which no task ran is the driver's, and stays as it is. Stages that overlapped in time form a group,
and groups follow one another. A group's tasks are dealt out again, longest first, each to the core that is
free first. The network costs nothing, so a projection is the best case.

Record with `spark_session(**recording(folder, cores))`, where `cores` is the most that will be asked about.
A log does not tell which of two overlapping jobs waited for what. So record views one after another, with
`in_turn`, and let `projection` lay them side by side again.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


def recording(folder: str | Path, cores: int) -> dict[str, str]:
    """Settings for `harness.spark_session`: one plain log in `folder`, and work divided as for `cores`."""
    return {
        "eventLog_enabled": "true",
        "eventLog_dir": Path(folder).resolve().as_uri(),
        "eventLog_compress": "false",
        "eventLog_rolling_enabled": "false",
        "default_parallelism": str(cores),
    }


@dataclass(frozen=True, order=True)
class Task:
    launch: float  # in seconds since 1970, as `time.time` gives them
    finish: float
    stage: int


@dataclass(frozen=True)
class Replay:
    driver_seconds: float
    groups: list[list[float]]  # for each group of stages, the seconds of its tasks

    @staticmethod
    def of(log: str | Path, start: float | None = None, end: float | None = None) -> "Replay":
        """The tasks launched from `start` to `end`; by default, from the first launch to the last finish."""
        tasks = [
            task
            for task in _read(log)
            if (start is None or start <= task.launch) and (end is None or task.launch <= end)
        ]
        if not tasks and (start is None or end is None):
            raise ValueError(f"No task of {log} ran in that time.")
        start = min(task.launch for task in tasks) if start is None else start
        end = max(task.finish for task in tasks) if end is None else end

        busy = _overlapping([task] for task in tasks)
        busy_seconds = sum(min(max(task.finish for task in run), end) - run[0].launch for run in busy)
        stages = defaultdict(list)
        for task in tasks:
            stages[task.stage].append(task)
        groups = [
            [min(task.finish, end) - task.launch for task in group] for group in _overlapping(stages.values())
        ]
        return Replay(end - start - busy_seconds, groups)

    def seconds(self, cores: int) -> float:
        """Of the whole run, the driver's included."""
        total = self.driver_seconds
        for durations in self.groups:
            loads = np.zeros(cores)
            for duration in sorted(durations, reverse=True):
                loads[loads.argmin()] += duration
            total += float(loads.max())
        return total


Spans = list[tuple[float, float]]  # the start and the end of each of some calls that may run side by side


def in_turn(noted: list[Spans], functions: Sequence[Callable[[], Any]]) -> list[Any]:
    """Stands in for `Workers.side_by_side`, and notes when each function ran."""
    results, spans = [], []
    for function in functions:
        start = time.time()
        results.append(function())
        spans.append((start, time.time()))
    noted.append(spans)
    return results


def projection(log: str | Path, start: float, end: float, noted: list[Spans], cores: int) -> float:
    """Calls that run side by side take as long as the slowest, unless their work fills the cores longer."""
    seconds = Replay.of(log, start, end).seconds(cores)
    for spans in filter(None, noted):
        calls = [Replay.of(log, *span) for span in spans]
        alone = [call.seconds(cores) for call in calls]
        seconds += max(*alone, sum(call.seconds(1) for call in calls) / cores) - sum(alone)
    return seconds


def _read(log: str | Path) -> list[Task]:
    """Every attempt at a task, failed ones too, in the order of their launches."""
    with open(log, encoding="utf-8") as lines:
        ends = [event for event in map(json.loads, lines) if event["Event"] == "SparkListenerTaskEnd"]
    return sorted(
        Task(
            each["Task Info"]["Launch Time"] / 1000, each["Task Info"]["Finish Time"] / 1000, each["Stage ID"]
        )
        for each in ends
    )


def _overlapping(lists: Iterable[list[Task]]) -> list[list[Task]]:
    """Joins the lists that overlap in time. They must come in the order of their first launches."""
    joined: list[list[Task]] = []
    finish = -np.inf
    for tasks in lists:
        if tasks[0].launch >= finish:
            joined.append([])
        joined[-1] += tasks
        finish = max(finish, *(task.finish for task in tasks))
    return joined


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="an event log that is neither compressed nor rolled")
    parser.add_argument("cores", nargs="*", type=int, default=[1, 2, 8, 32])
    arguments = parser.parse_args()
    replay = Replay.of(arguments.log)
    print(f"On the driver alone: {replay.driver_seconds:.1f} s. Projected, with a free network:")
    for cores in arguments.cores:
        print(f"{cores:>5} cores: {replay.seconds(cores):.1f} s")


if __name__ == "__main__":
    main()
