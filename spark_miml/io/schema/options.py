"""The reader options. The command line makes a flag of each field that has a help text."""

# ruff: noqa: RUF009 (`_option` returns a dataclass field)

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from datetime import date, timedelta
from numbers import Integral
from typing import Any

from spark_miml.errors import InputError, suggestion
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.times import checked_zone, cutoff_time, window_seconds

TABLE = "table:"  # in place of a path, before the name of a table in Spark's catalog

Column = str | int
Columns = str | int | Sequence[Column]


def _option(text: str, kind: type = str, choices: Sequence[Any] = (), default: Any = None) -> Any:
    return field(default=default, metadata={"help": text, "kind": kind, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    id_col: Columns | None = _option("the column that names the bag, or several that do so together")
    bag_col: Column | None = _option("the column that holds a whole bag")
    order_col: Column | None = _option("the column that orders a bag's instances")
    feature_cols: Columns | None = _option("the feature columns, or one column that holds a whole instance")
    text_cols: Columns | None = _option("columns of categories, even if they look like numbers or dates")
    info_cols: Columns | None = _option(
        "columns that describe an instance, such as its id, and are no features"
    )
    ignore_cols: Columns | None = _option("columns that are neither features nor labels")
    label_cols: Columns | None = _option("0/1 label columns, or one column that lists labels")
    target_cols: Columns | None = _option(
        "columns of numbers to predict, such as amounts, in place of labels"
    )
    label_sep: str | None = _option("what separates the labels in a cell; '' if each cell is one class")
    unknown_label: str | None = _option("further cells that mark a label as unknown, such as -1 or equivocal")
    instance_labels: str | None = _option("a bag has a label if any of its rows has", choices=("any",))
    labels: str | None = _option("a second file that holds the labels, or Mulan's XML file")
    unlisted: str = _option(
        "what a bag that the labels file omits means", choices=("error", "none", "unknown"), default="error"
    )
    sheet: str | None = _option("the sheet of a workbook of labels")
    cutoff_col: Column | None = _option("the column of the times at which bags are judged; '' for none")
    cutoff: str | date | None = _option("one such time for all bags; only the events before it count")
    window: str | timedelta | None = _option("how long before a cut-off events count, such as 365d")
    subject_col: Column | None = _option("the column that names the bag's patient or customer; '' for none")
    combine: str | None = _option("make one bag of each subject's bags", choices=("subject",))
    bags_var: str | None = _option("the variable or array of the bags, in a file that has several")
    labels_var: str | None = _option("the MATLAB variable of the labels")
    num_features: int | None = _option("the width of index:value rows (default: by the largest index)", int)
    first_index: int | None = _option("the first feature's index in index:value rows", int, (0, 1))
    sep: str | None = _option("what separates the columns")
    decimal: str | None = _option("the decimal mark", choices=(".", ","))
    date_format: str | None = _option("how dates are written, such as %d/%m/%Y, where that is not clear")
    time_zone: str | None = _option("the zone in which hours and weekdays are taken, such as Europe/Paris")
    header: bool | None = _option("whether a row of column names comes first", bool)
    encoding: str | None = _option("the text encoding, such as cp1251 or gbk")
    bad_bags: str = _option(
        "keep passes bags with missing or ragged values on to handleInvalid",
        choices=("error", "keep"),
        default="error",
    )
    # What the command line knows besides. A model settles which columns are features and labels, and how they
    # are read. Columns to carry into the output are not features, nor are the bag's own that a filter names.
    assembly: Assembly | None = None  # the model's, for whatever the options above leave open
    model_features: Sequence[str] = ()
    model_texts: Sequence[str] = ()
    model_types: Mapping[str, str] = field(default_factory=dict)  # by feature, as `type_word` names them
    model_formats: Mapping[str, str] = field(default_factory=dict)  # how dates and money were written
    bag_features: Sequence[str] = ()  # features too if the instances' table has them, and not the label file
    model_labels: Sequence[str] = ()
    model_has_classes: bool = False  # one for each bag
    model_has_targets: bool = False  # its labels are numeric targets
    model_width: int | None = None
    model_first_index: int | None = None
    numbers_only: bool = False
    empty_bags: bool = True  # whether a listed id without events is a bag, which earlier models cannot score
    always_sorted: bool = False  # as `BagAssembler` does, by time and values where there is no order column
    # Whether the bags must come in file order, which costs Spark a sort. Unset, only those without cut-offs.
    in_order: bool | None = None
    carried: Sequence[str] = ()
    where: str | None = None
    session_zone: str | None = None
    labels_elsewhere: Sequence[str] = ()  # the columns of the label file that may hold labels

    def __post_init__(self) -> None:
        for option in public_fields():
            value, choices = getattr(self, option.name), option.metadata["choices"]
            choices = (True, False) if option.metadata["kind"] is bool else choices
            if choices and value != option.default and value not in choices:
                raise InputError(
                    f"{option_name(option.name)} must be one of {listed(choices)}, not {value!r}."
                )
        if self.target_cols is not None:
            self._take_targets_as_labels()
        if self.sep in ("\\t", "tab"):
            object.__setattr__(self, "sep", "\t")
        for name in ("sep", "label_sep"):
            value = getattr(self, name)
            if value is None or (name, value) == ("label_sep", ""):
                continue
            if not isinstance(value, str) or len(value) != 1 or value in '"\r\n':
                raise InputError(f"{option_name(name)} must be one character, and no quote; it is {value!r}.")
        if self.num_features is not None and not (
            isinstance(self.num_features, Integral) and 0 < self.num_features < 2**31
        ):
            raise InputError(f"{option_name('num_features')} must be a whole number from 1 to 2^31 - 1.")
        if self.time_zone is not None:
            checked_zone(self.time_zone, option_name("time_zone"))
        if self.cutoff is not None:
            object.__setattr__(
                self, "cutoff", cutoff_time(self.cutoff, option_name("cutoff"), self.date_format)
            )
        if self.window is not None:
            seconds = window_seconds(self.window, option_name("window"))
            object.__setattr__(self, "window", timedelta(seconds=seconds))
        if self.labels is not None:
            object.__setattr__(self, "labels", os.fspath(self.labels))
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise InputError(f"{option_name('encoding')} {self.encoding!r} is not known.") from None
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    def _take_targets_as_labels(self) -> None:
        """From here on, `label_cols` names the targets."""
        if self.target_cols in ("", [], ()):
            raise InputError(f"{option_name('target_cols')} names no column.")
        for name in ("label_cols", "label_sep", "instance_labels"):
            if getattr(self, name) not in (None, self.target_cols):
                raise InputError(f"{option_name(name)} does not go with {option_name('target_cols')}.")
        object.__setattr__(self, "label_cols", self.target_cols)

    @staticmethod
    def of(options: dict[str, Any]) -> "ReadOptions":
        known = [option.name for option in public_fields()]
        if wrong := sorted(options.keys() - known):
            raise InputError(f"There is no reader option {wrong[0]!r}.{suggestion(wrong[0], known)}")
        return ReadOptions(**{name: value for name, value in options.items() if value is not None})

    @property
    def strict(self) -> bool:
        return self.bad_bags == "error"

    @property
    def has_targets(self) -> bool:
        return self.target_cols is not None or self.model_has_targets

    @property
    def label_option(self) -> str:
        """The option by which the user named the `label_cols`."""
        return "label_cols" if self.target_cols is None else "target_cols"

    @property
    def label_table(self) -> str | None:
        """The name in Spark's catalog, if the labels are a table there."""
        return self.labels.removeprefix(TABLE) if self.labels and self.labels.startswith(TABLE) else None

    @property
    def label_file(self) -> str | None:
        """The file that holds the labels themselves; Mulan's XML only names them."""
        return None if not self.labels or self.labels.lower().endswith(".xml") else self.labels


def public_fields() -> list[Field[Any]]:
    return [option for option in fields(ReadOptions) if option.metadata]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def option_name(name: str) -> str:
    """An option as both Python and the command line spell it, for messages."""
    return f"{name} ({flag(name)})"


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The first few of `items`, for messages."""
    every = [short_repr(item) for item in items]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def short_repr(value: Any) -> str:
    """A user's value on one short line."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"
