"""Bags from a relational ARFF file, with Mulan's XML list of labels where there is one."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from defusedxml import DefusedXmlException, ElementTree

from spark_miml.core.data.bags import EMPTY, NULL, unusable
from spark_miml.errors import InputError
from spark_miml.io.formats.arff_syntax import Attribute, read_header, row_values, statements
from spark_miml.io.formats.detection import check_values
from spark_miml.io.formats.text import LineError, clean, encoding_of, split_lines
from spark_miml.io.schema.bag_table import BAG, ID, BagTable, Facts, bag_array, spare_name, with_labels
from spark_miml.io.schema.cells import Numbers, as_flag
from spark_miml.io.schema.columns import ID_NAMES, Header, folded
from spark_miml.io.schema.labels import LABELS, holds_flags, label_lists
from spark_miml.io.schema.options import ReadOptions, listed, shown, spelled

log = logging.getLogger("spark_miml")


def mulan_labels(data: bytes, path: str) -> list[str]:
    """The label names in Mulan's XML; none if this is some other XML."""
    try:
        root = ElementTree.fromstring(data.lstrip())
    except DefusedXmlException:
        raise InputError(
            f"{path} declares XML entities, which are not expanded. Write the names out."
        ) from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not well-formed XML: {error}.") from None
    labels = [node for node in root.iter() if node.tag.rpartition("}")[2] == "label"]
    return [node.get("name", "") for node in labels] if root.tag.rpartition("}")[2] == "labels" else []


def parse_arff(
    data: bytes, path: str, options: ReadOptions, mulan: tuple[str, Sequence[str]] | None, labelled: bool
) -> BagTable:
    """`mulan` is the XML file's path and names. `labelled` is False when a second file gives the labels."""
    try:
        text = "\n".join(split_lines(data, encoding_of(data[:100_000], options.encoding, path)))
        if not text.strip():
            raise InputError(f"{path} is empty.")
        return _parse(text, path, options, mulan, labelled)
    except LineError as error:
        raise error.within(path) from None


def _parse(
    text: str, path: str, options: ReadOptions, mulan: tuple[str, Sequence[str]] | None, labelled: bool
) -> BagTable:
    source = statements(text)
    attributes = read_header(source)
    header = Header([attribute.name for attribute in attributes], path)
    bag_at = _bag_attribute(header, attributes, options)
    inner = attributes[bag_at].inner
    features, ignored = _features(header, inner, options)
    id_at = _id_attribute(header, attributes, bag_at, options)
    parser = _BagParser(inner, list(features), options.strict)

    omitted = [attribute.omitted for attribute in attributes]
    ids: list[str | None] = []
    lines, rows, bags, count = [], [], [], 0
    for line, tokens in source:
        try:
            row = row_values(tokens, omitted)
        except ValueError as error:
            cut = "; the file may be cut short" if len(tokens) < len(omitted) else ""
            raise LineError(line, f"the row has {error}{cut}") from None
        name = str(len(ids) + 1) if id_at is None else row[id_at]
        ids.append(None if name is None else clean(name))
        instances = [instance for instance in (row[bag_at] or "").splitlines() if instance.strip()]
        count += len(instances) * len(inner) + len(row)
        check_values(count, path)
        try:
            if options.strict and not instances:
                raise ValueError(NULL if row[bag_at] is None else EMPTY)
            bags.append(parser.parse(instances))
        except ValueError as error:
            raise LineError(line, f"bag {shown(ids[-1])} {error}") from None
        row[bag_at] = None
        lines.append(line)
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no rows after @data.")

    columns = list(zip(*rows, strict=True))
    free = [
        at for at, one in enumerate(attributes) if at not in (id_at, *ignored) and one.kind != "relational"
    ]
    chosen = _label_attributes(header, attributes, columns, free, options, mulan) if labelled else {}
    carried = {
        spare_name(attribute.name): pa.array([cell and str(cell) for cell in columns[at]], pa.string())
        for at, attribute in enumerate(attributes)
        if at != id_at and at not in chosen and attribute.kind != "relational"
    }
    table = pa.table({ID: pa.array(ids, pa.string()), BAG: bag_array(bags)} | carried)
    names, labels, unknown = _labels(attributes, columns, chosen, lines, path)
    facts = Facts(
        list(features.values()), names, ID if id_at is None else header.names[id_at], labelled=bool(chosen)
    )
    return BagTable(with_labels(table, labels, unknown), facts)


def _bag_attribute(header: Header, attributes: Sequence[Attribute], options: ReadOptions) -> int:
    relational = [at for at, attribute in enumerate(attributes) if attribute.kind == "relational"]
    if not relational:
        raise InputError(
            f"{header.path} has no relational attribute, so it holds no bags. If each row is an instance,"
            " save it as CSV with a column that names the bag."
        )
    chosen = relational if options.bag_col is None else [header.one(options.bag_col, "bag_col")]
    if len(chosen) > 1 or chosen[0] not in relational:
        names = listed(header.names[at] for at in relational)
        raise InputError(
            f"{header.path}: {spelled('bag_col')} must pick a relational attribute from {names}."
        )
    return chosen[0]


def _id_attribute(
    header: Header, attributes: Sequence[Attribute], bag: int, options: ReadOptions
) -> int | None:
    """The attribute called id, or else the first one, which Weka puts before the bag."""
    if options.id_col is not None:
        return header.one(options.id_col, "id_col")
    named = header.usual(ID_NAMES, (at for at, one in enumerate(attributes) if one.kind != "relational"))
    first_is_id = (
        bag > 0 and attributes[0].kind != "relational" and (bag == 1 or not holds_flags(attributes[0].values))
    )
    return 0 if named is None and first_is_id else named


def _features(
    outer: Header, inner: Sequence[Attribute], options: ReadOptions
) -> tuple[dict[int, str], set[int]]:
    """The features among the inner attributes, and the outer attributes that are to be ignored."""
    header = Header([attribute.name for attribute in inner], outer.path)
    ignored = Header(header.names + outer.names, outer.path).many(options.ignore_cols, "ignore_cols")
    chosen = header.many(options.feature_cols, "feature_cols") or dict(enumerate(header.names))
    features = {at: name for at, name in chosen.items() if at not in ignored}
    if not features:
        raise InputError(f"{outer.path}: the relational attribute has no features.")
    for at in features:
        attribute = inner[at]
        if attribute.kind in ("string", "date") or None in map(Numbers().parse, attribute.values):
            cause = f"the feature {shown(attribute.name)} is not numeric"
            raise LineError(attribute.line, f"{cause}; leave it out with {spelled('ignore_cols')}")
    return features, {at - len(inner) for at in ignored}


class _BagParser:
    """Parses the instances inside one relational value. Raises ValueError with the cause."""

    def __init__(self, inner: Sequence[Attribute], features: list[int], strict: bool) -> None:
        self.inner, self.features, self.strict = inner, features, strict
        self.omitted = [attribute.omitted for attribute in inner]
        self.numbers = Numbers()

    def parse(self, instances: Sequence[str]) -> np.ndarray:
        width = len(self.inner)
        if all(instance.count(",") == width - 1 and "_" not in instance for instance in instances):
            with suppress(ValueError):
                values = np.array(",".join(instances).split(","), dtype=np.float64).reshape(-1, width)
                if not unusable(values).any():
                    return values[:, self.features]
        values = np.full((len(instances), len(self.features)), np.nan)
        for position, instance in enumerate(instances):
            try:
                values[position] = self._instance(instance, position + 1)
            except ValueError:
                if self.strict:
                    raise
        return values

    def _instance(self, instance: str, number: int) -> np.ndarray:
        try:
            cells = row_values(next(statements(instance), (0, ["?"]))[1], self.omitted)
        except LineError:
            raise ValueError(f"has an open quote or brace in instance {number}") from None
        except ValueError as error:
            raise ValueError(f"is ragged or lacks a value: instance {number} has {error}") from None
        chosen: list[Any] = [cells[at] for at in self.features]
        values = np.array(
            [0 if cell == "0" else self.numbers.parse(cell) for cell in chosen], dtype=np.float64
        )
        for at in np.flatnonzero(unusable(values))[:1]:
            name = self.inner[self.features[at]].name
            raise ValueError(f"{self.numbers.fault(chosen[at])} (instance {number}, feature {shown(name)})")
        return values


def _is_flag(attribute: Attribute) -> bool:
    """Whether the attribute is one label. A class is that only when its values are 0 and 1."""
    if folded(attribute.name) == "class" and not set(map(Numbers().parse, attribute.values)) <= {0, 1}:
        return False
    return attribute.kind != "nominal" or holds_flags(attribute.values)


def _label_attributes(
    header: Header,
    attributes: Sequence[Attribute],
    columns: Sequence[Sequence[str | None]],
    free: Sequence[int],
    options: ReadOptions,
    mulan: tuple[str, Sequence[str]] | None,
) -> dict[int, str]:
    if options.label_cols is not None:
        return header.many(options.label_cols, "label_cols")
    if mulan:
        found = {name: header.find(name) for name in mulan[1]}
        if absent := [name for name, at in found.items() if at is None]:
            raise InputError(f"{mulan[0]} lists labels that {header.path} lacks: {listed(absent)}.")
        chosen = [at for at in free if at in found.values()]
    else:
        nominal = [at for at in free if attributes[at].kind == "nominal"]
        chosen = [at for at in nominal if _is_flag(attributes[at]) or folded(header.names[at]) == "class"]
        chosen = chosen or [at for at in nominal if at == len(attributes) - 1]
        numeric = [
            at for at in free if attributes[at].kind == "numeric" and holds_flags(list(set(columns[at])))
        ]
        if unsure := [header.names[at] for at in numeric if folded(header.names[at]) != "class"]:
            raise InputError(
                f"{header.path}: the numeric attributes {listed(unsure)} hold 0 and 1, and may be labels."
                f" Name the labels with {spelled('label_cols')}, or these with {spelled('ignore_cols')}."
            )
        chosen += numeric
    if unused := [header.names[at] for at in free if at not in chosen]:
        log.warning(
            f"{header.path}: neither features nor labels, as they stand outside the bag: {listed(unused)}."
        )
    return {at: header.names[at] for at in chosen}


def _labels(
    attributes: Sequence[Attribute],
    columns: Sequence[Sequence[str | None]],
    chosen: Mapping[int, str],
    lines: Sequence[int],
    path: str,
) -> tuple[list[str] | None, pa.Array, pa.Array]:
    """The label names, each bag's labels, and each bag's unknown labels."""
    if not chosen:
        return None, pa.nulls(len(lines), LABELS), pa.nulls(len(lines), LABELS)
    names: list[str] = []
    applies, unknown = [], []
    for at, name in chosen.items():
        attribute, cells = attributes[at], columns[at]
        one_label = _is_flag(attribute)
        own = [name] if one_label else attribute.values
        check_values(len(lines) * (len(names) + len(own)), path)
        index = {value: position for position, value in enumerate(own)}
        codes = {}  # which of its labels a cell turns on; -1 for none
        for cell in dict.fromkeys(cell for cell in cells if cell is not None):
            code = {True: 0, False: -1, None: None}[as_flag(cell)] if one_label else index.get(clean(cell))
            if code is None:
                allowed = "0, 1 or ?" if one_label else f"one of {listed(own)}"
                cause = f"the label {shown(name)} is {shown(str(cell))}, not {allowed}"
                raise LineError(lines[cells.index(cell)], cause)
            codes[cell] = code
        applies.append(
            np.array([-1 if c is None else codes[c] for c in cells])[:, None] == np.arange(len(own))
        )
        unknown.append(np.array([cell is None for cell in cells])[:, None].repeat(len(own), axis=1))
        names += own
    if len(set(names)) < len(names):
        twice = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"{path} declares the labels {listed(twice)} more than once.")
    return sorted(names), label_lists(np.hstack(applies), names), label_lists(np.hstack(unknown), names)
