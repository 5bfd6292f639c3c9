"""Import the functions and classes that settings reference, and fingerprint their source code.

A *target* is such a reference, in the form ``module.name``.
"""

import ast
import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from tsablate.errors import ConfigError, ModelError
from tsablate.execution.user_code import installed_packages
from tsablate.execution.user_code.installed_packages import InstalledPackage, get_distribution_names
from tsablate.execution.user_code.isolation import check_deferred_imports, isolate_modules
from tsablate.execution.user_code.tracebacks import report_user_errors

# Settings are hashed by value, and error messages do not affect results.
_UNHASHED_MODULES = ("tsablate.config.schema", "tsablate.errors", "tsablate.execution.user_code")
_added_path_entries: list[str] = []  # the sys.path entries that this module added
# By target. Calling a target may extend sys.path, and a later snapshot would have more modules.
_hashed_sources: dict[str, dict[str, str]] = {}


@dataclass(frozen=True)
class SourceSnapshot:
    """The source code of a module and of its transitive imports.

    Attributes
    ----------
    module
        The name of the root module.
    sources
        The source text by module name, for tsablate's and the user's modules.
    packages
        The names in ``sources`` that are packages.
    libraries
        The top-level names of the installed packages that the sources import.
    installed
        The libraries whose files are hashed, because a version number may not identify them.
    """

    module: str
    sources: dict[str, str]
    packages: frozenset[str]
    libraries: frozenset[str]
    installed: tuple[InstalledPackage, ...]

    @cached_property
    def digest(self) -> str:
        """A hash of the code that ignores comments and formatting."""
        code = sorted((name, _normalize_source(text)) for name, text in self.sources.items())
        code += [(package.name, package.fingerprint) for package in self.installed]
        return hashlib.sha256(repr(code).encode()).hexdigest()

    @cached_property
    def distributions(self) -> tuple[str, ...]:
        """The distributions that provide the libraries which `digest` does not cover."""
        unhashed_libraries = self.libraries - {package.name for package in self.installed}
        names = {name for library in unhashed_libraries for name in get_distribution_names(library)}
        return tuple(sorted(names))

    def exclude_built_in(self) -> "SourceSnapshot":
        """Return a copy without tsablate's modules."""
        sources = {name: text for name, text in self.sources.items() if not is_built_in(name)}
        return replace(self, sources=sources)

    def to_files(self) -> dict[str, bytes]:
        """Return the encoded sources by relative file path."""
        files = {}
        for name, text in self.sources.items():
            suffix = "/__init__.py" if name in self.packages else ".py"
            files[name.replace(".", "/") + suffix] = text.encode()
        return files

    def unload_modules(self, packages: Iterable[InstalledPackage]) -> None:
        """Remove the snapshot's modules and the changed ``packages`` from ``sys.modules``."""
        installed_packages.unload_changed_packages(packages)
        for name in self.sources:
            sys.modules.pop(name, None)

    @contextmanager
    def activate_imports(self) -> Iterator[None]:
        """Resolve imports to this snapshot, even if the user's files are missing or edited.

        Raises
        ------
        ServiceError
            If an installed package differs from the one in the snapshot.
        """
        packages = [installed_packages.inspect_package(package.name) for package in self.installed]
        for actual, expected in zip(packages, self.installed, strict=True):
            installed_packages.check_same_environment(actual.fingerprint, expected.fingerprint)
        self.unload_modules(packages)
        with tempfile.TemporaryDirectory() as directory:
            if read_snapshot(self.module).exclude_built_in().sources != self.sources:
                write_files(Path(directory), self.to_files())
            with prepend_import_path(Path(directory)), isolate_modules(self.sources):
                yield


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write ``files``, which maps relative paths to contents, under ``directory``."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def is_built_in(target: str) -> bool:
    """Return whether a target or module name is in the tsablate package."""
    return target.partition(".")[0] == "tsablate"


def read_snapshot(module: str) -> SourceSnapshot:
    """Read ``module`` and its imports, including those in functions, without executing them."""
    sources: dict[str, str] = {}
    packages = set()
    libraries = set()
    visited = {"tsablate"}
    stack = [module]
    while stack:
        name = stack.pop()
        if name in visited or not name or name.startswith(_UNHASHED_MODULES):
            continue
        visited.add(name)
        stack.append(name.rpartition(".")[0])
        path = _find_source_path(name, check_shadowing=not is_built_in(module))
        if path is None:
            libraries.add(name.partition(".")[0])
            continue
        sources[name] = importlib.util.decode_source(path.read_bytes())
        if path.name == "__init__.py":
            packages.add(name)
        package = name if name in packages else name.rpartition(".")[0]
        stack.extend(_list_imports(sources[name], str(path), package))
    hashed_packages: tuple[InstalledPackage, ...] = ()
    if not is_built_in(module):
        _update_sys_path()
        top_level_name = module.partition(".")[0]
        libraries, hashed_packages = installed_packages.resolve_installed_packages(
            libraries, top_level_name
        )
    return SourceSnapshot(
        module, sources, frozenset(packages), frozenset(libraries), hashed_packages
    )


def load_object(target: str) -> Any:
    """Import the object named ``module.name``, searching the current directory first.

    Raises
    ------
    ConfigError
        If ``target`` has no importable module part.
    ModelError
        If the import fails.
    """
    module, _, name = target.rpartition(".")
    if not module or module == "__main__":
        raise ConfigError(
            f"'{target}' must be written as module.name, such as my_ideas.{name} "
            "for the file my_ideas.py in the current directory"
        )
    if not is_built_in(target):
        _update_sys_path()
    # Cached bytecode is not invalidated by an edit of the same length within one second.
    previous_dont_write_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        with report_user_errors(f"cannot load '{target}'", target):
            return getattr(importlib.import_module(module), name)
    finally:
        sys.dont_write_bytecode = previous_dont_write_bytecode


@contextmanager
def load_isolated_object(target: str) -> Iterator[Any]:
    """Yield ``target`` from a new import of the user's modules, without their cached state."""
    if is_built_in(target):
        yield load_object(target)
        return
    sources = _hashed_sources.get(target)
    if sources is None:
        sources = read_snapshot(target.rpartition(".")[0]).exclude_built_in().sources
    with isolate_modules(sources):
        yield load_object(target)


def reload_user_code(target: str) -> SourceSnapshot:
    """Import the user's modules of ``target`` again, and return their current snapshot.

    Raises
    ------
    ModelError
        If a module has a syntax error, fails on import, or has an import that cannot be hashed.
    """
    module = target.rpartition(".")[0]
    try:
        snapshot = read_snapshot(module).exclude_built_in()
    except SyntaxError as error:
        raise ModelError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    snapshot.unload_modules(snapshot.installed)
    load_object(target)
    # An editable install may be located only after its import.
    snapshot = read_snapshot(module).exclude_built_in()
    for name in snapshot.sources:
        if path := _find_source_path(name, check_shadowing=True):
            check_deferred_imports(path)
    _hashed_sources[target] = snapshot.sources
    return snapshot


@dataclass(eq=False)
class _DirectoryFinder:
    """Finds modules in ``directory`` even if the user's code prepends an entry to sys.path."""

    directory: str
    module_names: set[str]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.module_names:
            return None
        spec = PathFinder.find_spec(name, [self.directory])
        return spec if spec and spec.origin else None  # a namespace package spans all of sys.path


@contextmanager
def prepend_import_path(directory: Path) -> Iterator[None]:
    """Import the modules in ``directory`` with priority, and restore the previous ones on exit."""
    module_names = {path.stem for path in directory.iterdir()} if directory.is_dir() else set()
    previous_modules = installed_packages.pop_modules(module_names)
    finder = _DirectoryFinder(str(directory.resolve()), module_names)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _update_sys_path()
        installed_packages.pop_modules(module_names)
        sys.modules.update(previous_modules)


def _list_user_directories() -> list[str]:
    prepended_directories = (
        finder.directory for finder in sys.meta_path if isinstance(finder, _DirectoryFinder)
    )
    return [*prepended_directories, str(Path.cwd())]


def _build_search_path() -> list[str]:
    """Return the user's directories, then ``sys.path`` without the entries added earlier."""
    original_path = list(sys.path)
    for entry in _added_path_entries:
        if entry in original_path:
            original_path.remove(entry)
    return [*_list_user_directories(), *original_path]


def _update_sys_path() -> None:
    """Add the user's directories permanently, since a function may import when it is called."""
    sys.path[:] = _build_search_path()
    _added_path_entries[:] = _list_user_directories()
    importlib.invalidate_caches()


# The jobs of a study share most of their modules, so each source is parsed once.
@lru_cache(maxsize=1024)
def _normalize_source(text: str) -> str:
    return ast.unparse(ast.parse(text))


@lru_cache(maxsize=1024)
def _list_imports(text: str, filename: str, package: str) -> tuple[str, ...]:
    return tuple(installed_packages.iter_imports(ast.parse(text, filename), package))


def _find_source_path(name: str, check_shadowing: bool) -> Path | None:
    """Return the file of one of tsablate's or the user's modules, or None for any other name."""
    top_level_name, *submodules = name.split(".")
    if top_level_name == "tsablate":
        root = installed_packages.PACKAGE_DIRECTORY
    elif top_level_name in sys.stdlib_module_names:
        filename = f"{top_level_name}.py"
        if check_shadowing and any(
            Path(directory, filename).exists() for directory in _list_user_directories()
        ):
            raise ModelError(f"{filename} has the name of a standard library module: rename it")
        return None
    else:
        spec = PathFinder.find_spec(top_level_name, _build_search_path())
        if (
            spec is None and top_level_name in sys.modules
        ):  # an editable install with a custom finder
            spec = sys.modules[top_level_name].__spec__
        if spec is None:
            return None
        locations = list(spec.submodule_search_locations or ())
        root = Path(locations[0]) if locations else Path(spec.origin or "").with_suffix("")
        is_in_stdlib = root.is_relative_to(sysconfig.get_path("stdlib"))
        if is_in_stdlib or installed_packages.is_installed(root):
            return None
    stem = root.joinpath(*submodules)
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)
