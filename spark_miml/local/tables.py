"""Many bags of events in one Arrow array, which become DataFrames only when they are looked at."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_miml.io.arrow import unpack_lists
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly
from spark_miml.io.schema.bag_table import CUTOFF, SUBJECT


@dataclass(frozen=True, eq=False, repr=False)
class EventTables(Sequence[Any]):
    """A sequence of DataFrames. A slice, a mask or an array of positions gives another such sequence.

    Each DataFrame has in its `attrs` how it was gathered, and its cut-off, which a bag without rows needs.
    """

    events: pa.Array  # a list of records for each bag
    assembly: Assembly | None = None
    own: Mapping[str, pa.Array] = field(default_factory=dict)  # columns with one value a bag, as CUTOFF has
    subjects: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        return f"<{len(self):,} DataFrames with the columns {list(self._rows.columns)}>"

    def __getitem__(self, which: Any) -> Any:
        if not isinstance(which, Integral):
            rows = np.arange(len(self))[which]
            own = {name: values.take(rows) for name, values in self.own.items()}
            subjects = None if self.subjects is None else self.subjects.take(rows)
            return replace(self, events=self.events.take(rows), own=own, subjects=subjects)
        at = range(len(self))[int(which)]
        bag = self._rows.iloc[self._offsets[at] : self._offsets[at + 1]].reset_index(drop=True)
        notes = {ASSEMBLY: self._json}
        for name, values in {CUTOFF: self.own.get(CUTOFF), SUBJECT: self.subjects}.items():
            notes[name] = None if values is None else values[at].as_py()
        bag.attrs = {name: note for name, note in notes.items() if note is not None}
        return bag

    @cached_property
    def _offsets(self) -> np.ndarray:
        return unpack_lists(self.events)[1]

    @cached_property
    def _json(self) -> str | None:
        return self.assembly.to_json() if self.assembly else None

    @cached_property
    def _rows(self) -> pd.DataFrame:
        records = self.events.flatten()
        owners = np.repeat(np.arange(len(self)), np.diff(self._offsets))
        columns = dict(zip((field.name for field in records.type), records.flatten(), strict=True))
        columns |= {name: values.take(owners) for name, values in self.own.items()}
        return pa.table(columns).to_pandas(date_as_object=False)


def as_sequence(bags: Iterable[Any]) -> Sequence[Any]:
    return bags if isinstance(bags, EventTables) else list(bags)


def note_of(bag: Any, name: str) -> Any:
    """What `read_bags` noted on a DataFrame or an array; None for one that was made by hand."""
    return bag.attrs.get(name) if isinstance(bag, pd.DataFrame) else getattr(bag, name, None)


def subjects_of(bags: Sequence[Any]) -> list[Any] | None:
    """Those of bags at cut-offs, if `read_bags` gave them."""
    if isinstance(bags, EventTables):
        return None if bags.subjects is None else list(bags.subjects.to_pylist())
    return [note_of(bag, SUBJECT) for bag in bags] if bags and note_of(bags[0], SUBJECT) is not None else None
