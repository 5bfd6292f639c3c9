"""Report an exception in the user's code with the file and line that raised it."""

import linecache
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from tsablate.errors import InputError, ModelError
from tsablate.execution.user_code.installed_packages import is_dependency, is_user_file

# TensorFlow runs a generated copy of a layer's code, and lists the source frames in the message.
_FRAME_IN_MESSAGE = re.compile(r'File "([^"]+)", line (\d+)')


def format_exception(error: BaseException) -> str:
    """Return the type and message of ``error``, or only the message of an InputError."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def format_location(error: BaseException, target: str) -> str:
    """Return " (file, line N: source)" for the innermost frame of user code, or "" if none."""
    locations = list(_find_locations(error, target.partition(".")[0]))
    if not locations:
        return ""
    filename, line_number = locations[-1]
    linecache.checkcache(filename)
    source = linecache.getline(filename, line_number).strip()
    path = Path(filename)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f" ({path}, line {line_number}: {source})"


@contextmanager
def report_user_errors(
    prefix: str, target: str, formatter: Callable[[BaseException], str] = format_exception
) -> Iterator[None]:
    """Re-raise any exception with ``prefix`` and its location in the user's code.

    The location is part of the message because pickling an exception drops its traceback.

    Parameters
    ----------
    prefix
        The start of the message, such as "member my.Model failed".
    target
        The user's ``module.name``. Frames in its package are treated as user code.
    formatter
        Converts the exception to text.

    Raises
    ------
    InputError
        A `ModelError`, unless the exception is already one of tsablate's subclasses.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        message = formatter(error)
        location = format_location(error, target)
        if isinstance(error, InputError) and (not location or location in message):
            raise
        error_type = type(error)
        if error_type is InputError or error_type.__module__ != InputError.__module__:
            error_type = ModelError
        raise error_type(f"{prefix}: {message}{location}") from error


def _is_user_frame(frame: FrameType, package: str) -> bool:
    """Include the target's ``package`` even if it is installed, unless tsablate requires it."""
    filename = frame.f_code.co_filename
    if is_user_file(filename):
        return True
    is_in_package = frame.f_globals.get("__name__", "").partition(".")[0] == package
    return is_in_package and package in filename and not is_dependency(package)


def _find_locations(error: BaseException, package: str) -> Iterator[tuple[str, int]]:
    """Yield the user's frames, outermost first."""
    locations = [
        (frame.f_code.co_filename, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if _is_user_frame(frame, package)
    ]
    yield from locations
    if isinstance(error, SyntaxError) and is_user_file(error.filename or ""):
        yield str(error.filename), error.lineno or 1
    for filename, line_number in _FRAME_IN_MESSAGE.findall(str(error)):
        if is_user_file(filename):
            yield filename, int(line_number)
    # A library may have replaced the exception that the user's code raised.
    if not locations and (cause := error.__cause__ or error.__context__):
        yield from _find_locations(cause, package)
