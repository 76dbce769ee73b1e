"""The subject of each bag, such as its patient, and one bag for each subject."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, to_numpy, unpack_lists
from spark_miml.io.frame import PLACE, LineError, Tables, only
from spark_miml.io.schema.bag_table import ID, INFO, LABELS_COL, ORDER, SUBJECT, UNKNOWN_COL, BagTable
from spark_miml.io.schema.columns import Header, folded
from spark_miml.io.schema.gathering import Disagreement, gather
from spark_miml.io.schema.labels import LABELS
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr

log = logging.getLogger("spark_miml")

_SOURCE = "bag"  # the field of a combined bag's `instanceInfo` that tells which bag an instance came from


def with_subjects(bags: BagTable, path: str, options: ReadOptions) -> BagTable:
    """With the column `subject`, if the bags have subjects. Another of that name becomes `subject_`."""
    rows, metadata, name = bags.rows, bags.metadata, bags.metadata.subject_name
    header = Header(rows.schema.names, path)
    if name is None and options.subject_col not in (None, ""):
        is_id = folded(str(options.subject_col)) == folded(metadata.id_name)
        name = ID if is_id else header.names[header.one(str(options.subject_col), "subject_col")]
    has_cutoffs = metadata.assembly and metadata.assembly.cutoff
    if name is None and has_cutoffs and options.subject_col != "" and ID in header.names:
        name = ID
    other = header.find(SUBJECT)
    if name is None and other is None:
        return bags
    columns = list(enumerate(header.names))
    if other is not None:
        columns[other] = other, SUBJECT if header.names[other] == name else f"{header.names[other]}_"
        own = [
            columns[other][1] if column == header.names[other] else column for column in metadata.bag_columns
        ]
        metadata = replace(metadata, bag_columns=own)
    if name is not None:
        log.info(f"{path}: the column {name!r} names each bag's subject.")
        columns += [] if folded(name) == SUBJECT else [(header.names.index(name), SUBJECT)]
    return replace(bags, rows=rows.select(columns), metadata=metadata)


def combined(bags: BagTable, path: str, options: ReadOptions) -> BagTable:
    """A bag for each subject, with the instances of its bags in their order. One pass checks the labels.

    Any other column keeps its value where the subject's bags agree, and is null elsewhere.
    """
    if options.combine is None:
        return bags
    assembly = bags.metadata.assembly
    if assembly and assembly.cutoff:
        raise InputError(
            f"{option_name('combine')} does not apply to bags with cut-offs. Make the subject the id."
        )
    if SUBJECT not in bags.rows.schema.names:
        raise InputError(
            f"{path} has no subjects to combine. Name their column with {option_name('subject_col')}."
        )
    rows = only(bags.rows, set(bags.rows.schema.names) - {ORDER}).numbered()
    union, names, has_ids = (
        options.instance_labels == "any",
        bags.metadata.label_names,
        ID in rows.schema.names,
    )
    fields = {field.name: field for field in rows.schema} | {ID: rows.schema.field(SUBJECT).with_name(ID)}
    fields.setdefault(LABELS_COL, pa.field(LABELS_COL, LABELS))
    dropped = {*PLACE, *({UNKNOWN_COL} - fields.keys())}
    fields.setdefault(UNKNOWN_COL, pa.field(UNKNOWN_COL, fields[LABELS_COL].type))
    info = list(fields[INFO].type.value_type) if INFO in fields else []
    tells_source = bool(info) and has_ids and _SOURCE not in [field.name for field in info]
    if tells_source:
        fields[INFO] = pa.field(INFO, pa.list_(pa.struct(info := [*info, pa.field(_SOURCE, pa.string())])))

    def by_subject(tables: Tables) -> Tables:
        for table in tables:
            if (missing := to_numpy(table[SUBJECT].is_null())).any():
                bag = f"bag {short_repr(table[ID][int(missing.argmax())].as_py())}" if has_ids else "a bag"
                raise LineError(0, f"{bag} has no subject, so it cannot be combined with others")
            columns = {name: pa.nulls(len(table), fields[name].type) for name in (LABELS_COL, UNKNOWN_COL)}
            columns |= {name: table[name] for name in table.column_names} | {ID: table[SUBJECT]}
            if tells_source:
                items, offsets = unpack_lists(table[INFO].combine_chunks())
                sources = pc.cast(table[ID], pa.string()).take(
                    np.repeat(np.arange(len(table)), np.diff(offsets))
                )
                parts = [*items.flatten(), sources.combine_chunks()]
                columns[INFO] = lists(pa.StructArray.from_arrays(parts, fields=info), offsets)
            yield pa.table(columns)

    def gathered(tables: Tables) -> Tables:
        return (gather(table, union, names, blank_if_mixed=True) for table in tables)

    keyed = rows.map(by_subject, pa.schema(fields.values()))
    try:
        only(keyed, (ID, LABELS_COL, UNKNOWN_COL, *PLACE)).grouped(ID).collect(
            lambda t: sum(map(len, gathered(t)))
        )
    except Disagreement as error:
        raise InputError(
            f"{path}: the bags of subject {short_repr(error.bag)} differ in their labels: {error.sides[0][1]}"
            f" and {error.sides[1][1]}. To give it the labels of any, set {option_name('instance_labels')} to"
            " any."
        ) from None
    except LineError as error:
        raise InputError(f"{path}: {error.cause}.") from None
    whole = keyed.grouped(ID).map(gathered, keyed.schema).in_file_order()
    assembly = assembly and replace(assembly, order=None)  # its values are not compared between bags
    id_name = bags.metadata.subject_name or SUBJECT
    return BagTable(
        only(whole, fields.keys() - dropped), replace(bags.metadata, id_name=id_name, assembly=assembly)
    )
