"""How rows become bags.

The reader and `BagAssembler` each make an `Assembly`. It rides in the metadata of the bag column, a model
saves it, and whatever gathers bags for that model follows it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

ASSEMBLY = "assembly"  # the key in a bag column's metadata, and in a model's state
TIME_TYPES = ("date", "timestamp")


@dataclass(frozen=True)
class Assembly:
    """Columns go by name. Instances are sorted by `order`, nulls first, and equal ones by their values."""

    ids: Sequence[str] = ()  # together they name a row's bag
    order: str | None = None
    time: str | None = None  # the feature that tells when an event happened
    features: Mapping[str, str] = field(default_factory=dict)  # each with its type, as `type_word` names it
    info: Sequence[str] = ()
    bag_columns: Sequence[str] = ()
    # `BagAssembler` carries the labels and the subject over under their own names.
    labels: str | None = None
    unknown_labels: str | None = None
    subject: str | None = None

    @staticmethod
    def from_json(text: str | None) -> Assembly | None:
        """None for bags that were made by hand, and for the models of earlier releases."""
        return Assembly(**json.loads(text)) if text else None

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def time_among(features: Mapping[str, str], order: str | None) -> str | None:
    """The order column if it is a date or a timestamp among the features, and otherwise the first such."""
    times = [name for name, kind in features.items() if kind in TIME_TYPES]
    return order if order in times else next(iter(times), None)
