"""Stage params from a TOML file and from `--set`."""

import argparse
import json
import tomllib
from contextlib import suppress
from typing import Any

from spark_miml.cli.session import shipped_file
from spark_miml.errors import InputError
from spark_miml.experiment.configuration import READER_OPTIONS, Configuration, every_param
from spark_miml.io.formats.detection import load
from spark_miml.io.formats.text import decode
from spark_miml.io.storage.publish import LocalFileSystem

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


class Settings(Configuration):
    """The values of `--config` and `--set`."""

    @staticmethod
    def of(args: argparse.Namespace) -> "Settings":
        values = read_toml(shipped_file(args.config)) if args.config else {}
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

    def apply_to_model(self, model: Any) -> None:
        """Set the params that bear on scoring. A file may hold training's too, and so serve both."""
        self._refuse_unknown(every_param(), "this model")
        for key in self.values.keys() - {*_FOR_SCORING, *READER_OPTIONS}:
            if self.origins[key] == "--set":
                raise InputError(
                    f"--set: {key} cannot be changed after training. These can: {', '.join(_FOR_SCORING)}."
                )
        self._set(model, self.values.keys() & _FOR_SCORING)


def read_toml(path: str) -> dict[str, Any]:
    text = decode(load(LocalFileSystem(), path), path)
    try:
        return tomllib.loads(text.replace("\xa0", " "))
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
