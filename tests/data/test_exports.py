"""Files exported by real vendors. They are outside the repository."""

import csv
from pathlib import Path

import pandas as pd
import pytest
from sample_bars import read_market

EXPORTS = Path(__file__).parents[3] / "shared" / "exports"


def load_expected_rows():
    if not EXPORTS.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason="no ../shared/exports"))]
    tables = [(EXPORTS / name).read_text() for name in ("expected.tsv", "expected-more.tsv")]
    rows = [row for text in tables for row in csv.DictReader(text.splitlines(), delimiter="\t")]
    return [pytest.param(row, id=row["file"]) for row in rows]


@pytest.mark.parametrize("expected", load_expected_rows())
def test_export_reads_without_settings(expected):
    bars = read_market(EXPORTS / expected["file"]).bars
    assert len(bars) == int(expected["bars"])
    assert bars.index[0] == pd.Timestamp(expected["first_time"])
    assert bars.index[-1] == pd.Timestamp(expected["last_time"])
    for name in ("open", "high", "low", "close"):
        assert bars[name].iloc[0] == pytest.approx(float(expected[f"first_{name}"]), rel=1e-14)
    assert bars["close"].iloc[-1] == float(expected["last_close"])
    if expected["last_volume"]:
        assert bars["volume"].iloc[-1] == float(expected["last_volume"])
