"""Run the user's code on newly imported modules, and reject source files that were not hashed."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

from tsablate.errors import ModelError
from tsablate.execution.user_code.installed_packages import is_user_file, iter_imports

_PATH_CHANGES = ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")
_IMPORT_SYSTEM_MODULES = ("importlib", "_frozen_importlib", "runpy", __name__)
_IMPORT_HINT = (
    "so an edit would not cause a refit and the saved model would omit it. Import it with an "
    "import statement at the top of the module, after any change to sys.path"
)
_exec_listener: ContextVar[Callable[[str], None] | None] = ContextVar("exec_listener", default=None)


def check_deferred_imports(path: Path) -> None:
    """Raise `ModelError` if a function in ``path`` extends ``sys.path`` for a missing module."""
    for function in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(function, ast.FunctionDef):
            continue
        calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
        path_change = next(
            (call for call in calls if ast.unparse(call.func) in _PATH_CHANGES), None
        )
        if path_change is None:
            continue
        for name in iter_imports(function, ""):
            top_level_name = name.partition(".")[0]
            if not (
                top_level_name in sys.stdlib_module_names
                or importlib.util.find_spec(top_level_name)
            ):
                raise ModelError(
                    f"{path.name}, line {path_change.lineno}: {function.name} changes sys.path and "
                    f"imports {name}, which cannot be found before it runs, {_IMPORT_HINT}"
                )


@contextmanager
def isolate_modules(sources: Mapping[str, str]) -> Iterator[None]:
    """Import the user's modules again in this block, and restore the previous ones on exit.

    ``sources`` maps module names to their hashed text. If one of these modules executes any other
    source file of the user's, by any import mechanism, a `ModelError` is raised.
    """
    violations: list[ModelError] = []

    def check_file(filename: str) -> None:
        if not is_user_file(filename) or (importer := _get_importer_name()) not in sources:
            return
        if importlib.util.decode_source(Path(filename).read_bytes()) not in sources.values():
            message = f"{importer} loads {filename} at run time, which is not hashed,"
            violations.append(ModelError(f"{message} {_IMPORT_HINT}"))
            raise violations[-1]

    _install_audit_hook()
    previous_modules = {name: sys.modules.pop(name) for name in _list_user_modules()}
    token = _exec_listener.set(check_file)
    try:
        yield
    finally:
        _exec_listener.reset(token)
        for name in sources:
            sys.modules.pop(name, None)
        sys.modules.update(previous_modules)
    if violations:  # the user's code caught the exception
        raise violations[0]


def _list_user_modules() -> list[str]:
    names = []
    for name, module in list(sys.modules.items()):
        # getattr would trigger the import of a lazily loaded module.
        try:
            filename = object.__getattribute__(module, "__file__")
        except AttributeError:
            continue
        if isinstance(filename, str) and not name.startswith("__") and is_user_file(filename):
            names.append(name)
    return names


def _get_importer_name() -> str:
    """Return the name of the module that started the import in progress."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_IMPORT_SYSTEM_MODULES):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


@cache
def _install_audit_hook() -> None:
    """Audit the exec event, which also covers runpy and spec_from_file_location."""

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "exec" or not isinstance(arguments[0], CodeType):
            return
        if listener := _exec_listener.get():
            listener(arguments[0].co_filename)

    sys.addaudithook(handle_event)
