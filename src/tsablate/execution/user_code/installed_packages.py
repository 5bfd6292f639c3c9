"""Fingerprint the installed packages that user code imports, and detect changes to them."""

import ast
import hashlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import psutil

from tsablate.errors import ModelError, ServiceError

PACKAGE_DIRECTORY = Path(__file__).parents[2]
_BINARY_SUFFIXES = (".so", ".pyd", ".dll", ".dylib")
_fingerprints_at_import: dict[str, str] = {}  # by package name


@dataclass(frozen=True)
class InstalledPackage:
    """The state of an installed top-level package or module."""

    name: str
    fingerprint: str  # its name, its version and a hash of its code
    dependencies: frozenset[str]  # top-level names
    is_reloadable: bool  # whether one process can import it a second time
    modified_at: float  # the latest change to a hashed file, in seconds since the epoch


def is_installed(root: Path) -> bool:
    """Return whether the top-level package or module at ``root`` belongs to an installation."""
    if {"site-packages", "dist-packages"} & set(root.parts):
        return True
    # `pip install --target` may install libraries in the user's source directory.
    parent = root.parent
    name = root.name.partition(".")[0]
    return parent.is_dir() and name in _read_record_names(parent, parent.stat().st_mtime_ns)


@cache
def is_user_file(filename: str) -> bool:
    """Return whether a file is Python source outside tsablate, the stdlib and any installation."""
    path = Path(filename).absolute()
    if path.suffix != ".py" or path.name.startswith("__autograph_generated_file"):
        return False
    if any(map(path.is_relative_to, _get_built_in_directories())):
        return False
    return not any(map(is_installed, (path, *path.parents)))


def is_dependency(name: str) -> bool:
    """Return whether a top-level package is tsablate or one of its requirements."""
    return name == "tsablate" or name in _find_provided_packages(_get_tsablate_requirements())


def get_installed_versions(names: tuple[str, ...]) -> dict[str, str]:
    """Return the version of each installed distribution among ``names``."""
    distributions = {name: next(iter(metadata.distributions(name=name)), None) for name in names}
    return {
        name: distribution.version for name, distribution in distributions.items() if distribution
    }


def get_distribution_names(name: str) -> list[str]:
    """Return the names of the distributions that provide a top-level package."""
    return _get_distributions_by_package().get(name, [])


def check_same_environment(actual: str, expected: str) -> None:
    """Raise `ServiceError` if a worker's ``actual`` versions differ from the driver's."""
    if actual != expected:
        raise ServiceError(
            f"a worker has {actual}, but the study was planned with {expected}: "
            "install the same versions everywhere, and restart Python and the workers"
        )


def resolve_installed_packages(
    names: Iterable[str], target: str
) -> tuple[set[str], tuple[InstalledPackage, ...]]:
    """Resolve the transitive dependencies of imported top-level packages.

    Parameters
    ----------
    names
        The top-level packages that the user's code imports.
    target
        The top-level package of the user's function or class. It is hashed even if tsablate
        requires it. tsablate's other requirements are large, so only their versions are used.

    Returns
    -------
    names : set of str
        The transitive closure of ``names``, without tsablate and the standard library.
    packages : tuple of InstalledPackage
        The hashed packages among them, sorted by name.
    """
    visited = set()
    packages = []
    stack = list(names)
    while stack:
        name = stack.pop()
        if name in visited or name in ("tsablate", *sys.stdlib_module_names) or "-" in name:
            continue
        visited.add(name)
        should_hash = name == target or not is_dependency(name)
        if should_hash and any(map(is_installed, _find_package_roots(name))):
            packages.append(inspect_package(name))
            stack.extend(packages[-1].dependencies)
    return visited, tuple(sorted(packages, key=lambda package: package.name))


def inspect_package(name: str) -> InstalledPackage:
    """Hash the current files of an installed top-level package, and list its dependencies."""
    distributions = [
        distribution
        for distribution_name in get_distribution_names(name)
        for distribution in metadata.distributions(name=distribution_name)
    ]
    is_required = is_dependency(name)
    # A locally built or copied package can change without a new version number, and may not
    # declare its dependencies.
    is_local = not is_required and (not distributions or any(map(_is_local_build, distributions)))
    requirements = [line for distribution in distributions for line in distribution.requires or ()]
    dependencies = _find_provided_packages(_parse_requirement_names(requirements))
    digest = hashlib.sha256()
    has_binaries = False
    modified_at = 0.0
    for root in _find_package_roots(name):
        for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
            has_binaries |= path.suffix in _BINARY_SUFFIXES
            if path.suffix == ".py" or (is_local and path.suffix in _BINARY_SUFFIXES):
                content = path.read_bytes()
                digest.update(f"{path.relative_to(root).as_posix()} {len(content)}".encode())
                digest.update(content)
                modified_at = max(modified_at, path.stat().st_ctime, path.stat().st_mtime)
                if is_local and path.suffix == ".py":
                    dependencies |= _parse_top_level_imports(content)
    versions = sorted({distribution.version for distribution in distributions})
    return InstalledPackage(
        name,
        fingerprint=" ".join([name, *versions, digest.hexdigest()[:16]]),
        dependencies=frozenset(() if is_required else dependencies),
        is_reloadable=not (is_required or has_binaries),
        modified_at=modified_at,
    )


def unload_changed_packages(packages: Iterable[InstalledPackage]) -> None:
    """Remove the changed ``packages`` and their dependents from ``sys.modules``.

    Raises
    ------
    ModelError
        If one of them cannot be imported a second time.
    """
    imported_packages = [package for package in packages if package.name in sys.modules]
    tracked_packages = [
        package for package in imported_packages if package.name in _fingerprints_at_import
    ]
    changed_names = {
        package.name
        for package in tracked_packages
        if package.fingerprint != _fingerprints_at_import[package.name]
    }
    stale_names = _add_dependents(changed_names, imported_packages)
    for package in imported_packages:
        if package.name in stale_names and not package.is_reloadable:
            raise ModelError(
                f"{package.name}, or a package that it uses, changed after it was imported, and "
                "cannot be imported twice: restart Python, and a cluster's workers"
            )
    # The calling program imported the untracked packages, at an unknown time since its start.
    start_time = psutil.Process().create_time() - 1
    reloadable_packages = [package for package in imported_packages if package.is_reloadable]
    possibly_stale_names = {
        package.name
        for package in reloadable_packages
        if package not in tracked_packages and package.modified_at >= start_time
    }
    pop_modules(stale_names | _add_dependents(possibly_stale_names, reloadable_packages))
    _fingerprints_at_import.update({package.name: package.fingerprint for package in packages})


def pop_modules(top_level_names: Container[str]) -> dict[str, ModuleType]:
    """Remove ``top_level_names`` and their submodules from ``sys.modules``, and return them."""
    names = [name for name in sys.modules if name.partition(".")[0] in top_level_names]
    return {name: sys.modules.pop(name) for name in names}


def iter_imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute names that ``tree`` imports, including literal ``import_module`` calls.

    Relative imports are resolved against ``package``, and skipped if that fails.
    """
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom(module=module, level=level):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield base
                    yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__")
                | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                with suppress(ImportError):
                    yield importlib.util.resolve_name(name, package)


@cache
def _get_built_in_directories() -> tuple[Path, ...]:
    # In an editable install, the bundled experiments are outside PACKAGE_DIRECTORY.
    experiments = importlib.util.find_spec("tsablate.experiments")
    locations = (experiments and experiments.submodule_search_locations) or ()
    return PACKAGE_DIRECTORY, Path(sysconfig.get_path("stdlib")), *map(Path, locations)


@cache
def _read_record_names(directory: Path, modified_at: int) -> set[str]:
    """Return the top-level names in the RECORD files. ``modified_at`` invalidates the cache."""
    records = (path.read_text("utf-8") for path in directory.glob("*.dist-info/RECORD"))
    return {name for record in records for name in re.findall(r"(?m)^\w+", record)}


def _is_local_build(distribution: metadata.Distribution) -> bool:
    is_from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    return distribution.read_text("direct_url.json") is not None and not is_from_conda


def _add_dependents(names: set[str], packages: list[InstalledPackage]) -> set[str]:
    dependents = {package.name for package in packages if package.dependencies & names}
    return names if dependents <= names else _add_dependents(names | dependents, packages)


@cache
def _parse_top_level_imports(source: bytes) -> frozenset[str]:
    with suppress(SyntaxError, ValueError):  # such a file cannot be imported either
        return frozenset(name.partition(".")[0] for name in iter_imports(ast.parse(source), ""))
    return frozenset()


def _find_package_roots(name: str) -> list[Path]:
    if (spec := PathFinder.find_spec(name)) is None:
        return []
    return [Path(root) for root in spec.submodule_search_locations or [spec.origin or ""] if root]


@cache
def _get_tsablate_requirements() -> set[str]:
    return _parse_requirement_names(metadata.requires("tsablate") or [])


def _parse_requirement_names(lines: list[str]) -> set[str]:
    """Return the names of the required distributions, without those of extras."""
    from packaging.requirements import InvalidRequirement, Requirement

    names: set[str] = set()
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # old metadata has invalid version specifiers such as ">=1.9.*"
            requirement = Requirement(re.sub(r"[(<>=!~][^;]*|(;.*)", r"\1", line))
        if "extra" not in str(requirement.marker):
            names.add(requirement.name)
    return names


def _find_provided_packages(distributions: set[str]) -> set[str]:
    """Return the top-level packages that the named distributions provide."""
    from packaging.utils import canonicalize_name

    canonical_names = set(map(canonicalize_name, distributions))
    providers = _get_distributions_by_package()
    return {
        name for name in providers if canonical_names & set(map(canonicalize_name, providers[name]))
    }


def _get_distributions_by_package() -> Mapping[str, list[str]]:
    directories = (path for path in map(Path, sys.path) if any(path.glob("*.dist-info")))
    return _scan_distributions(tuple(path.stat().st_mtime_ns for path in directories))


@lru_cache(maxsize=1)
def _scan_distributions(modification_times: tuple[int, ...]) -> Mapping[str, list[str]]:
    """Scan all metadata. ``modification_times`` invalidates the cache after an installation."""
    return metadata.packages_distributions()
