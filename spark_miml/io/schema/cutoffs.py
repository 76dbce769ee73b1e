"""Bags at a cut-off, which hold only the events before it."""

import logging
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa

from spark_miml.core.data.bags import offsets_of
from spark_miml.errors import InputError
from spark_miml.io.frame import Tables
from spark_miml.io.schema.assembly import NO_TIME, TIME_TYPES, Assembly
from spark_miml.io.schema.bag_table import BAG, CUTOFF, BagTable
from spark_miml.io.schema.gathering import instance_lists
from spark_miml.io.schema.options import ReadOptions, option_name
from spark_miml.io.schema.times import clock_seconds

log = logging.getLogger("spark_miml")


def cut_off(bags: BagTable, path: str, options: ReadOptions) -> BagTable:
    """Each bag with the events from its window's start up to, and without, its cut-off."""
    rows, assembly = bags.rows, bags.metadata.assembly or Assembly()
    if options.cutoff is None and assembly.cutoff is None:
        if options.cutoff_col not in (None, ""):
            files = " nor ".join(filter(None, (path, options.label_file)))
            raise InputError(
                f"There are no times under {option_name('cutoff_col')} {options.cutoff_col!r} in {files}."
            )
        if options.window is not None:
            raise InputError(
                f"{option_name('window')} needs {option_name('cutoff')}, or cases with cut-offs."
            )
        return bags
    if (time := assembly.time) is None:
        raise InputError(
            f"{path}: {NO_TIME} If there are no cut-offs, set {option_name('cutoff_col')} to ''."
        )
    if options.cutoff is not None and assembly.cutoff is not None:
        raise InputError(f"{path} has cut-offs of its own, so {option_name('cutoff')} does not apply.")
    if sum(kind in TIME_TYPES for kind in assembly.features.values()) > 1 and not options.assembly:
        log.warning(
            f"{path}: events are cut off by {time!r}. Name another time with {option_name('order_col')}."
        )
    model = options.assembly
    zone = model.zone_for(assembly) if model else assembly.time_zone
    window = options.window.total_seconds() if isinstance(options.window, timedelta) else None
    window = window or (model or assembly).window
    given = None if options.cutoff is None else pa.scalar(options.cutoff)
    schema = rows.schema
    if given is not None:
        schema = pa.schema([*(field for field in schema if field.name != CUTOFF), (CUTOFF, given.type)])

    def cut(tables: Tables) -> Tables:
        for table in tables:
            columns = dict(zip(table.column_names, table.columns, strict=True))
            cutoffs = columns[CUTOFF].combine_chunks() if given is None else pa.repeat(given, len(table))
            entries, offsets = instance_lists(table)
            limits = np.repeat(clock_seconds(cutoffs, zone), np.diff(offsets))
            ages = limits - clock_seconds(
                entries[BAG].flatten()[entries[BAG].type.get_field_index(time)], zone
            )
            # An unusable record stays, so that its bag is still known to be invalid.
            is_kept = ((ages > 0) & (ages <= (window or np.inf))) | entries[BAG].is_null().to_numpy(False)
            offsets = offsets_of(is_kept)[offsets]
            for name, items in entries.items():
                is_null = columns[name].is_null().combine_chunks()
                kept = items.filter(pa.array(is_kept))
                columns[name] = pa.ListArray.from_arrays(offsets.astype(np.int32), kept, mask=is_null)
            yield pa.table(columns | {CUTOFF: cutoffs})

    assembly = replace(assembly, cutoff=assembly.cutoff or CUTOFF, window=window)
    return BagTable(rows.map(cut, schema), replace(bags.metadata, assembly=assembly))
