"""Parse the command line, run one command, and turn its outcome into an exit status."""

import argparse
import io
import sys
import traceback
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

from spark_miml import __version__
from spark_miml.cli.submit import messages_on_standard_error
from spark_miml.errors import CheckFailed, InputError, suggestion

PROGRAM = "spark-miml"

# Each is a module of `commands`, imported only when it is run.
COMMANDS = {
    "demo": "train, save, reload and score a model on bags of handwritten digits",
    "train": "train a model on labelled bags and save it",
    "score": "predict labels for bags with a saved model",
    "explain": "score every instance of each bag with a saved model, and draw heat maps",
    "evaluate": "measure a saved model on labelled bags",
    "experiment": "compare methods on the same splits of labelled bags, and write a report",
    "describe": "count the bags, instances and labels of a data set",
    "convert": "write bags as Parquet, CSV or JSON Lines",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 on success, 2 for bad input or settings, 3 for a failed check, or else 1."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A label that the terminal cannot show is no failure.
            stream.reconfigure(errors="backslashreplace")
    with messages_on_standard_error():
        return _run(arguments)


def _run(arguments: list[str]) -> int:
    try:
        args = parse(arguments)
        from spark_miml.cli.progress import showing_log

        with showing_log(args.verbose):
            import_module(f"{__package__}.commands.{args.command}").run(args)
    except SystemExit as stop:  # --help and --version
        return int(stop.code or 0)
    except InputError as error:
        return _report(error, 2)
    except CheckFailed as failure:
        return _report(failure, 3)
    except KeyboardInterrupt:
        return _report("interrupted.", 1)
    except Exception as error:
        return _report_failure(error)
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from spark_miml.core.distances import kernel_name

        print(f"{PROGRAM} {__version__}\ndistance kernel: {kernel_name()}")
        parser.exit()


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(PROGRAM, description="Multi-instance multi-label learning on Spark.", allow_abbrev=False)
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="show the version, and which distance kernel runs"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    chosen = arguments[0] if arguments else "-"
    if not chosen.startswith("-") and chosen not in COMMANDS:
        raise InputError(
            f"There is no command {chosen!r}.{suggestion(chosen, COMMANDS)} See `{PROGRAM} --help`."
        )
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            _add_arguments(name, command)
    params: dict[str, Any] = {}
    if chosen in COMMANDS:
        words, params = _from_settings_file(chosen, arguments[1:])
        arguments = [chosen, *words, *arguments[1:]]
    args, unknown = parser.parse_known_args(arguments)
    if unknown:
        word = unknown[0].partition("=")[0]
        raise InputError(f"{args.command} does not take {word!r}.{suggestion(word, _flags_of(args.command))}")
    args.params = params
    return args


def _add_arguments(command: str, parser: argparse.ArgumentParser) -> None:
    import_module(f"{__package__}.commands.{command}").add_arguments(parser)
    group = parser.add_argument_group("every command")
    group.add_argument("--config", metavar="FILE", help="a TOML file of flags and params")
    group.add_argument("--json", metavar="FILE", help="write a record of the run; replaces an earlier one")


@cache
def _flags_of(command: str) -> dict[str, argparse.Action]:
    _add_arguments(command, parser := argparse.ArgumentParser(add_help=False))
    return parser._option_string_actions


def _from_settings_file(command: str, arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The flags of `--config` that the command line does not give itself, and its params."""
    parser = _Parser(f"{PROGRAM} {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    if (path := parser.parse_known_args(arguments)[0].config) is None:
        return [], {}
    from spark_miml.cli import settings_file

    words, params = settings_file.read(path, command, COMMANDS, _flags_of)
    for argument in arguments:
        if (action := _flags_of(command).get(argument.partition("=")[0])) and action.dest != "set":
            words.pop(action.dest, None)
    return [word for own in words.values() for word in own], params


def _report(message: object, status: int) -> int:
    print(f"{PROGRAM}: error: {message}", file=sys.stderr)
    return status


def _report_failure(error: Exception) -> int:
    from spark_miml.cli.inputs import read_failure_in
    from spark_miml.cli.session import SparkFailure
    from spark_miml.rdd.failures import input_error_in

    if isinstance(error, SparkFailure):
        return _report(error, 1)
    if cause := input_error_in(error) or read_failure_in(error):
        return _report(cause, 2)
    traceback.print_exception(error)
    return 1
