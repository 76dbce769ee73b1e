"""Divides a settings file into the flags and the params of one command."""

import argparse
from collections.abc import Callable, Collection, Mapping
from typing import Any

from spark_miml.cli.session import shipped_file
from spark_miml.cli.settings import read_toml
from spark_miml.errors import InputError, suggestion
from spark_miml.experiment.configuration import METHOD, every_param
from spark_miml.experiment.plan import OWN_SETTINGS
from spark_miml.io.schema.options import flag

Flags = Mapping[str, argparse.Action]  # by name, such as --input


def read(
    path: str, command: str, commands: Collection[str], flags_of: Callable[[str], Flags]
) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """The words of a command line that stand for each flag in the file, by its `dest`; and the params.

    A table that is named as the command wins over the top of the file. So that one file can serve all
    commands, the tables and flags of the others are passed over.
    """
    values = read_toml(shipped_file(path))
    tables = {name: values.pop(name) for name in commands if isinstance(values.get(name), dict)}
    own, words, params = flags_of(command), {}, {}
    param_names = {METHOD, *every_param()}
    for key, value in [*values.items(), *tables.get(command, {}).items()]:
        name = flag(key)
        if name in own and not isinstance(value, dict):
            words[own[name].dest] = _words(name, own[name], value, f"{path}: {key}")
        elif (
            key in param_names or isinstance(value, dict) or (key in OWN_SETTINGS and command == "experiment")
        ):
            params[key] = value
        elif key in tables.get(command, {}) or not (
            key in OWN_SETTINGS or any(name in flags_of(other) for other in commands)
        ):
            hint = suggestion(key, [*param_names, *OWN_SETTINGS, *(name.lstrip("-") for name in own)])
            raise InputError(f"{path}: {command} has no setting {key!r}.{hint}")
    return words, params


def _words(name: str, action: argparse.Action, value: object, origin: str) -> list[str]:
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise InputError(f"{origin} must be true or false, not {value!r}.")
        return [name] if value else [other for other in action.option_strings if other != name]
    if isinstance(value, bool):
        raise InputError(f"{origin} takes a value, and not true or false.")
    items = list(map(str, value if isinstance(value, list) else [value]))
    is_repeatable = name in ("--input", "--set")
    return [f"{name}={text}" for text in (items if is_repeatable else [",".join(items)])]
