"""The examples in docs/guides/price-files.md give the documented output."""

import re
from pathlib import Path

import pytest

from tsablate.cli.arguments import main

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "price-files.md").read_text("utf-8")
BLOCKS_BY_LANGUAGE = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def price_file(project):
    Path("prices.csv").write_text(BLOCKS_BY_LANGUAGE["csv"])


def test_inspect_prints_documented_lines(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main(["inspect", "prices.csv"]) == 0
    printed_lines = {line.rstrip() for line in capsys.readouterr().out.splitlines()}
    assert set(BLOCKS_BY_LANGUAGE["text"].splitlines()) <= printed_lines


def test_python_example_reads_bars():
    namespace = {}
    exec(BLOCKS_BY_LANGUAGE["python"], namespace)
    assert namespace["bars"]["close"].tolist() == [100.5, 100.1, 100, 101]
