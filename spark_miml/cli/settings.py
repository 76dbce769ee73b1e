"""Stage params from a TOML file and from `--set`, and the list of them in `--help`."""

import argparse
import json
import textwrap
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from spark_miml.errors import InputError
from spark_miml.experiment.configuration import (
    CHANGEABLE,
    DEFAULT_METHOD,
    METHOD,
    READER_OPTIONS,
    TRAINABLE,
    Configuration,
    every_param,
)
from spark_miml.io.formats.detection import load
from spark_miml.io.formats.text import decode
from spark_miml.io.storage.publish import LocalFileSystem
from spark_miml.ml.methods import METHODS

Described = Mapping[str, tuple[str, str]]  # by key: the default as text, and the help


def add_arguments(parser: argparse.ArgumentParser, described: Described | None = None) -> None:
    """`described` are the settings that `--help` lists; by default, those for a trained model."""
    group = parser.add_argument_group("settings")
    group.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="one param; wins over --config; repeatable",
    )
    lines = ["keys for --config and --set, with their defaults:"]
    for key, (default, text) in (described or describe([*CHANGEABLE, *READER_OPTIONS])).items():
        lines += [
            f"  {key} = {default}",
            *textwrap.wrap(text, 78, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    parser.epilog, parser.formatter_class = "\n".join(lines), argparse.RawDescriptionHelpFormatter


def for_training() -> dict[str, tuple[str, str]]:
    return {METHOD: (DEFAULT_METHOD, f"one of {', '.join(METHODS)}")} | describe(TRAINABLE)


def describe(keys: Collection[str]) -> dict[str, tuple[str, str]]:
    """Each param's default and help. Where the methods differ, they are named."""
    params, described = every_param(), {}
    for key in keys:
        methods: dict[str, list[str]] = {}
        for method, param in params[key].items():
            methods.setdefault("unset" if param.default in (None, "") else str(param.default), []).append(
                method
            )
        usual, *others = methods
        default = usual + "".join(f"; {other} for {', '.join(methods[other])}" for other in others)
        owners = "" if len(params[key]) == len(METHODS) else f" [{', '.join(params[key])}]"
        described[key] = default, next(iter(params[key].values())).doc + owners
    return described


def read(args: argparse.Namespace) -> Configuration:
    values = dict(args.params)  # those of --config
    origins = dict.fromkeys(values, args.config)
    for assignment in args.set:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        key, dot, entry = key.partition(".")
        earlier = values[key] if isinstance(values.get(key), dict) else {}
        values[key] = earlier | {entry: parse_value(text)} if dot else parse_value(text)
        origins[key] = "--set"
    return Configuration(values, origins)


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
