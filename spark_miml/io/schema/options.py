"""The reader options. The command line makes a flag of each field that has a help text."""

# ruff: noqa: RUF009 (`_option` returns a dataclass field)

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any

from spark_miml.errors import InputError, suggestion

Column = str | int
Columns = str | int | Sequence[Column]

_TEXT = ("csv", "tsv")
_INSTANCES = (*_TEXT, "parquet")


def _option(text: str, formats: Sequence[str] = (), choices: Sequence[str] = (), default: Any = None) -> Any:
    return field(default=default, metadata={"help": text, "formats": formats, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    id_col: Column | None = _option("the column that names the bag", (*_INSTANCES, "jsonl", "arff"))
    bag_col: Column | None = _option("the column that holds a whole bag", ("parquet", "jsonl", "arff"))
    order_col: Column | None = _option("the column that orders a bag's instances", _INSTANCES)
    feature_cols: Columns | None = _option("the feature columns", (*_INSTANCES, "arff"))
    ignore_cols: Columns | None = _option(
        "columns that are neither features nor labels", (*_INSTANCES, "jsonl", "arff")
    )
    label_cols: Columns | None = _option("0/1 label columns, or one column that lists labels")
    label_sep: str | None = _option("what separates the labels in a column that lists them")
    labels: str | None = _option("a second file that holds the labels, or Mulan's XML file")
    unlisted: str = _option(
        "what a bag that the labels file omits means", choices=("error", "none", "unknown"), default="error"
    )
    bags_var: str | None = _option("the MATLAB variable of the bags, dotted inside structs", ("mat",))
    labels_var: str | None = _option("the MATLAB variable of the labels")
    sep: str | None = _option("what separates the columns", _TEXT)
    decimal: str | None = _option("the decimal mark", _INSTANCES, choices=(".", ","))
    header: bool | None = _option("whether a row of column names comes first", _TEXT)
    encoding: str | None = _option("the text encoding, such as cp1251 or gbk")
    bad_bags: str = _option(
        "keep passes bags with missing or ragged values on to handleInvalid",
        choices=("error", "keep"),
        default="error",
    )
    # What the command line knows besides: a model's names settle which columns are features and labels,
    # and columns to carry into the output are not features.
    model_features: Sequence[str] = ()
    model_labels: Sequence[str] = ()
    carried: Sequence[str] = ()

    def __post_init__(self) -> None:
        for option in public_fields():
            value, choices = getattr(self, option.name), option.metadata["choices"]
            if choices and value != option.default and value not in choices:
                raise InputError(f"{spelled(option.name)} must be one of {listed(choices)}, not {value!r}.")
        if self.sep in ("\\t", "tab"):
            object.__setattr__(self, "sep", "\t")
        for name in ("sep", "label_sep"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, str) or len(value) != 1 or value in '"\r\n'):
                raise InputError(f"{spelled(name)} must be one character, and no quote; it is {value!r}.")
        if self.header not in (None, True, False):
            raise InputError(f"{spelled('header')} must be True or False, not {self.header!r}.")
        if self.labels is not None:
            object.__setattr__(self, "labels", os.fspath(self.labels))
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError:
                raise InputError(f"{spelled('encoding')} {self.encoding!r} is not known.") from None
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)

    @staticmethod
    def of(options: dict[str, Any]) -> "ReadOptions":
        known = [option.name for option in public_fields()]
        for name in options.keys() - known:
            raise InputError(f"There is no reader option {name!r}.{suggestion(name, known)}")
        return ReadOptions(**{name: value for name, value in options.items() if value is not None})

    @property
    def strict(self) -> bool:
        return self.bad_bags == "error"

    def check_apply_to(self, format: str, path: str) -> None:
        """An option that would be accepted and ignored is refused."""
        for option in public_fields():
            formats = option.metadata["formats"]
            if formats and format not in formats and getattr(self, option.name) is not None:
                raise InputError(
                    f"{spelled(option.name)} does not apply to {path}, which is read as {format}."
                )


def public_fields() -> list[Field[Any]]:
    return [option for option in fields(ReadOptions) if option.metadata]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelled(name: str) -> str:
    """An option as both Python and the command line spell it, for messages."""
    return f"{name} ({flag(name)})"


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The first few of `items`, for messages."""
    every = [shown(item) for item in items]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def shown(value: Any) -> str:
    """A user's value on one short line."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"
