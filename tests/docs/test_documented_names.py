"""Every Python name, command, flag and configuration key in the manual exists."""

import pkgutil
import re
from pathlib import Path
from typing import get_args, get_origin

import pytest

from tsablate.cli.arguments import build_parser
from tsablate.config.composition.groups import GROUPS
from tsablate.config.schema import CompareSettings, Settings, StudySettings, VersionSettings

REPOSITORY = Path(__file__).parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
SCHEMAS = (StudySettings, VersionSettings, CompareSettings)
PARSER = build_parser(None)
SUBPARSERS = next(action.choices for action in PARSER._actions if action.dest == "command")
FILE_NAME_PATTERN = r".*\.(csv|parquet|json|yaml|py|md|html|txt|keras|skops)"
THIRD_PARTY_FLAGS = {
    "--nthreads",
    "--env-manager",
    "--memory-limit",
    "--no-nanny",
    "--lifetime",
    "--lifetime-restart",
}
# A placeholder, an MLflow tag, a shell variable, and keywords of Python functions.
NON_CONFIGURATION_KEYS = {
    "key",
    "data.sha256",
    "address",
    "clipnorm",
    "max_age",
    "all_closed",
    "include_in_sample",
    "params",
}

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_code_spans(page):
    """Return the page's inline code and the lines of its shell blocks, without comments."""
    text = page.read_text("utf-8")
    blocks = re.findall(r"```(?:sh|bash|console)\n(.*?)```", text, re.DOTALL)
    inline_spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    lines = [line for block in blocks for line in block.replace("\\\n", " ").splitlines()]
    return [" ".join(code.partition(" #")[0].split()) for code in (*inline_spans, *lines)]


def has_key(schema, key):
    """Return whether the dotted ``key`` is a field of ``schema`` or of a nested schema."""
    name, _, nested_key = key.partition(".")
    if name not in schema.model_fields:
        return False
    if nested_key in ("", "*"):
        return True
    annotation = schema.model_fields[name].annotation
    return get_origin(annotation) is dict or any(
        isinstance(cls, type) and issubclass(cls, Settings) and has_key(cls, nested_key)
        for cls in (annotation, *get_args(annotation))
    )


def test_python_names_resolve(page):
    text = page.read_text("utf-8")
    for name in re.findall(r"(?<![\w/.-])tsablate(?:\.\w+)+", text):
        pkgutil.resolve_name(name)
    for module, names in re.findall(r"from (tsablate\S*) import (.+)", text):
        for name in names.split(","):
            pkgutil.resolve_name(f"{module}:{name.split()[0]}")


def test_commands_and_flags_exist(page):
    for code in extract_code_spans(page):
        parsers = [PARSER, *SUBPARSERS.values()]
        if command := re.match(r"(?:\S*/)?tsablate ([a-z]+)", code):
            parsers = [SUBPARSERS[command[1]]]
        elif not code.startswith(("-", "tsablate ", *(f"{name} " for name in SUBPARSERS))):
            continue
        valid_flags = {flag for parser in parsers for flag in parser._option_string_actions}
        flags = set(re.findall(r"(?<![^\s\[])--?[a-z][\w-]*", code))
        assert flags <= valid_flags | THIRD_PARTY_FLAGS, code


def test_configuration_keys_exist(page):
    top_level_keys = {name for schema in SCHEMAS for name in schema.model_fields}
    keys = set()
    for code in extract_code_spans(page):
        if re.match(r"""(\S*/)?tsablate |-m |[a-z][\w.]*=""", code):
            keys |= set(re.findall(r"""(?:^| ["']?)([a-z][\w.]*)=""", code))
        elif (
            re.fullmatch(r"[\w.*]+", code)
            and code.partition(".")[0] in top_level_keys
            and not re.fullmatch(FILE_NAME_PATTERN, code)
        ):
            keys.add(code)
    unknown_keys = {key for key in keys if not any(has_key(schema, key) for schema in SCHEMAS)}
    assert unknown_keys - {*GROUPS, *NON_CONFIGURATION_KEYS} == set()
