"""Labels in a table: a yes/no column for each, or one column of classes, of lists or of 0/1 vectors."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.frame import LineError
from spark_miml.io.schema.cells import clean, is_list, is_missing, is_number, read_text
from spark_miml.io.schema.columns import LABEL_NAMES, LABEL_PREFIX, LIST_NAMES, Header, bare, items_of
from spark_miml.io.schema.label_cells import (
    ANSWERS,
    APPLIES,
    FLAGS,
    GAPS,
    ZEROS,
    Meaning,
    class_name,
    is_unknown,
    label_set,
    listed_items,
    meaning,
    spelling_key,
    unquoted,
)
from spark_miml.io.schema.options import ReadOptions, listed, option_name, short_repr
from spark_miml.io.schema.targets import TargetColumns, target_columns

log = logging.getLogger("spark_miml")

LABELS = pa.list_(pa.string())
MOST_LABELS = 50_000
_SEPARATORS = ";|,"
_SHORTEST_WORD = 3  # shorter classes, such as a and A, may differ by their case alone
_MOST_NUMBERED_CLASSES = 20  # more whole numbers, with most bags having their own, are a measurement

_ONE_CLASS = f"If each cell is one class, set {option_name('label_sep')} to ''"
_AT_COMMA = f"may be one class or a list. {_ONE_CLASS}; to split at commas and line breaks, set it to ','"
# What stands round a measured number: a currency or a bound before it, and a short unit after it.
_ROUND_NUMBER = re.compile(r"^[$€£¥<>≤≥~]\s?|(?<=\d)\s?(%|[$€£¥]|°?[^\W\d_]{1,3}[²³]?(/[^\W\d_]{1,3})?)$")


@dataclass(frozen=True)
class LabelColumns:
    positions: Sequence[int]
    names: Sequence[str] | None = None  # of the 0/1 values; None for one column of classes or of lists
    seps: str = ""
    blank_is_no: bool = False  # otherwise a blank is unknown
    unknown: Collection[str] = ()  # the user's marks for an unknown label
    seen: Collection[Meaning] = ()  # in the first rows
    spellings: Mapping[str, str] = field(default_factory=dict)  # each class's name, by its `spelling_key`

    def parse(self, table: pa.Table, lines: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """Each row's labels and unknown labels, sorted. Null labels: nothing is known."""
        columns = [table.column(at).combine_chunks() for at in self.positions]
        if self.names is None:
            lists, codes = _by_value(columns[0], self._listed, lines)
            return pa.array(lists, LABELS).take(codes), label_lists(np.zeros((len(table), 0), bool), [])
        if len(columns) < len(self.names):
            parsed = [_by_value(columns[0], self._indicators, lines)]
        else:
            pairs = zip(columns, self.names, strict=True)
            parsed = [_by_value(column, partial(self._state, name), lines) for column, name in pairs]
        states = np.column_stack([np.array(distinct, np.int8)[codes] for distinct, codes in parsed])
        negatives = [(np.isin(states, own).any(axis=1), set(own)) for own in (ZEROS, [Meaning.MINUS_ONE])]
        if all(rows.any() or own.intersection(self.seen) for rows, own in negatives):
            raise LineError(
                int(lines[max(rows.argmax() for rows, _ in negatives)]),
                f"the labels hold both 0 and -1; say which means unknown with {option_name('unknown_label')}",
            )
        blank = (states == Meaning.BLANK) & (not self.blank_is_no)
        unlabelled = blank.all(axis=1)
        unknown = (blank | (states == Meaning.UNKNOWN)) & ~unlabelled[:, None]
        return label_lists(np.isin(states, APPLIES), self.names, unlabelled), label_lists(unknown, self.names)

    def _state(self, name: str, cell: Any) -> Meaning:
        if (said := meaning(cell, self.unknown)) == Meaning.OTHER:
            raise ValueError(
                f"the label column {name!r} holds {short_repr(cell)}, not yes, no or ? (unknown); if that"
                f" means unknown, give it as {option_name('unknown_label')}; counts and amounts go in"
                f" {option_name('target_cols')}"
            )
        return said

    def _indicators(self, cell: Any) -> list[Meaning]:
        names, items = self.names or [], [] if is_unknown(cell) else listed_items(cell, self.seps)
        if items and len(items) != len(names):
            raise ValueError(
                f"the labels are vectors of {len(names)} 0/1 values, but {short_repr(cell)} is not"
            )
        return list(map(self._state, names, items)) if items else [Meaning.BLANK] * len(names)

    def _listed(self, cell: Any) -> list[str] | None:
        if (said := meaning(cell, self.unknown)) in GAPS:
            return [] if self.blank_is_no and cell is not None and said == Meaning.BLANK else None
        items = listed_items(cell, self.seps)
        if self.seps == _SEPARATORS and not self.blank_is_no and len(items) > 1 and _has_only_commas(cell):
            raise ValueError(f"{short_repr(cell)} {_AT_COMMA}")  # the first rows had no comma to judge by
        return label_set(self.spellings.get(spelling_key(str(item)), item) for item in items)


def label_columns(
    header: Header,
    sample: pa.Table,
    chosen: Mapping[int, str],
    options: ReadOptions,
    bags: int | None = None,
    declared: Sequence[str] = (),
    row_a_label: bool = False,
    sep: str | None = None,
) -> LabelColumns | TargetColumns:
    """How to read the `chosen` columns, judged by the first rows, which are of so many `bags`.

    `declared` are the label names that the file gives, if any. With `row_a_label`, a bag may have a row for
    each of its labels, and a comma is part of a label's name.
    """
    marks = {class_name(mark).lower() for mark in items_of(options.unknown_label)}
    if options.has_targets:
        own = _names_within(sample, chosen, declared)
        return target_columns(header.path, sample, chosen, options, marks, own, sep)
    cells = [cell for at in chosen for cell in distinct(sample, at)]
    known = [cell for cell in cells if not is_unknown(cell, marks)]
    if gaps := [
        cell for cell in cells if isinstance(cell, str) and cell.strip(" ?") and is_unknown(cell, marks)
    ]:
        log.info(f"{header.path}: {listed(dict.fromkeys(gaps))} among the labels is taken to mean unknown.")
    prefixed = len(header.prefixed(chosen)) == len(chosen)
    if len(chosen) > 1 and options.label_sep is not None:
        raise InputError(f"{option_name('label_sep')} is for one column, not {listed(chosen.values())}.")
    if len(chosen) == 1 and not prefixed:
        [(at, name)] = chosen.items()
        # Under a name such as `class`, Positive and Negative are two classes; under `ER`, whether ER applies.
        as_flags = holds_flags(known) or (
            bare(name) not in LABEL_NAMES and header.named and holds_answers(known)
        )
        if options.label_sep is not None or not as_flags:
            if options.label_sep is None and not any("+" in str(cell) for cell in known):
                marks |= {"-"}  # a dash is a class only on a scale such as -, +, ++
            seps, lists = _separators(
                known, name, header, options.label_sep, row_a_label, bags or len(sample)
            )
            if count := _indicator_count(known, seps, header.path, marks):
                names = list(declared) if len(declared) == count else numbered(count)
                return LabelColumns([at], names, seps, unknown=marks)
            as_typed = lists or options.label_sep is not None
            spellings = (
                {} if as_typed else _usual_spellings(sample.column(at), options.model_labels, header.path)
            )
            return LabelColumns([at], None, seps, lists, marks, spellings=spellings)
    names = [
        clean(header.names[at][len(LABEL_PREFIX) :]) if prefixed else name for at, name in chosen.items()
    ]
    models = {name.casefold(): name for name in options.model_labels}
    names = [name if name in options.model_labels else models.get(name.casefold(), name) for name in names]
    if not header.named:
        names = ["class"] if len(names) == 1 else numbered(len(names))
    if len(set(names)) < len(names) or "" in names:
        raise InputError(
            f"{header.path}: each label column needs a name of its own; they are {listed(names)}."
        )
    seen = {meaning(cell, marks) for cell in cells}
    ticks_only = not prefixed and not marks and Meaning.BLANK in seen and _only(seen - {*GAPS}, APPLIES)
    if ticks_only:
        log.warning(f"{header.path}: the label columns hold no 0, so a blank cell is taken as 0.")
    return LabelColumns(list(chosen), names, "", ticks_only, marks, seen)


def _names_within(sample: pa.Table, chosen: Mapping[int, str], declared: Sequence[str]) -> list[str] | None:
    """The numeric targets of a column that lists them, or that `read_bags` made of one."""
    (at, name), *others = chosen.items()
    if others or not is_list(sample.column(at).type):
        return list(declared) if not others and len(declared) == 1 and bare(name) in LABEL_NAMES else None
    count = pc.max(pc.list_value_length(sample.column(at))).as_py() or len(declared) or 1
    return list(declared) if len(declared) == count else numbered(count)


def _usual_spellings(cells: pa.ChunkedArray, preferred: Sequence[str], path: str) -> dict[str, str]:
    """For each class, its `preferred` spelling or else its commonest, unless two spellings are preferred."""
    counts = Counter(read_text(cell) for cell in cells.to_pylist() if isinstance(cell, str))
    times_preferred = Counter(map(spelling_key, preferred))
    usual: dict[str, str] = {}
    for name in (*preferred, *(name for name, _ in counts.most_common())):
        if len(key := spelling_key(name)) >= _SHORTEST_WORD and times_preferred[key] < 2:
            usual.setdefault(key, name)
    if odd := [
        name for name in counts if usual.get(spelling_key(name), name) != name and not is_unknown(name)
    ]:
        log.warning(
            f"{path}: {listed(odd)} is read as {listed(usual[spelling_key(name)] for name in odd)}. To keep"
            f" them apart, set {option_name('label_sep')} to ''."
        )
    return usual


def _only(seen: set[Meaning], allowed: Collection[Meaning]) -> bool:
    return bool(seen) and seen.issubset(allowed)


def holds_answers(cells: Sequence[Any]) -> bool:
    """Whether the cells say yes or no in any way, gaps aside."""
    return _only(set(map(meaning, cells)) - {*GAPS}, ANSWERS)


def distinct(sample: pa.Table, position: int) -> list[Any]:
    column = sample.column(position)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return list(column.slice(0, 500).to_pylist())
    return list(pc.unique(column).to_pylist())


def holds_flags(cells: Sequence[Any]) -> bool:
    """Whether the cells are 0/1 (or -1/1, true/false, yes/no), gaps aside."""
    present = [cell for cell in cells if not is_missing(cell)]
    if not present or any(meaning(cell) not in FLAGS for cell in present):
        return False
    return not {Meaning.NO, Meaning.MINUS_ONE} <= set(map(meaning, present))


def label_lists(mask: np.ndarray, names: Sequence[str], null: np.ndarray | None = None) -> pa.Array:
    """For each row of an n×l mask, the sorted names of its true columns."""
    order = sorted(range(len(names)), key=names.__getitem__)
    offsets = np.concatenate([[0], np.cumsum(mask.sum(axis=1))]).astype(np.int32)
    values = pa.array(sorted(names), pa.string()).take(np.nonzero(mask[:, order])[1])
    return pa.ListArray.from_arrays(offsets, values, mask=None if null is None else pa.array(null))


def check_labels(names: Collection[str], path: str) -> None:
    """Refuse too many labels, and warn of those that may be one label typed in two ways."""
    check_label_count(len(names), path)
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(spelling_key(name), []).append(name)
    if alike := [own for own in spellings.values() if len(own) > 1]:
        log.warning(f"{path}: these look alike, but are taken as different labels: {listed(alike)}.")


def check_label_count(count: int, path: str) -> None:
    if count > MOST_LABELS:
        raise InputError(
            f"{path} is past the limit of {MOST_LABELS:,} different labels. If the wrong column was taken"
            f" for the labels, name the right one with {option_name('label_cols')}; counts and amounts go in"
            f" {option_name('target_cols')}."
        )


def numbered(count: int) -> list[str]:
    """Names for labels that have none, which sort in file order."""
    return [f"label{number:0{len(str(count))}d}" for number in range(1, count + 1)]


def _indicator_count(cells: Sequence[Any], seps: str, path: str, marks: Collection[str]) -> int:
    """The usual length of cells such as [1, 0, 0], which say yes or no to each label; 0 for other cells."""
    try:
        rows = [row for cell in cells if (row := listed_items(cell, seps))]
    except ValueError:
        return 0
    rows = [["?" if class_name(item).lower() in marks else item for item in row] for row in rows]
    items, lengths = [item for row in rows for item in row], Counter(map(len, rows))
    if not holds_flags(items):
        repeating = sum(len(set(map(str, row))) < len(row) for row in rows)
        flags = sum(meaning(item) in FLAGS for item in items)
        if len(lengths) == 1 and 2 * repeating > len(rows) and 3 * flags >= 2 * len(items):
            raise InputError(
                f"{path}: the labels look like indicator vectors, but hold"
                f" {listed(sorted(set(map(str, items))))}. Write only 0, 1 and ? (unknown), and in full."
            )
        return 0
    # Sets of the labels 0 and 1 look alike, but repeat no value, and do not all hold both.
    repeats = any(len(set(map(meaning, row))) < len(row) for row in rows)
    pairs = set(lengths) == {2} and any(meaning(row[0]) == Meaning.YES for row in rows)
    return max(2, lengths.most_common(1)[0][0]) if repeats or pairs or max(lengths) > 2 else 0


def _separators(
    cells: Sequence[Any], name: str, header: Header, given: str | None, row_a_label: bool, bags: int
) -> tuple[str, bool]:
    """For the known cells of one column: where they may be split, and whether they are lists or classes."""
    if given is not None:
        return given, bool(given)
    named_as_list = bare(name) in LIST_NAMES
    _refuse_measurements(cells, name, header.path, bags, named_as_list)
    texts = [unquoted(cell).strip() for cell in cells if isinstance(cell, str)]
    if texts and all(re.fullmatch("-?[01]( +-?[01])+", text) for text in texts):
        return " ", True
    seps = _SEPARATORS.replace(",", "") if row_a_label else _SEPARATORS
    seen = [sep for sep in seps if any(sep in text for text in texts)]
    if ";" in seen and "|" in seen:
        raise InputError(
            f"{header.path} has both ';' and '|' among its labels. Give {option_name('label_sep')}."
        )
    printed = len(texts) < len(cells) and any(isinstance(cell, list) for cell in cells)
    printed = printed or any(re.match(r"[\[{]|(c|set|array|tensor|frozenset)?\(", text) for text in texts)
    if not seen:
        _warn_of_lists(cells, header)
    if not seen or named_as_list or printed:
        return seen[0] if seen else seps, named_as_list or printed
    # The items of lists also occur first or alone. The second half of "Carcinoma, ductal" never does.
    firsts = {text.partition(seen[0])[0].strip() for text in texts}
    later = [(text, part) for text in texts for part in text.split(seen[0])[1:]]
    for text, part in later if seen == [","] else ():
        if part[:1] == " " and part.strip() not in firsts:
            raise InputError(f"{header.path}: {short_repr(text)}, in column {name!r}, {_AT_COMMA}.")
    return seen[0], any(part.strip() in firsts for _, part in later)


def _refuse_measurements(cells: Sequence[Any], name: str, path: str, bags: int, named_as_list: bool) -> None:
    texts = [_ROUND_NUMBER.sub("", class_name(cell)) for cell in cells]
    numbers = [text for text in texts if is_number(text) and " " not in text]
    if 2 * len(numbers) <= len(texts):  # a few words, such as "too high", do not make classes of the rest
        return
    # 3,7 may list two labels, and does so beside 1,3,7 or under a name such as `labels`.
    lists = named_as_list or any(text.count(",") > 1 for text in texts)
    fractions = [text for text in numbers if re.search(r"\.|[eE]-", text) or ("," in text and not lists)]
    whole = sum(text.lstrip("-").isdecimal() for text in numbers)
    if fractions or whole > max(_MOST_NUMBERED_CLASSES, bags / 2):
        raise InputError(
            f"{path}: the column {name!r} holds numbers such as {listed((fractions or numbers)[:2])}, a"
            f" continuous target. To predict such numbers, name it with {option_name('target_cols')}."
            f" {_ONE_CLASS}; if it lists labels, to what separates them."
        )


def _has_only_commas(cell: Any) -> bool:
    return isinstance(cell, str) and not re.search(r"[;|]|^\s*[\[({]", unquoted(cell))


def _warn_of_lists(cells: Sequence[Any], header: Header) -> None:
    """Names that have spaces bring new words with them; lists combine the same few words, or numbers."""
    texts = {clean(cell) for cell in cells if isinstance(cell, str) and cell.strip()[:1] not in '[({"'}
    for mark in "#/+&: \t":
        joined = sorted(text for text in texts if mark in text)
        words = {word.strip() for text in joined for word in text.split(mark)}
        if joined and (len(words | texts - set(joined)) <= len(texts) or all(map(is_number, words))):
            log.warning(
                f"{header.path}: labels such as {short_repr(joined[0])} look like lists, but each is taken as"
                f" one label. To split them, set {option_name('label_sep')} to {mark!r}."
            )
            return


def _by_value(
    column: pa.Array, parse: Callable[[Any], Any], lines: np.ndarray
) -> tuple[list[Any], np.ndarray]:
    """Parse each distinct cell once. Returns the results, and for each row the index of its result."""
    if pa.types.is_null(column.type) or pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    if is_list(column.type):
        cells, codes = column.to_pylist(), np.arange(len(column))
    elif pa.types.is_nested(column.type):
        raise LineError(int(lines[0]), f"a label column holds values of type {column.type}")
    else:
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        cells, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    results = []
    for code, cell in enumerate(cells):
        try:
            results.append(parse(cell))
        except ValueError as error:
            raise LineError(int(lines[np.argmax(codes == code)]), str(error)) from None
    return results, codes
