"""Shows the package's log on standard error: on a terminal, with the phases in one progress bar.

A log record may carry `phase`, which marks it as the name of the work that follows, or `runs`, an
experiment's finished and total runs.
"""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

from spark_miml.core.data.dataset import log

_COUNTING = "{desc}: {bar} {n_fmt}/{total_fmt} {unit} [{elapsed}, {remaining} left]"
_WORKING = "{desc} [{elapsed}]"


class _Display(logging.Handler):
    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self.verbose = verbose
        self.on_terminal = sys.stderr.isatty() and not verbose  # Spark's own log would tear the bar
        self.bar: Any = None
        self.counts_runs = False  # the bar then spans the experiment, and not one phase's tasks

    def emit(self, record: logging.LogRecord) -> None:
        text, is_phase = record.getMessage(), getattr(record, "phase", False)
        if runs := getattr(record, "runs", None):
            self._count_runs(*runs)
        if is_phase and self.on_terminal:
            self._name_phase(text)
        elif (
            not is_phase or self.verbose or not self.counts_runs
        ):  # every fit's phases would bury the results
            tqdm.write(("warning: " if record.levelno >= logging.WARNING else "") + text, sys.stderr)

    def count_tasks(self, done: int, total: int) -> None:
        if self.bar is None:
            return
        if not self.counts_runs:
            if total and (total != self.bar.total or done < self.bar.n):  # another job has begun
                self.bar.reset(total)
            self.bar.n, self.bar.bar_format = min(done, total), _COUNTING if total else _WORKING
        self.bar.refresh()

    def close_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def _name_phase(self, text: str) -> None:
        if self.counts_runs and self.bar is not None:
            self.bar.set_description_str(f"{text[:36]:36}")
        else:
            self._open_bar(desc=text, unit="tasks", bar_format=_WORKING)

    def _count_runs(self, done: int, total: int) -> None:
        if self.on_terminal and not self.counts_runs:
            self._open_bar(desc="Comparing", unit="runs", bar_format=_COUNTING, initial=done, total=total)
        self.counts_runs = True
        if self.bar is not None:
            self.bar.update(done - self.bar.n)

    def _open_bar(self, **options: Any) -> None:
        self.close_bar()
        self.bar = tqdm(file=sys.stderr, leave=False, dynamic_ncols=True, smoothing=0, **options)


@contextmanager
def showing_log(verbose: bool) -> Iterator[None]:
    display, level = _Display(verbose), log.level
    log.addHandler(display)
    log.setLevel(logging.INFO)
    try:
        # Whole lines are printed above the bar, so that a result never shares a line with it.
        stdout = DummyTqdmFile(sys.stdout) if display.on_terminal else sys.stdout
        with warnings.catch_warnings(), redirect_stdout(stdout):
            warnings.showwarning = lambda message, *_, **__: log.warning(message)
            yield
    finally:
        display.close_bar()
        log.removeHandler(display)
        log.setLevel(level)


def show_tasks(done: int, total: int) -> None:
    """The tasks of Spark's running jobs; a total of 0 while the driver works alone. For any thread."""
    for display in [handler for handler in log.handlers if isinstance(handler, _Display)]:
        with display.lock:  # type: ignore[union-attr]
            display.count_tasks(done, total)
