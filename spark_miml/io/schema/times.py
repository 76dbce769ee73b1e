"""Time zones, cut-offs and windows, as users give them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from spark_miml.errors import InputError

CUTOFF_NAMES = ("cutoff", "cutofftime", "asof")  # as `bare` spells them
_UNITS = {
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,
    "h|hours?": 3600,
    "d|days?": 86_400,
    "w|weeks?": 7 * 86_400,
}


def zone_named(name: str) -> tzinfo | None:
    """A zone of the IANA database, or an offset such as +02:00 or GMT+2; None for any other name."""
    if offset := re.fullmatch(r"Z|(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?", name):
        with suppress(ValueError):
            return datetime.strptime(
                f"{offset[1] or '+'}{offset[2] or '':0>2}{offset[3] or '00'}", "%z"
            ).tzinfo
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def checked_zone(name: str, option: str) -> tzinfo:
    if not isinstance(name, str) or (zone := zone_named(name)) is None:
        raise InputError(f"{option} must be a zone such as Europe/Paris, UTC or +02:00, not {name!r}.")
    return zone


def is_clock_of(own: str, zone: str) -> bool:
    """Whether times in the zone `own`, which may be the offset of one season, can be those of `zone`."""

    def offsets(name: str) -> set[timedelta | None]:
        return {datetime(2024, month, 1, tzinfo=zone_named(name)).utcoffset() for month in (1, 7)}

    return offsets(own) <= offsets(zone)


def on_the_clock(values: pa.Array, zone: str | None) -> pa.Array:
    """Timestamps that have a zone, as a clock in `zone` shows them. All other values stay as they are."""
    if not getattr(values.type, "tz", None):
        return values
    if zone in (None, "UTC", "Etc/UTC"):
        return values.cast(pa.timestamp(values.type.unit))
    shown = values.to_pandas().dt.tz_convert(checked_zone(str(zone), "The time zone")).dt.tz_localize(None)
    return pa.array(shown, pa.timestamp(values.type.unit))


def clock_seconds(values: pa.Array, zone: str | None) -> np.ndarray:
    """Dates or timestamps as seconds since 1970 on that clock, with NaN for nulls."""
    micros = on_the_clock(values, zone).cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return micros.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def cutoff_time(value: object, option: str, date_format: str | None = None) -> datetime:
    """A date is its midnight. A time that has a zone comes back in UTC."""
    parsers: list[Callable[[str], datetime]] = [datetime.fromisoformat]
    parsers += [lambda text: datetime.strptime(text, date_format)] if date_format else []
    for parse in parsers if isinstance(value, str | np.datetime64) else ():
        with suppress(ValueError):
            value = parse(str(value).strip())
            break
    if not isinstance(value, date) or value != value:  # pandas' NaT is a date that differs from itself
        raise InputError(f"{option} must be a time such as 2025-06-01 or 2025-06-01T12:00, not {value!r}.")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.astimezone(UTC) if moment.tzinfo else moment


def window_seconds(value: object, option: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else 0.0
    for unit, length in _UNITS.items():
        if found := re.fullmatch(rf"\s*([0-9]+\.?[0-9]*)\s*({unit})\s*", str(value), re.IGNORECASE):
            seconds = float(found[1]) * length
    if seconds <= 0:
        raise InputError(f"{option} must be a length of time such as 365d, 12w, 6h or 30min, not {value!r}.")
    return seconds
