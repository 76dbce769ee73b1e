"""Decide, from a table's first rows and the options, what each of its columns is for."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.formats.delimited import Dialect, sniff
from spark_miml.io.schema.bag_table import BAG, ID, LABELS_COL, UNKNOWN_COL, Facts, spare_name
from spark_miml.io.schema.cells import Numbers, is_list, is_number, is_text, numbers_of
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, bare, folded, items_of
from spark_miml.io.schema.labels import LabelColumns, distinct, holds_flags, label_columns
from spark_miml.io.schema.options import ReadOptions, listed, spelled

log = logging.getLogger("spark_miml")

SAMPLE_ROWS = 5000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)


@dataclass(frozen=True)
class InstanceLayout:
    """A table with one row an instance. Columns go by position."""

    names: Sequence[str]
    id: int
    order: int | None
    features: Sequence[int]
    labels: LabelColumns | None
    carried: Mapping[int, str]
    numbers: Numbers
    from_text: bool
    strict: bool
    facts: Facts


@dataclass(frozen=True)
class BagLayout:
    """A table with one row a bag: the new name of each column kept, and labels that still need parsing."""

    kept: Mapping[int, str]
    labels: LabelColumns | None
    id_name: str


def text_layout(
    head: bytes, complete: bool, path: str, options: ReadOptions
) -> tuple[Dialect, InstanceLayout]:
    named = [
        options.id_col,
        options.order_col,
        *items_of(options.label_cols),
        *items_of(options.feature_cols),
    ]
    dialect, sample = sniff(head, complete, path, options, [name for name in named if isinstance(name, str)])
    layout = instance_layout(Header(dialect.names, path, dialect.has_header), sample, options, dialect)
    if complete:
        _refuse_totals(sample, layout, path)
    return dialect, layout


def bag_column(header: Header, schema: pa.Schema, options: ReadOptions) -> int | None:
    """The column that holds whole bags; None in a table with one row an instance."""
    nested = [at for at, field in enumerate(schema) if _holds_bags(field.type)]
    if options.bag_col is not None:
        at = header.one(options.bag_col, "bag_col")
    elif (named := header.find(BAG)) is not None and is_list(schema[named].type):
        at = named
    elif len(nested) > 1:
        names = listed(header.names[at] for at in nested)
        raise InputError(f"{header.path} has bags in {names}. Pick one with {spelled('bag_col')}.")
    elif nested:
        at = nested[0]
    else:
        return None
    if at not in nested:
        raise InputError(
            f"{header.path}: the column {header.names[at]!r} must hold a list of instances, each a list of"
            f" numbers; its type is {schema[at].type}."
        )
    return at


def _holds_bags(kind: pa.DataType) -> bool:
    if not is_list(kind):
        return False
    instance = kind.value_type
    if pa.types.is_struct(instance):  # how Spark stores a vector
        return [field.name for field in instance] == ["type", "size", "indices", "values"]
    return is_list(instance) and _is_numeric(instance.value_type)


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def needs_sample(header: Header, schema: pa.Schema, options: ReadOptions) -> bool:
    """Whether `bag_layout` will look at any rows."""
    chosen = _bag_labels(header, options)
    return len(chosen) > 1 or any(not is_list(schema[at].type) for at in chosen)


def _bag_labels(header: Header, options: ReadOptions) -> dict[int, str]:
    if options.labels:
        return {}
    if options.label_cols is not None:
        return header.many(options.label_cols, "label_cols")
    ignored = header.many(options.ignore_cols, "ignore_cols")
    at = header.usual(LABEL_NAMES, (at for at in range(len(header.names)) if at not in ignored))
    return {} if at is None else {at: header.names[at]}


def bag_layout(header: Header, sample: pa.Table, bag: int, options: ReadOptions) -> BagLayout:
    for name in ("order_col", "feature_cols"):
        if getattr(options, name) is not None:
            raise InputError(f"{spelled(name)} does not apply to {header.path}, which has one row a bag.")
    ignored = header.many(options.ignore_cols, "ignore_cols")
    free = [at for at in range(len(header.names)) if at != bag and at not in ignored]
    id_at = header.usual(ID_NAMES, free) if options.id_col is None else header.one(options.id_col, "id_col")
    roles = {bag: BAG} if id_at is None else {id_at: ID, bag: BAG}
    chosen, labels = _bag_labels(header, options), None
    if needs_sample(header, sample.schema, options):
        labels = label_columns(header, sample, chosen, options.label_sep)
    elif chosen:
        roles[next(iter(chosen))] = LABELS_COL
        if (unknown := header.usual([bare(UNKNOWN_COL)], free)) is not None:
            roles[unknown] = UNKNOWN_COL
    used = {*roles, *chosen.keys() - set(map(header.find, options.carried))}
    others = {at: spare_name(header.names[at]) for at in free if at not in used}
    return BagLayout(roles | others, labels, ID if id_at is None else header.names[id_at])


def instance_layout(
    header: Header,
    sample: pa.Table,
    options: ReadOptions,
    dialect: Dialect | None = None,
    partitions: Sequence[str] = (),
) -> InstanceLayout:
    """`dialect` is None for a table with typed columns. Its `partitions` are features only on request."""
    path, names = header.path, header.names
    id_at = _id_column(header, options)
    order = None if options.order_col is None else header.one(options.order_col, "order_col")
    ignored = header.many(options.ignore_cols, "ignore_cols")
    features = header.many(options.feature_cols, "feature_cols")
    chosen = {} if options.labels else header.many(options.label_cols, "label_cols")
    for at in (features.keys() | {id_at}) & chosen.keys():
        raise InputError(f"{path}: the column {names[at]!r} cannot be a label and also an id or a feature.")
    features = {at: name for at, name in features.items() if at not in ignored and at != id_at}
    if options.feature_cols is None and header.named:
        features = _all_of(header, options.model_features)
    taken = {id_at, order, *ignored, *features, *chosen}
    free = [at for at in range(len(names)) if at not in taken]

    settled = options.label_cols is not None or options.labels is not None
    # What the file itself marks as labels is never a feature, even when the labels are taken from elsewhere.
    marked, no_others = _find_labels(header, free, options, dialect)
    if not settled:
        chosen, settled = marked, no_others
    labels = (
        label_columns(header, sample, chosen, None if options.labels else options.label_sep)
        if chosen
        else None
    )
    if options.label_sep and not chosen and not options.labels:
        raise InputError(
            f"{path}: name the column that {spelled('label_sep')} splits with {spelled('label_cols')}."
        )

    if options.feature_cols is None and not features:
        aside = {*marked, *map(header.find, (*options.carried, *partitions))}
        free = [at for at in free if at not in aside]
        settled = settled or (labels is not None and labels.names is None)
        features = _find_features(header, sample, free, settled, dialect is not None)
    _check_features(header, sample.schema, features)

    cells = (
        cell for at in features if is_text(sample.schema[at].type) for cell in distinct(sample, at)[:200]
    )
    sep = dialect.sep if dialect else ","
    numbers = numbers_of(cells, sep, options.decimal, path)
    used = {id_at, *features, *chosen.keys() - set(map(header.find, options.carried))}
    carried = {at: spare_name(names[at]) for at in range(len(names)) if at not in used and names[at]}
    facts = Facts(
        feature_names=list(features.values()) if header.named else None,
        label_names=sorted(labels.names) if labels and labels.names else None,
        id_name=(header.named and names[id_at]) or ID,
        sep=sep,
        decimal=numbers.decimal,
        labelled=labels is not None,
    )
    if not header.named:
        log.info(f"{path} has no header. Feature columns, counted from 0: {listed(features, 12)}.")
    unique = {folded(name): (at, name) for at, name in reversed(carried.items())}
    carried = dict(sorted(unique.values()))
    return InstanceLayout(
        names,
        id_at,
        order,
        list(features),
        labels,
        carried,
        numbers,
        dialect is not None,
        options.strict,
        facts,
    )


def _id_column(header: Header, options: ReadOptions) -> int:
    if options.id_col is not None:
        return header.one(options.id_col, "id_col")
    if not header.named:
        raise InputError(
            f"{header.path} has no header. Give the positions of its columns, counted from 0, with"
            f" {spelled('id_col')} and {spelled('label_cols')}."
        )
    found = [at for at, name in enumerate(header.names) if bare(name) in ID_NAMES]
    if len(found) != 1:
        raise InputError(
            f"{header.path}: say which column names each row's bag with {spelled('id_col')}."
            f" The columns are {listed(header.names, 12)}."
        )
    return found[0]


def _all_of(header: Header, names: Sequence[str]) -> dict[int, str]:
    """The columns with these names; none unless all are there."""
    found = {at: name for name in names if (at := header.find(name)) is not None}
    return found if len(found) == len(names) else {}


def _find_labels(
    header: Header, free: Sequence[int], options: ReadOptions, dialect: Dialect | None
) -> tuple[dict[int, str], bool]:
    """The label columns, and whether the file or the model says that there are no others."""
    names = header.names
    if prefixed := header.prefixed(free):
        return prefixed, True
    count = dialect.label_count if dialect else None
    if count is not None and count < len(names) - 1:
        return {at: names[at] for at in free if at >= len(names) - count}, True
    if header.named and (known := _all_of(header, options.model_labels)) and known.keys() <= set(free):
        return known, True
    at = header.usual(LABEL_NAMES, free)
    return ({} if at is None else {at: names[at]}), False


def _find_features(
    header: Header, sample: pa.Table, free: Sequence[int], labels_settled: bool, from_text: bool
) -> dict[int, str]:
    """The columns that hold numbers. One number is enough, so that a stray word is reported at its line."""
    names = header.names
    features, flags, others = {}, [], []
    for at in free:
        kind, cells = sample.schema[at].type, distinct(sample, at)
        numeric = any(map(is_number, cells)) if from_text else _is_numeric(kind) or pa.types.is_boolean(kind)
        if numeric and names[at] and not re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", names[at]):
            features[at] = names[at]
        elif names[at] or any(cells):
            others.append(names[at] or at)
        if (numeric or from_text) and names[at] and holds_flags(cells):
            flags.append(names[at])
    if flags and not labels_settled:
        raise InputError(
            f"{header.path}: only 0 and 1 are in {listed(flags)}, which may be labels or features. Name the"
            f" labels with {spelled('label_cols')}, which is '' if there are none, or the features with"
            f" {spelled('feature_cols')}."
        )
    if taken := [name for name in flags if name in features.values()]:
        log.info(
            f"{header.path}: 0/1 columns taken as features, since the labels are elsewhere: {listed(taken)}."
        )
    if others and features:
        log.warning(f"{header.path}: not taken as features, for want of numbers or a name: {listed(others)}.")
    return features


def _check_features(header: Header, schema: pa.Schema, features: Mapping[int, str]) -> None:
    if not features:
        raise InputError(
            f"{header.path} has no numeric features. Its columns are {listed(header.names, 12)}."
        )
    for at in features:
        header.find(header.names[at])  # refuses a name that two columns have
        kind = schema[at].type
        if not (_is_numeric(kind) or is_text(kind) or pa.types.is_boolean(kind)):
            raise InputError(
                f"{header.path}: the feature {header.names[at]!r} has type {kind}, not a number."
            )


def _refuse_totals(sample: pa.Table, layout: InstanceLayout, path: str) -> None:
    last = [column[-1].as_py().strip() for column in sample.columns]
    if len(sample) > 2 and any(map(_TOTAL.fullmatch, last)):
        for at in layout.features:
            values = layout.numbers.parse_column(sample.column(at).combine_chunks())
            if values[-1] and math.isclose(values[:-1].sum(), values[-1], rel_tol=1e-3):
                raise InputError(f"{path}: the last row holds totals, not an instance. Remove it.")
