"""Export functions that cannot be imported, such as those of a notebook, as generated modules.

A generated module contains the function and its dependencies, and is named after a hash of its
text. It is fingerprinted, sent to workers and saved like any other user module.
"""

import ast
import dis
import hashlib
import inspect
import math
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tsablate.errors import ModelError, prefix_error_context
from tsablate.execution.user_code.source_code import write_files

_MODULE_HINT = "put it in a .py file and name it as module.name"


def export_target(value: Any, directory: Path) -> str:
    """Return the importable name of a function or class, generating a module if necessary.

    Parameters
    ----------
    value
        An importable function or class, or an undecorated function with accessible source code.
    directory
        The output directory of the generated module.

    Returns
    -------
    str
        The name, as ``module.name``.

    Raises
    ------
    ModelError
        If ``value``, or a variable that it references, cannot be written as source code.
    """
    if module := _find_defining_module(value):
        return f"{module}.{value.__name__}"
    name = getattr(value, "__name__", type(value).__name__)
    builder = _ModuleBuilder()
    with prefix_error_context(f"{name} cannot be saved with the study"):
        if not isinstance(value, FunctionType):
            raise ModelError(f"it is not a plain function. Write one with def, or {_MODULE_HINT}")
        builder.bind_name(name, value)
    source = "\n\n".join(["from __future__ import annotations", *builder.statements, ""]).encode()
    module = f"cell_{hashlib.sha256(source).hexdigest()[:10]}"
    write_files(directory, {f"{module}.py": source})
    return f"{module}.{name}"


def _find_defining_module(value: Any) -> str | None:
    """Return the module from which ``value`` can be imported by its name, if any."""
    module = getattr(value, "__module__", None)
    name = getattr(value, "__name__", "")
    if not module or module == "__main__" or not name.isidentifier():
        return None
    if inspect.isfunction(value) or inspect.isclass(value):  # its module may have been reloaded
        return str(module) if value.__qualname__ == name else None
    return str(module) if getattr(sys.modules.get(module), name, None) is value else None


class _ModuleBuilder:
    """Collects the statements that recreate named values, dependencies first."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._bindings: dict[str, Any] = {}

    def bind_name(self, name: str, value: Any) -> None:
        if name in self._bindings:
            if self._bindings[name] is not value:
                raise ModelError(f"its functions bind '{name}' to different objects: rename one")
            return
        self._bindings[name] = value
        if isinstance(value, ModuleType):
            statement = f"import {value.__name__} as {name}"
        elif module := _find_defining_module(value):
            statement = f"from {module} import {value.__name__} as {name}"
        elif isinstance(value, FunctionType):
            statement = self._define_function(name, value)
        else:
            statement = f"{name} = {_format_literal(name, value)}"
        self.statements.append(statement)

    def _define_function(self, name: str, function: FunctionType) -> str:
        definition = _parse_function(function)
        definition.name = name
        # A default has the value that its expression had when the function was defined.
        definition.args.defaults = [
            self._bind_default(f"{name}_default_{index}", value)
            for index, value in enumerate(function.__defaults__ or ())
        ]
        defaults = function.__kwdefaults__ or {}
        definition.args.kw_defaults = [
            self._bind_default(f"{name}_default_{key}", defaults[key]) if key in defaults else None
            for key in (argument.arg for argument in definition.args.kwonlyargs)
        ]
        code = function.__code__
        namespace = function.__globals__
        references = {key: namespace[key] for key in _iter_global_names(code) if key in namespace}
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the closure cell is empty
                references[key] = cell.cell_contents
        for key, value in references.items():
            self.bind_name(key, value)
        # `import a.b` binds only the name a, so submodules are detected by attribute access.
        for node in ast.walk(definition):
            if isinstance(node, ast.Attribute):
                root, _, attribute_path = ast.unparse(node).partition(".")
                module = references.get(root)
                if not isinstance(module, ModuleType):
                    continue
                if (submodule := f"{module.__name__}.{attribute_path}") in sys.modules:
                    self.statements.append(f"import {submodule} as _")
        return ast.unparse(definition)

    def _bind_default(self, name: str, value: Any) -> ast.expr:
        self.bind_name(name, value)
        return ast.Name(name)


def _parse_function(function: FunctionType) -> ast.FunctionDef:
    name = function.__name__
    if name == "<lambda>":
        raise ModelError("a lambda has no name. Write it with def")
    try:
        source = inspect.getsource(function.__code__)
        # Unlike dedent, an enclosing block preserves the indentation of multi-line strings.
        tree = ast.parse(f"if True:\n{source}" if source != textwrap.dedent(source) else source)
    except (OSError, SyntaxError):
        raise ModelError(f"Python has no source for {name}: {_MODULE_HINT}") from None
    definition = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None)
    if definition is None or definition.name != name or definition.decorator_list:
        raise ModelError(f"{name} is decorated, or its source has moved: {_MODULE_HINT}")
    return definition


def _iter_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)


def _format_literal(name: str, value: Any) -> str:
    if isinstance(value, np.number | np.bool):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) is range:
        return repr(value)
    if type(value) in (type(None), bool, int, float, str, bytes, tuple, list, set, dict):
        with suppress(ValueError, SyntaxError):
            if ast.literal_eval(repr(value)) == value:
                return repr(value)
    raise ModelError(
        f"it references '{name}', a {type(value).__name__} from an outer scope. Only modules, "
        "functions, numbers, strings and containers of numbers and strings can be saved. Add the "
        f"data as a column of the bars and list it in features.columns, or {_MODULE_HINT}"
    )
