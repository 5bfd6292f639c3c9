"""The reference and architecture pages agree with the code."""

import re
from functools import reduce
from operator import getitem
from pathlib import Path

import factories
import pytest
import yaml

import tsablate
from tsablate.config.schema import (
    NetworkSettings,
    StudySettings,
    VersionSettings,
    flatten_settings,
)

REPOSITORY = Path(__file__).parents[2]
REFERENCE = REPOSITORY / "docs" / "reference"
CONFIGURATION_PAGE = (REFERENCE / "configuration.md").read_text("utf-8")
# Their values name YAML files, which replace them during composition.
CONFIG_GROUPS = {"experiment", "data", "executor", "features", "split", "resampler"}


def test_every_configuration_key_is_documented():
    settings = factories.make_version_settings().model_dump()
    names = {key.rpartition(".")[2] for key, _ in flatten_settings(settings)}
    names |= {*StudySettings.model_fields, *VersionSettings.model_fields}
    assert {name for name in names if not re.search(rf"\b{name}\b", CONFIGURATION_PAGE)} == set()


def test_documented_defaults_match_the_configuration():
    config = factories.make_config("version=v2.1", "data=synthetic")
    defaults = config.study.model_dump(mode="json")
    defaults |= config.versions["v2.1"].model_dump(mode="json")
    defaults["members"] = {"NAME": NetworkSettings(network="").model_dump() | {"input": "row"}}
    study_sections = CONFIGURATION_PAGE.partition("## Keys of compare")[0]
    rows = re.findall(r"^\| (`[\w.`, ]+`) \| `([^`]+)` \|", study_sections, re.MULTILINE)
    documented = {
        key: yaml.safe_load(value)
        for keys, value in rows
        for key in re.findall(r"[\w.]+", keys)
        if key not in CONFIG_GROUPS
    }
    assert len(documented) > 50
    assert documented == {key: reduce(getitem, key.split("."), defaults) for key in documented}


@pytest.mark.parametrize("name", sorted(set(tsablate.__all__) - {"__version__"}))
def test_exported_name_is_in_the_api_reference(name):
    assert f"::: tsablate.{name}\n" in (REFERENCE / "api.md").read_text("utf-8")


def test_architecture_page_names_existing_paths():
    text = (REPOSITORY / "docs" / "architecture.md").read_text("utf-8")
    paths = set(re.findall(r"`([\w/]+(?:/|\.py))`", text))
    package = REPOSITORY / "src" / "tsablate"
    missing = {
        path for path in paths if not (REPOSITORY / path).exists() and not any(package.rglob(path))
    }
    assert len(paths) > 30
    assert missing == set()
