"""The output of ``tsablate inspect``."""

import re

import pandas as pd
import pytest
from sample_bars import make_random_walk, write_lines

from tsablate.cli.arguments import main


@pytest.fixture
def run_inspect(project, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "200")

    def run_command(*arguments):
        assert main(["inspect", *arguments]) == 0
        return capsys.readouterr().out

    return run_command


def write_closes(directory, closes_by_day, name="bars.csv"):
    rows = [f"2024-01-{day:02},{p},{p},{p},{p}" for day, p in closes_by_day.items()]
    write_lines(directory, "Date,Open,High,Low,Close [/bold]", *rows, name=name)
    return name


def test_summary_is_complete_and_does_not_interpret_markup(run_inspect, project):
    closes = {1: 400, 2: 404, 3: 100, 6: 101, 7: 102}
    output = run_inspect(write_closes(project, closes, "[red]a.csv"))
    for expected in [
        "[red]a.csv",
        "close = 'Close [/bold]'",
        "2024-01-01 to 2024-01-07 UTC",
        "1 day",
        "2 missing bars in 1 gap",
        "75.0% up, 25.0% not up",
    ]:
        assert expected in output
    counts = re.search(r"too few bars\D+(\d+)\D+(\d+)", output.replace(",", ""))
    assert int(counts[1]) - int(counts[2]) == len(closes)


def test_single_bar_has_no_size_or_label(run_inspect, project):
    output = run_inspect(write_closes(project, {1: 400}))
    assert "unknown" in output
    assert "too few bars for a label" in output


def test_long_file_has_enough_bars(run_inspect):
    make_random_walk(3000).to_csv("bars.csv")
    assert "enough bars" in run_inspect("bars.csv")


def test_many_markets_are_truncated_and_followed_by_the_study_command(run_inspect):
    frames = [make_random_walk(40 + n, seed=n).assign(ticker=f"T{n:03}") for n in range(40)]
    frames.append(make_random_walk(3000, seed=99).assign(ticker="LONG"))
    pd.concat(frames).to_csv("my stocks.csv")
    output = run_inspect("my stocks.csv", "data.decimal=.")
    assert len(output.splitlines()) < 50
    for expected in ["T000, T001, T002, T003, T004 and 35 more", "T029", "30 shortest of 41"]:
        assert expected in output
    assert output.endswith("tsablate study 'data.markets=my stocks.csv' data.decimal=.\n")
