"""The exceptions that report invalid input, by cause."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

ResultT = TypeVar("ResultT")
MAX_REPORTED_ERRORS = 20  # markets with further errors are only listed by name


class InputError(ValueError):
    """Invalid input. The message names the file, row or setting, and the correction.

    The command line prints the message without a traceback, and exits with status 2.
    """


class ConfigError(InputError):
    """A setting, flag or argument is unknown, invalid or inconsistent with another."""


class DataError(InputError):
    """Prices or predictions are unreadable, invalid, ambiguous or insufficient."""


class LeakageError(InputError):
    """A feature, model or prediction depends on data from after its bar."""


class ModelError(InputError):
    """A model or feature function failed, or the user's code cannot be loaded or saved."""


class StorageError(InputError):
    """A study directory, saved model, cache or output path cannot be read or written."""


class ServiceError(InputError):
    """An exchange, the MLflow store, a cluster or a worker process failed."""


@contextmanager
def prefix_error_context(context: str) -> Iterator[None]:
    """Prefix the message of an `InputError` with ``context``, such as a version or file name."""
    try:
        yield
    except InputError as error:
        raise _get_category(error)(f"{context}: {error}") from error


def map_markets(names: Collection[str], function: Callable[[str], ResultT]) -> dict[str, ResultT]:
    """Call ``function`` with each market's name, and raise one error for all that fail.

    Parameters
    ----------
    names
        The markets' names.
    function
        Takes a market's name. It may raise `InputError`.

    Returns
    -------
    dict
        The results by market.
    """
    results: dict[str, ResultT] = {}
    errors: dict[str, InputError] = {}
    for name in names:
        try:
            results[name] = function(name)
        except InputError as error:
            errors[name] = error
    raise_market_errors(errors, len(names))
    return results


def raise_market_errors(errors: Mapping[str, InputError], market_count: int) -> None:
    """Raise one error that lists ``errors`` by market, unless there are none.

    Parameters
    ----------
    errors
        The errors by market name.
    market_count
        The number of markets, including those without an error.
    """
    if not errors:
        return
    first_error = next(iter(errors.values()))
    if market_count == 1:
        raise first_error
    names_by_message: dict[str, list[str]] = {}
    for name, error in errors.items():
        names_by_message.setdefault(str(error), []).append(name)
    groups = list(names_by_message.items())
    lines = [f"{len(errors):,} of the {market_count:,} markets cannot be used."]
    lines += [f"{', '.join(names)}: {message}" for message, names in groups[:MAX_REPORTED_ERRORS]]
    if unreported := [name for _, names in groups[MAX_REPORTED_ERRORS:] for name in names]:
        lines.append(f"Other markets with errors: {', '.join(unreported)}.")
    raise _get_category(first_error)("\n  ".join(lines)) from first_error


def _get_category(error: InputError) -> type[InputError]:
    """Return the class of this module that ``error`` is an instance of."""
    return next(cls for cls in type(error).__mro__ if cls.__module__ == __name__)
