"""Stage params from a TOML file and from `--set`."""

import argparse
import json
import tomllib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spark_miml.errors import InputError, suggestion
from spark_miml.io.formats.detection import load
from spark_miml.io.formats.text import LineError, encoding_of, split_lines
from spark_miml.io.storage.publish import LocalFileSystem
from spark_miml.ml.methods import METHODS

METHOD = "method"
DEFAULT_METHOD = "glocal"
# The reader gives these columns their usual names, so a param that names one is passed on to the reader.
READER_OPTIONS = {
    "idCol": ("id_col", "id"),
    "bagCol": ("bag_col", "bag"),
    "labelCol": ("label_cols", "labels"),
}
_FOR_SCORING = ("threshold", "labelThresholds", "minLabels", "handleInvalid", "labelProbabilitiesCol")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--config", metavar="FILE", help="a TOML file of params, such as conf/default.toml")
    group.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="one param; wins over --config; repeatable",
    )


@dataclass(frozen=True)
class Settings:
    """`origins` tells for each key where it was given, for messages."""

    values: dict[str, Any]
    origins: dict[str, str]

    @staticmethod
    def of(args: argparse.Namespace) -> "Settings":
        values = read_toml(args.config) if args.config else {}
        origins = dict.fromkeys(values, args.config)
        for assignment in args.set:
            key, equals, text = (part.strip() for part in assignment.partition("="))
            if not key or not equals:
                raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
            key, dot, entry = key.partition(".")
            earlier = values[key] if isinstance(values.get(key), dict) else {}
            values[key] = earlier | {entry: parse_value(text)} if dot else parse_value(text)
            origins[key] = "--set"
        return Settings(values, origins)

    @property
    def skips_bad_bags(self) -> bool:
        return self.values.get("handleInvalid", "error") != "error"

    def reader_defaults(self) -> dict[str, Any]:
        """The reader options that these settings imply."""
        options = {
            option: self.values[key]
            for key, (option, usual) in READER_OPTIONS.items()
            if self.values.get(key, usual) != usual
        }
        if group := self.values.get("groupCol"):
            options["carried"] = [str(group)]
        return options | ({"bad_bags": "keep"} if self.skips_bad_bags else {})

    def estimator(self) -> Any:
        """The estimator that `method` names, with every param set."""
        method = self.values.get(METHOD, DEFAULT_METHOD)
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(
                f"{self.origins[METHOD]}: method must be one of {', '.join(METHODS)}, not {method!r}."
                + suggestion(str(method), METHODS)
            )
        estimator = METHODS[method]()
        self._refuse_unknown([param.name for param in estimator.params], f"the method {method}")
        self._set(estimator, self.values.keys() - {METHOD, *READER_OPTIONS})
        return estimator

    def apply_to_model(self, model: Any) -> None:
        """Set the params that bear on scoring. A file may hold training's too, and so serve both."""
        every = {param.name for method in METHODS.values() for param in method().params}
        self._refuse_unknown(every, "this model")
        for key in self.values.keys() - {*_FOR_SCORING, *READER_OPTIONS}:
            if self.origins[key] == "--set":
                raise InputError(
                    f"--set: {key} cannot be changed after training. These can: {', '.join(_FOR_SCORING)}."
                )
        self._set(model, self.values.keys() & _FOR_SCORING)

    def _refuse_unknown(self, known: Collection[str], owner: str) -> None:
        for key in self.values:
            if key != METHOD and key not in known:
                hint = suggestion(key, [METHOD, *known])
                raise InputError(f"{self.origins[key]}: {owner} has no setting {key!r}.{hint}")

    def _set(self, stage: Any, keys: Collection[str]) -> None:
        for key in sorted(keys):
            try:
                stage.setParams(**{key: self.values[key]})
            except InputError as error:
                raise InputError(f"{self.origins[key]}: {error}") from None


def read_toml(path: str) -> dict[str, Any]:
    data = load(LocalFileSystem(), path)
    try:
        lines = split_lines(data, encoding_of(data, None, path))
        return tomllib.loads("\n".join(lines).replace("\xa0", " "))
    except LineError as error:
        raise error.within(path) from None
    except tomllib.TOMLDecodeError as error:
        hint = ' A word needs quotes: scaling = "unit".' if "Invalid value" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def parse_value(text: str) -> Any:
    """A value as TOML or JSON would write it; anything else is a word, which needs no quotes."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    for parse in (float, json.loads):
        with suppress(ValueError):
            if (value := parse(text)) is not None:
                return value
    return text
