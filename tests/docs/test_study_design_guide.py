"""The experiments in docs/guides/study-design.md compose as the page describes."""

import re
from pathlib import Path

import factories
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "study-design.md").read_text("utf-8")


@pytest.fixture(autouse=True)
def experiment_files(project):
    Path("experiments").mkdir()
    for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL):
        Path(text.splitlines()[0].removeprefix("# ")).write_text(text)


def test_inline_versions_inherit_from_their_base():
    config = factories.make_config("experiment=longer")
    assert config.comparisons == (("long_window", "v2.3"), ("mixed", "v2.3"))
    assert [version.lstm.l2 for version in config.versions.values()] == [0.01, 0.01, 0]


def test_factorial_design_has_every_combination():
    assert len(factories.make_config("experiment=tuning").versions) == 6
