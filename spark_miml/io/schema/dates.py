"""Dates and times as people's tools write them.

A cell is cut into its day and its time of day. A column has one `strptime` format for its days. Times of day
may differ from cell to cell, since spreadsheets drop seconds and midnight, and offsets change in summer.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.io.arrow import to_numpy
from spark_miml.io.schema.times import zone_named

ISO = "%Y-%m-%d"
SERIAL = "Excel"  # days since 30 December 1899, as a spreadsheet saves a date that has lost its format

_SPACE = "[ \xa0\u202f]"
_OFFSET = r"(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?(?:\[[^\]]*\]| \([^)]*\)| [A-Z]{3,4}\b)?"
_CLOCK = (
    rf"(?:^|,?{_SPACE}+(?:at )?|[T:_])(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,:](?P<fraction>\d+))?)?"
    rf"(?:{_SPACE}?(?P<half>[AaPp])(?:[Mm]\b|\.[Mm]\.))?"
    rf"(?: ?(?P<zone>{_OFFSET}|[A-Z][a-z]+/[\w/+-]+|[A-Z]{{1,5}}\b))?"
)
_ZONE_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|t?ember|ober|ust|ch|il|[eyt])?\.?"
_WEEKDAY = r"\b(mon|tue|wed|thu|fri|sat|sun)(s|day|sday|nesday|rsday|urday)?\b\.?,?"

# A day's shape has Y for four digits, n for one or two, and b for a month's name. These are its readings.
_READINGS = {
    "Ynn": ["Ymd"],
    "nnY": ["mdY", "dmY"],
    "nnn": ["mdy", "dmy", "ymd"],
    "Ybn": ["Ybd"],
    "nbY": ["dbY"],
    "bnY": ["bdY"],
    "bnn": ["bdy"],
    "nbn": ["dby", "ybd"],
}
# These could as well be numbers or codes, so they count only in a column that is named as a date.
_MONTH_READINGS = {"Yn": ["Ym"], "nY": ["mY"], "Yb": ["Yb"], "bY": ["bY"]}
_UNSEPARATED = {
    r"(19|20)\d{6}": ["%Y%m%d"],
    r"\d{4}(19|20)\d\d": ["%m%d%Y", "%d%m%Y"],
    r"(19|20)\d{10}": ["%Y%m%d%H%M"],
    r"(19|20)\d{12}": ["%Y%m%d%H%M%S"],
    r"(19|20)\d{6}t\d{6}": ["%Y%m%dT%H%M%S"],
    r"(19|20)\d{6}t\d{6}(z|[+-]\d{4})": ["%Y%m%dT%H%M%S%z"],
}
_DAY_IN_DIGITS = r"\d+[/-]\d+|(\d+[./年月년월-] ?){2}\d+[.日일]?"
_DATE_NAME = r"(?<!candi)(?<!to.)date|datum|fecha|timestamp|(^|[\W_])(dt|dob|as.?of|cutoff|at)$|^day$"
_TIME_NAME = r"date|time|(^|[\W_])(day|dt|month|period|on)($|[\W_])"  # these may also name measurements
_SERIAL_DAYS = (29_221, 58_440)  # 1980 to 2059
_CELLS_FOR_SHAPES = 20


@dataclass(frozen=True)
class Times:
    """How a column writes its times. `rival` is a format that fits as well, and gives other dates."""

    format: str
    arrow: pa.DataType
    rival: str | None = None

    def parse(self, texts: pa.Array) -> pa.Array:
        """Null for a text that does not fit: another day format, or a zone where the column has none."""
        if self.format == ISO:
            with suppress(pa.ArrowInvalid):
                return texts.cast(self.arrow)
        if self.format == SERIAL:
            seconds = (_serial_days(texts) * 86_400).round().astype("m8[s]")
            return pa.array(np.datetime64("1899-12-30") + seconds, from_pandas=True).cast(self.arrow)
        times, zones, has_clock = _clock_times(texts, self.format)
        if not getattr(self.arrow, "tz", None):
            fits = to_numpy(pc.equal(zones, ""))
            fits &= ~has_clock | (times == times.astype("M8[D]")) | pa.types.is_timestamp(self.arrow)
            return pa.array(times, mask=~fits | np.isnat(times)).cast(self.arrow)
        instants = np.full_like(times, np.datetime64("NaT"))
        for name in pc.unique(zones).to_pylist():
            if zone := _zone(name):
                clocks = pd.DatetimeIndex(times[own := to_numpy(pc.equal(zones, name))])
                # The hour that occurs twice when summer time ends is taken as the first.
                zoned = clocks.tz_localize(zone, np.ones(len(clocks), bool), "shift_forward")
                instants[own] = zoned.tz_convert(None)
        return pa.array(instants, mask=np.isnat(instants)).cast(self.arrow)


TIME_OF_DAY = Times("", pa.timestamp("us"))  # all on one day


def names_dates(name: str) -> bool:
    return bool(re.search(_DATE_NAME, name, re.IGNORECASE))


def may_name_dates(name: str) -> bool:
    return names_dates(name) or bool(re.search(_TIME_NAME, name, re.IGNORECASE))


def serial_times(texts: pa.Array) -> Times | None:
    """If all the texts are numbers that a spreadsheet would show as dates of our era."""
    days = _serial_days(texts)
    if not len(days) or not ((_SERIAL_DAYS[0] <= days) & (days <= _SERIAL_DAYS[1])).all():
        return None
    return Times(SERIAL, pa.timestamp("us") if (days % 1).any() else pa.date32())


def _serial_days(texts: pa.Array) -> np.ndarray:
    numbers = pc.if_else(pc.match_substring_regex(texts, r"^\d{1,7}([.,]\d+)?$"), texts, None)
    return to_numpy(pc.replace_substring(numbers, ",", ".").cast(pa.float64()))


def are_clocks(texts: pa.Array) -> bool:
    """Whether the texts are times of day, and nothing else."""
    return bool(pc.all(pc.match_substring_regex(texts, f"^{_CLOCK}$")).as_py())


def days_of(texts: pa.Array) -> pa.Array:
    """The texts without their times of day."""
    return pc.replace_substring_regex(texts, _CLOCK, "")


def find_times(texts: pa.Array, given: str | None, named_as_date: bool) -> Times | None:
    """The format that most of the texts have; None unless half of them are dates.

    The `given` format is tried first, and settles the order of day and month in other formats too.
    """
    counted = pc.value_counts(days_of(texts))
    counts = dict(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True))
    some = sorted(counts, key=counts.__getitem__, reverse=True)[:_CELLS_FOR_SHAPES]
    stated = [given, re.sub(r"[ T,:]*%[HI].*", "", given)] if given else []
    formats = [*stated, *(format for day in some for format in _formats_for(day, named_as_date))]
    formats = [format for format in dict.fromkeys(formats) if any(_day(day, format) for day in some)]
    fitting = {format: sum(n for day, n in counts.items() if _day(day, format)) for format in formats}
    if not formats or 2 * sum(n for day, n in counts.items() if any(_day(day, one) for one in formats)) < len(
        texts
    ):
        return None
    allowed = [format for format in formats if {_order(format), _order(given or "")} != {"dm", "md"}]
    most = max(map(fitting.__getitem__, allowed), default=0)
    best, *rivals = [format for format in allowed if fitting[format] == most] or stated[-1:]
    # Most dates with a year of two digits can be read backwards too, which scatters them over many years.
    rivals = [one for one in rivals if one[:2] != "%y" or _span(counts, one) < _span(counts, best)]
    _, zones, has_clock = _clock_times(texts, best)
    named = Counter(filter(None, zones.to_pylist()))
    if 2 * named.total() >= len(texts):
        usual = _zone(named.most_common(1)[0][0])
        arrow = pa.timestamp("us", str(usual or "UTC").removeprefix("UTC") or "UTC")
    else:
        arrow = pa.timestamp("us") if has_clock.any() else pa.date32()
    return Times(best, arrow, rivals[0] if rivals and best not in stated else None)


def _order(format: str) -> str:
    """A format's first two codes, which are dm or md where the two could be confused."""
    return "".join(re.findall("%([a-zA-Z])", format)[:2])


def _span(days: Iterable[str], format: str) -> timedelta:
    dates = [date for day in days if (date := _day(day, format))]
    return max(dates) - min(dates)


def _plain(day: str) -> str:
    """In lower case, with a month's name in three letters, and without the weekday or the th of 30th."""
    day = re.sub(rf"{_WEEKDAY}|(?<=\d)(st|nd|rd|th)\b|(?<=\d{{8}})\.0$", "", day.lower())
    return " ".join(re.sub(_MONTH, r"\1", day).split())


def _formats_for(day: str, named_as_date: bool) -> Collection[str]:
    """The formats that a day of this shape may have."""
    day = _plain(day)
    parts = re.findall(r"\d+|[a-z]+", day)
    if named_as_date and (found := [own for shape, own in _UNSEPARATED.items() if re.fullmatch(shape, day)]):
        return [format for own in found for format in own]
    shape = "".join("b" if part.isalpha() else {1: "n", 2: "n", 4: "Y"}.get(len(part), "?") for part in parts)
    if not re.fullmatch(r"[a-z\d ,./-]+" if "b" in shape else _DAY_IN_DIGITS, day):
        return []
    readings = (_READINGS | _MONTH_READINGS if named_as_date else _READINGS).get(shape, [])
    return [re.sub(r"\d+|[a-z]+", "%{}", day).format(*codes) for codes in readings]


@lru_cache(maxsize=100_000)
def _day(text: str, format: str) -> datetime | None:
    """Python parses the few distinct days: Arrow takes 30 February for 2 March, and pandas 2 ends in 2262."""
    for spelling in (text, _plain(text)):
        with suppress(ValueError, re.error):
            return datetime.strptime(spelling, format)
    return None


def _clock_times(texts: pa.Array, format: str) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """For each text: the time on its own clock or NaT, its zone or "", and whether it has a time of day."""
    days = pc.dictionary_encode(days_of(texts.fill_null("")))
    parsed = [_day(day, format) for day in days.dictionary.to_pylist()]
    codes = to_numpy(days.indices)
    times = np.array([day and day.replace(tzinfo=None) for day in parsed], "M8[us]")[codes]
    if re.search("%[HI]", format):  # the format takes the whole text
        zones = pa.array([day.strftime("%z") if day else "" for day in parsed], pa.string())
        return times, zones.take(codes), ~np.isnat(times)
    clocks = pc.extract_regex(texts, _CLOCK)
    parts = {
        field.name: part.fill_null("") for field, part in zip(clocks.type, clocks.flatten(), strict=True)
    }
    parts["fraction"] = pc.utf8_slice_codeunits(pc.ascii_rpad(parts["fraction"], 6, "0"), 0, 6)
    hour, minute, second, fraction = (
        to_numpy(pc.ascii_lpad(parts[name], 1, "0").cast(pa.int64()))
        for name in ("hour", "minute", "second", "fraction")
    )
    is_am, is_pm = (to_numpy(pc.equal(pc.ascii_lower(parts["half"]), half)) for half in "ap")
    hour = hour + 12 * (is_pm & (hour < 12)) - 12 * (is_am & (hour == 12))
    times += (((hour * 60 + minute) * 60 + second) * 10**6 + fraction).astype("m8[us]")
    return times, parts["zone"], to_numpy(clocks.is_valid())


def _zone(name: str) -> tzinfo | None:
    if name in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[name]))
    offset = re.search(r"[+-][\d:]+", name.partition("/")[0])  # it counts more than a name beside it
    return zone_named(offset[0] if offset else name) if offset or "/" in name else None
