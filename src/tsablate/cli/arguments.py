"""The argument parser and `main`.

A command's module is imported only when the command runs, so that ``--help`` starts quickly.
"""

import argparse
import importlib
import itertools
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Sequence

import tsablate
from tsablate.config.composition.groups import GROUPS, list_option_names
from tsablate.errors import InputError
from tsablate.execution.interpreter import tune_interpreter

_STUDY_EXAMPLES = """examples:
  tsablate study                                  the default versions on the built-in bars
  tsablate study data.path=prices.csv seeds=3     on your price file
  tsablate study versions=[v2.3,v2.3_smote]       two versions only
  tsablate study experiment=factorial --dry-run   what would be trained
  tsablate run version=v2.3 -m label.horizon=1,4  one version, once for each horizon"""

_STUDY_COMMANDS = {
    "study": "train versions, compare them, log to MLflow and write a report",
    "run": "the same for one version",
}
_CONFIG_DIR_FLAGS = ("-cd", "--config-dir", "-cp", "--config-path")
_UNSUPPORTED_HYDRA_FLAGS: dict[tuple[str, ...], str] = {
    ("-cn", "--config-name"): "write experiment=NAME, for the file experiments/NAME.yaml",
    ("-i", "--info"): "--help lists the groups, and --dry-run each version",
}
_DEBUG_HELP = "print the traceback of an error, with its causes"


class _UnsupportedFlagAction(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        raise argparse.ArgumentError(self, _UNSUPPORTED_HYDRA_FLAGS[tuple(self.option_strings)])


class _VersionAction(argparse.Action):
    """Unlike ``action="version"``, read the package metadata only if the flag is used."""

    def __call__(self, *_: object, **__: object) -> None:
        print(f"tsablate {tsablate.__version__}")
        raise SystemExit


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv``, which defaults to ``sys.argv[1:]``.

    Returns
    -------
    int
        The exit status: 0 on success, 1 after an `OSError`, 2 after an `InputError`, and 130
        after an interrupt.
    """
    if argv is None:
        tune_interpreter()
        argv = sys.argv[1:]
    arguments = _parse_arguments(argv)
    is_study = arguments.command in _STUDY_COMMANDS
    hint = " Finished fits are kept: the same command resumes from them." if is_study else ""
    # SIGTERM, as from a job scheduler or a timeout, triggers the same cleanup as SIGINT.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _dispatch_command("study" if is_study else arguments.command, arguments)
    except InputError as error:
        print(f"tsablate: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # the reading process, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        print(f"tsablate: {prefix}{error.strerror or error}.{hint}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\ntsablate: stopped.{hint}", file=sys.stderr)
        return 130
    finally:  # the previous handler is None if it was not installed from Python
        signal.signal(signal.SIGTERM, previous_handler or signal.SIG_DFL)
    return 0


def build_parser(config_dir: str | None) -> argparse.ArgumentParser:
    """Build the parser of all commands. Its help lists the config options in ``config_dir`` too."""
    groups_help = _format_config_groups(config_dir)
    parser = argparse.ArgumentParser(
        prog="tsablate",
        description="Test whether a change to a price-direction forecaster helped.",
        epilog=groups_help,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the release")
    parser.add_argument("--debug", action="store_true", help=_DEBUG_HELP)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, summary: str, *operands: str, keys: str = ""
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.formatter_class = argparse.RawDescriptionHelpFormatter
        # A default here would override a --debug that precedes the command name.
        command.add_argument(
            "--debug", action="store_true", default=argparse.SUPPRESS, help=_DEBUG_HELP
        )
        for operand in operands:
            command.add_argument(operand, metavar=operand.upper())
        if keys:
            command.add_argument("settings", nargs="*", default=[], metavar="key=value", help=keys)
        return command

    for name, summary in _STUDY_COMMANDS.items():
        study = add_command(name, summary, keys="any setting that --cfg job shows")
        study.epilog = f"{groups_help}\n\n{_STUDY_EXAMPLES}"
        _add_study_flags(study)

    read_keys = "data.date_format=, data.timezone=, data.columns.close=, data.ticker=, ..."
    add_command("inspect", "show how price files are read", "file", keys=read_keys)

    fetch = add_command("fetch", "download bars, or extend a file of them")
    fetch.add_argument("symbols", nargs="+", metavar="SYMBOL", help="each is saved in one file")
    fetch.add_argument("--source", default="binance", help="a ccxt exchange, or yahoo")
    fetch.add_argument("--timeframe", default="1h", help="the bar size: 15m, 1h, 1d, ...")
    fetch.add_argument("--since", help="a date, such as 2024-01-01")
    fetch.add_argument("--until", help="a date; the default is now")
    fetch.add_argument("--out", help="the file or directory; the default is under data/")

    summary = "evaluate predictions (time, version, seed, p) made by another program"
    keys = "out=, label.horizon=, backtest.cost_bps=, primary_metric=, deterministic=[a,b], ..."
    compare = add_command("compare", summary, "bars", "predictions", keys=keys)
    compare.add_argument("--baseline", action="append", default=[], help="default: the first")

    summary = "evaluate a study's saved forecasters on bars after its last"
    keys = f"out=, name=, tracking=, {read_keys}"
    confirm = add_command("confirm", summary, "directory", "file", keys=keys)

    summary = "apply a study's version to new bars"
    predict = add_command("predict", summary, "directory", "file", keys=read_keys)
    _add_predict_flags(predict)

    add_command("report", "rebuild a study's report without training", "directory")
    summary = "retrain a study without the cache, and check its results"
    keys = "data.path=, data.markets=, workers="
    reproduce = add_command("reproduce", summary, "directory", keys=keys)
    for command in (confirm, predict, reproduce):
        command.add_argument(
            "--trust-code", action="store_true", help="run the user's code that the study names"
        )

    ui = add_command("ui", "open MLflow's UI on this directory's runs")
    ui.add_argument("--port", type=int, help="default: a free one, from 5000")
    cache = add_command("cache", "show the cached fits", keys="cache=DIRECTORY or experiment=NAME")
    cache.add_argument("--clear", action="store_true", help="delete them")
    return parser


def _add_study_flags(study: argparse.ArgumentParser) -> None:
    study.add_argument("-m", "--multirun", action="store_true", help="a study per value in a,b")
    study.add_argument(
        "-c", "--cfg", choices=["job", "all", "hydra"], metavar="job", help="show shared settings"
    )
    study.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)
    study.add_argument("--dry-run", action="store_true", help="show each version and the fits")
    study.add_argument(*_CONFIG_DIR_FLAGS, metavar="DIR", help="a directory laid out like conf/")
    for flags in _UNSUPPORTED_HYDRA_FLAGS:
        study.add_argument(*flags, action=_UnsupportedFlagAction, nargs="?", help=argparse.SUPPRESS)


def _add_predict_flags(predict: argparse.ArgumentParser) -> None:
    predict.add_argument("--version", help="which of the study's versions")
    predict.add_argument("--seed", type=_parse_seed, help="default: the first; all averages them")
    predict.add_argument("--out", help="write every bar's prediction to this CSV file, or to -")
    predict.add_argument("--json", action="store_true", help="a line for each market's signal")
    layout = predict.add_mutually_exclusive_group()
    layout.add_argument("--market", metavar="NAME", help="FILE is this one market's bars")
    layout.add_argument("--markets", action="store_true", help="FILE holds several markets")
    predict.add_argument(
        "--max-age",
        nargs="?",
        const="",
        metavar="AGE",
        help="fail if the last bar closed longer ago (90m, 2h, 3d), or with no AGE, if the signal "
        "has expired",
    )
    predict.add_argument("--all-closed", action="store_true", help="treat the last bar as closed")
    predict.add_argument(
        "--include-in-sample",
        action="store_true",
        help="also predict the bars before the first test bar, marked in the column in_sample",
    )


def _parse_seed(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is neither a seed's number nor all")
    return text if text == "all" else int(text)


def _format_config_groups(config_dir: str | None) -> str:
    wrapper = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent=" " * 14)
    lines = ["config groups of study and run:"]
    for group in GROUPS:
        options = ", ".join(list_option_names(group, config_dir))
        lines.append(wrapper.fill(f"{group + '=':<12}{options}"))
    return "\n".join(lines)


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    # --help ends the parsing, but must list the options of a --config-dir that follows it.
    pairs = itertools.pairwise(token for argument in argv for token in argument.split("=", 1))
    parser = build_parser(next((path for flag, path in pairs if flag in _CONFIG_DIR_FLAGS), None))
    # argparse does not parse the settings that follow a flag.
    arguments, unparsed_arguments = parser.parse_known_args(argv)
    error_message = f"unrecognized arguments: {' '.join(unparsed_arguments)}"
    if "settings" in arguments:
        if any(argument.startswith("-") for argument in unparsed_arguments):
            example = "data.timezone=UTC"
            parser.error(f"{error_message}. Settings are written key=value, such as {example}")
        arguments.settings = [*arguments.settings, *unparsed_arguments]
    elif unparsed_arguments:
        parser.error(error_message)
    return arguments


def _dispatch_command(module_name: str, arguments: argparse.Namespace) -> None:
    """Run the command of ``module_name``, with the package's log messages on standard error."""
    import logging  # not needed by --help

    logger = logging.getLogger("tsablate")
    handler = logging.StreamHandler(sys.stderr)
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a handler that a library adds to the root would repeat each line
    try:
        importlib.import_module(f"tsablate.cli.{module_name}").run_command(arguments)
    except (InputError, OSError, KeyboardInterrupt) as error:
        if arguments.debug:
            _print_traceback(error)
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def _print_traceback(error: BaseException) -> None:
    """Print the exception chain, including contexts suppressed by ``raise ... from None``."""
    summary = traceback.TracebackException.from_exception(error)
    exception: traceback.TracebackException | None = summary
    while exception is not None:
        exception.__suppress_context__ = False
        exception = exception.__cause__ or exception.__context__
    summary.print()
