"""How rows become bags.

The reader and `BagAssembler` each make an `Assembly`. It rides in the metadata of the bag column, a model
saves it, and whatever gathers bags for that model follows it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum

from spark_miml.core.data.schema import NUMBER, TIME, Schema
from spark_miml.errors import InputError
from spark_miml.io.schema.times import is_clock_of

ASSEMBLY = "assembly"  # the key in a bag column's metadata, and in a model's state
TIME_TYPES = ("date", "timestamp")
NO_TIME = "Cut-offs need a date or a timestamp among the events' features, and there is none."
NO_CUTOFF = "The model was trained with cut-offs, and cannot score bags that have none."


class ZoneOrigin(StrEnum):
    GIVEN = "given"
    DATA = "data"  # the times came with it
    SESSION = "session"  # they are Spark's timestamps, which have no zone of their own
    ASSUMED = "assumed"  # they are clock times, presumably in the session's zone if there is a session


@dataclass(frozen=True)
class Assembly:
    """Columns go by name. Instances are sorted by `order`, nulls first, and equal ones by their values.

    Bags that were made by hand have an assembly without `ids`.
    """

    ids: Sequence[str] = ()  # together they name a row's bag
    order: str | None = None
    time: str | None = None  # the feature that tells when an event happened
    features: Mapping[str, str] = field(default_factory=dict)  # each with its type, as `type_word` names it
    listed: bool = False  # whether the user named them
    formats: Mapping[str, str] = field(default_factory=dict)  # how a text file wrote dates and money
    info: Sequence[str] = ()
    bag_columns: Sequence[str] = ()
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the features of several tables
    time_zone: str | None = None
    zone_origin: str = ZoneOrigin.ASSUMED
    cutoff: str | None = None  # the column of the cut-offs, if the bags have any
    window: float | None = None  # in seconds
    # `BagAssembler` carries the labels and the subject over under their own names.
    labels: str | None = None
    unknown_labels: str | None = None
    subject: str | None = None

    @staticmethod
    def from_json(text: str | None) -> Assembly | None:
        return Assembly(**json.loads(text)) if text else None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def in_zone(self, given: str | None, own: str | None, session: str | None, has_zone: bool) -> Assembly:
        """With the first of these zones that is known. Times that do not have a zone are clock times."""
        origin = ZoneOrigin.SESSION if has_zone else ZoneOrigin.ASSUMED
        origin = ZoneOrigin.GIVEN if given else ZoneOrigin.DATA if own else origin
        return replace(self, time_zone=given or own or session, zone_origin=origin)

    def zone_for(self, bags: Assembly) -> str | None:
        """For a model with this assembly: the zone on whose clock it takes the times of these bags."""
        if self.zone_origin != ZoneOrigin.ASSUMED:
            if bags.zone_origin == ZoneOrigin.GIVEN and not is_clock_of(
                str(bags.time_zone), str(self.time_zone)
            ):
                raise InputError(
                    f"The model takes times in the zone {self.time_zone}, not {bags.time_zone}. Give clock"
                    " times of that zone, or times that carry their own."
                )
            return self.time_zone
        if bags.zone_origin == ZoneOrigin.GIVEN:
            return bags.time_zone
        if bags.zone_origin == ZoneOrigin.DATA and not is_clock_of(
            str(bags.time_zone), self.time_zone or "UTC"
        ):
            raise InputError(
                f"The model was trained on times without a zone, and these are in the zone {bags.time_zone}."
                " Say in which zone the former were, with time_zone (--time-zone), or give clock times."
            )
        return self.time_zone or bags.time_zone

    def arranging(self, schema: Schema, has_cutoffs: bool) -> Schema:
        """`schema`, with how training and scoring are to order and to cut each bag."""
        names, kinds = (values[: schema.instance_columns] for values in (schema.names, schema.kinds))
        time = time_among([name for name, kind in zip(names, kinds, strict=True) if kind == TIME], self.time)
        if has_cutoffs and time is None:
            raise InputError(NO_TIME)
        order = self.order or time
        # Rows that have no order are a set. Records that were put in a list by hand are as in that list.
        is_listed = not self.ids and not Schema(names, kinds, [1] * len(names)).is_numeric
        can_sort = order in names and kinds[names.index(order)] in (TIME, NUMBER)
        return replace(
            schema,
            listed=self.listed,
            ordered=order is not None or is_listed,
            sorted_by=order if can_sort else None,
            event_time=time if has_cutoffs else None,
            window=self.window if has_cutoffs else None,
        )

    @property
    def has_columns_of_numbers(self) -> bool:
        """Whether arrays are taken column by column: for their order, or since one may be no feature.

        Embeddings and index:value pairs remain plain sets.
        """
        is_named = bool(self.features) and set(self.features.values()) <= {"number", "boolean"}
        return is_named and (self.order is not None or not self.listed)

    def unordered(self) -> InputError:
        """For a model with this assembly, when it gets bags that cannot be put in its order."""
        return InputError(
            f"The model's bags were ordered by the column {self.order!r}, and these are not. Name the column"
            " that orders them with order_col (--order-col) or orderCol."
        )


def no_time(column: str, kind: str) -> InputError:
    return InputError(
        f"A cut-off must be a date or a timestamp, and the column {column!r} is of type {kind}."
    )


def time_among(times: Iterable[str], *preferred: str | None) -> str | None:
    """Which of these columns tells when an event happened: a preferred one, or else the first."""
    times = list(times)
    return next((name for name in (*preferred, *times) if name in times), None)
