"""The iterator that `fitMultiple` returns, for fits that can share their work."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, Self, TypeVar

E = TypeVar("E")
M = TypeVar("M")


class SharedFits(Generic[E, M]):
    """Yields (index, model) to any number of threads. Stages with the same `key` are fitted as one batch."""

    def __init__(
        self, stages: Sequence[E], key: Callable[[E], Hashable], fit: Callable[[list[E]], list[M]]
    ) -> None:
        batches: dict[Hashable, list[int]] = {}
        for index, stage in enumerate(stages):
            batches.setdefault(key(stage), []).append(index)
        locked = [(batch, threading.Lock()) for batch in batches.values()]
        self._waiting = deque((index, batch, lock) for batch, lock in locked for index in batch)
        self._stages, self._fit = stages, fit
        self._done: dict[int, M | Exception] = {}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[int, M]:
        try:
            index, batch, lock = self._waiting.popleft()
        except IndexError:
            raise StopIteration from None
        with lock:
            if index not in self._done:
                try:
                    self._done.update(zip(batch, self._fit([self._stages[i] for i in batch]), strict=True))
                except Exception as error:  # the batch's other threads must not repeat the failed work
                    self._done.update(dict.fromkeys(batch, error))
            outcome = self._done.pop(index)
        if isinstance(outcome, Exception):
            raise outcome
        return index, outcome
