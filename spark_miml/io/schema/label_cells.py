"""What one label cell means, in any format: yes, no, unknown, or the labels that it lists."""

import ast
import csv
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any

from spark_miml.io.schema.cells import Numbers, clean, is_missing, read_text, split_list
from spark_miml.io.schema.options import short_repr


class Meaning(IntEnum):
    """What a cell says of one label."""

    BLANK = 0
    UNKNOWN = 1
    YES = 2
    NO = 3
    MINUS_ONE = 4
    POSITIVE = 5  # this and NEGATIVE may also be the names of two classes
    NEGATIVE = 6
    TICK = 7
    OTHER = 8


GAPS = (Meaning.BLANK, Meaning.UNKNOWN)
FLAGS = (Meaning.YES, Meaning.NO, Meaning.MINUS_ONE)
ANSWERS = (*FLAGS, Meaning.POSITIVE, Meaning.NEGATIVE)
APPLIES = (Meaning.YES, Meaning.POSITIVE, Meaning.TICK)
ZEROS = (Meaning.NO, Meaning.NEGATIVE)

_NO_DECIMALS = r"([.,]0*)?(e\+?0+)?"
_SPELLINGS = {
    Meaning.YES: rf"\+?1{_NO_DECIMALS}|true|yes",
    Meaning.NO: rf"0{_NO_DECIMALS}|false|no",
    Meaning.MINUS_ONE: rf"-1{_NO_DECIMALS}",
    Meaning.POSITIVE: r"y|positive|pos|present|\+",
    Meaning.NEGATIVE: r"n|negative|neg|absent|-",
    Meaning.TICK: r"x|✓|✔",
    # As clinical tables, statistics programs and spreadsheets say that there is no value.
    Meaning.UNKNOWN: (
        r"[\[(<]?(not[ _](available|applicable|evaluated|reported|assessed|known|done|tested|performed"
        r"|specified|recorded|determined|stated|provided|collected)|no[ _]data|unknown|unk|unavailable"
        r"|missing|discrepancy|pending|tbd|n\.a|n\.d|na|n/a)\.?[\])>]?|-{2,3}|\?+|[–—]?|#[a-z/0]+[!?]|\\n"
    ),
}
_MATCHER = re.compile("|".join(f"(?P<{said.name}>{spellings})" for said, spellings in _SPELLINGS.items()))


def meaning(cell: Any, unknown: Collection[str] = ()) -> Meaning:
    """`unknown` are the user's own marks for an unknown label, in lower case."""
    if isinstance(cell, list):
        return Meaning.OTHER
    if cell is None or not str(cell).strip():
        return Meaning.BLANK
    if is_missing(cell) or class_name(cell).lower() in unknown:
        return Meaning.UNKNOWN
    found = _MATCHER.fullmatch(spelling_key(read_text(str(cell))))
    return Meaning[str(found.lastgroup)] if found else Meaning.OTHER


def is_unknown(cell: Any, unknown: Collection[str] = ()) -> bool:
    return meaning(cell, unknown) in GAPS


def class_name(cell: Any) -> str:
    """A cell's text. pandas writes the class 2 as 2.0 if its column has a gap, and numpy as 2.0e+00."""
    text = clean(str(cell))
    value = Numbers().parse(text) if re.fullmatch(r"-?\d+\.(0+|\d+e\+\d\d)", text) else None
    return str(int(value)) if value is not None and value.is_integer() else text


def spelling_key(name: str) -> str:
    """What the ways to type one label share: letter case, letter width and a final full stop aside."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def label_set(items: Iterable[Any]) -> list[str]:
    """Labels as clean, distinct, sorted text."""
    texts = (
        class_name(item) if isinstance(item, float) else clean(str(item))
        for item in items
        if item is not None
    )
    return sorted(set(texts) - {""})


def unquoted(text: str) -> str:
    return re.sub(r'"[^"]*"', "", text)


def listed_items(cell: Any, seps: str) -> list[Any]:
    """What a cell lists, in its order and with any repeats. Without `seps` it is one item."""
    if isinstance(cell, list):
        return cell
    text = read_text(cell) if isinstance(cell, str) else str(cell)
    if not seps or (class_name(text).lstrip("-").isalnum() and not seps.isalnum()):
        return [class_name(text)]
    try:
        return _split(text, seps) if (items := printed_items(text)) is None else items
    except (csv.Error, ValueError):
        raise ValueError(
            f"the labels {short_repr(text)} cannot be split; write them as a; b, or in double quotes"
        ) from None


def _split(text: str, seps: str) -> list[str]:
    """At the first of `seps` that occurs. A cut between brackets would leave scraps, and is refused."""
    plain = unquoted(text)
    sep = next((sep for sep in seps if sep in plain), seps[0])
    if any(sep in inside for inside in re.findall(r"[(\[]([^()\[\]]*+)[)\]]", plain)):
        raise ValueError
    return split_list(text, sep)


def printed_items(text: str) -> list[Any] | None:
    """The items of a list, tuple, set or array as Python, numpy, R or SQL prints it; None for other text."""
    text = re.sub(r"\bnp\.\w+\(([^()]*)\)", r"\1", text)
    if vector := re.fullmatch(r"""c\(([-"'\d].*)\)|\[\[([^\[\]]*)\]\]""", text, re.DOTALL):
        text = f"[{vector[1] or vector[2] or ''}]"
    if call := re.fullmatch(
        r"(?:array|tensor|set|frozenset)\(([\[{].*[\]}])?(,\s+dtype=.*)?\)", text, re.DOTALL
    ):
        text = call[1] or "[]"
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return None
    inner = text[1:-1]
    if (
        re.fullmatch(r"""\s*+(('[^']*+'|"[^"]*+"|[-+.\de]++|True|False|nan)\s*+)++""", inner)
        and text[0] == "["
    ):
        return shlex.split(inner)  # numpy prints no commas
    value = None
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        value = ast.literal_eval(text)
    if isinstance(value, dict) and value:
        raise ValueError
    if isinstance(value, list | tuple | set):
        return list(value)
    if text[0] == "(":
        return None
    if re.search(r"(^|,)\s*'", inner):  # Python's quotes, in a list that Python cannot read
        raise ValueError
    return _split(inner, ",;")
