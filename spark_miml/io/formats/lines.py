"""Text files as a frame with the PLACE columns and `data`, which is one or more whole lines.

A part is a run of lines that one task reads. Where Spark splits the files, `data` is bytes and a part is
named by its first byte. Where they were loaded whole, it is text, and a part is named by the number of
lines before it.
"""

from collections.abc import Callable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from spark_miml.io.formats.detection import InputFiles, check_values, load
from spark_miml.io.formats.text import decode, decode_as, encoding_of
from spark_miml.io.frame import FILE, PART, PLACE_FIELDS, Frame, LineError, Locate, Place, Tables

T = TypeVar("T")
FilePart = tuple[str, int]

DATA = "data"
CHUNK_CHARS = 2 << 20
_LINES_DECODED_AT_ONCE = 1000


def load_lines(inputs: InputFiles, encoding: str | None, in_parts: bool) -> pa.Table:
    """Whole files, read on this machine. Unless `in_parts`, each is one part."""
    rows: list[tuple[str, int, int, str]] = []
    values = 0
    for file in inputs.files:
        text, before = decode(load(inputs.fs, file), inputs.name_of(file), encoding), 0
        values += text.count("\n")
        check_values(values, inputs.path)
        for chunk in _chunks(text):
            rows.append((file, before if in_parts else 0, len(rows), chunk.removesuffix("\n")))
            before += chunk.count("\n")
    schema = pa.schema([*PLACE_FIELDS, (DATA, pa.string())])
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def _chunks(text: str) -> Iterator[str]:
    """Pieces that end at a line end outside quotes."""
    start = end = quotes = 0
    while end < len(text):
        cut = text.find("\n", end + CHUNK_CHARS) + 1 or len(text)
        quotes, end = quotes + text.count('"', end, cut), cut
        if quotes % 2 == 0 or end == len(text):
            yield text[start:end]
            start = end


def parse_parts(
    tables: Tables, encoding: str | None, parse: Callable[[FilePart, Iterator[str]], Iterator[T]]
) -> Iterator[T]:
    """Run `parse` on the lines of each part, and add the part to its LineError."""
    rows = (
        row
        for table in tables
        for batch in table.select([FILE, PART, DATA]).to_batches()
        for row in zip(*batch.to_pydict().values(), strict=True)
    )
    for part, own in groupby(rows, itemgetter(0, 1)):
        try:
            yield from parse(part, chain.from_iterable(_lines((row[2] for row in own), encoding)))
        except LineError as error:
            error.part = part
            raise


def _lines(pieces: Iterator[Any], encoding: str | None) -> Iterator[list[str]]:
    before = 0
    while batch := list(islice(pieces, _LINES_DECODED_AT_ONCE)):
        if isinstance(batch[0], bytes):
            data = b"\n".join(batch)
            try:
                batch = [decode_as(data, encoding_of(data, encoding))]
            except LineError as error:
                raise LineError(before + error.line, error.cause) from None
        before += _LINES_DECODED_AT_ONCE
        yield from (text.split("\n") for text in batch)


def is_split_by_spark(lines: Frame) -> bool:
    return bool(pa.types.is_binary(lines.schema.field(DATA).type))


def line_locator(lines: Frame, inputs: InputFiles) -> Locate:
    """Finds a line's number in its file, which may cost a pass over the lines."""

    def locate(place: Place) -> tuple[str, str]:
        file, before, line = place

        def count_earlier(tables: Tables) -> int:
            parts = (zip(table[FILE].to_pylist(), table[PART].to_pylist(), strict=True) for table in tables)
            return sum(name == file and start < place[1] for own in parts for name, start in own)

        if is_split_by_spark(lines):
            before = before and sum(lines.collect(count_earlier))
            return inputs.name_of(unquote(file)), f"line {before + line}"
        return inputs.name_of(file), f"line {before + line}"

    return locate
