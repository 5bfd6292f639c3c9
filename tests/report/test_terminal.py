import io
import re

import pytest
from report_records import make_external_record

from tsablate.cli.output import print_study_summary


def get_table_lines(output):
    return output[output.index("Means over seeds") :].splitlines()


def test_default_study_fits_80_columns(post_study, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_study_summary(post_study, tracking=False)
    output = capsys.readouterr().out
    *lines, report_line = get_table_lines(output)
    means = post_study.metrics.query("version == 'v2.2'").mean(numeric_only=True)
    assert next(line for line in lines if line.startswith("v2.2 ")).split() == [
        "v2.2",
        f"{means.accuracy:.2%}",
        f"{means.gross_return:+.1%}",
        f"{means.total_return:+.1%}",
        f"{means.sharpe:.2f}",
        f"{means.max_drawdown:.1%}",
        f"{means.win_rate:.1%}",
        f"{means.break_even_bps:z.1f}",
        f"{means.share_long:.0%}",
        f"{means.share_short:.0%}",
    ]
    assert max(map(len, lines)) <= 80
    assert "v2.2 against v2.1 *" in output
    assert "Note: These bars are simulated." in output
    assert report_line == f"Report: {post_study.folder / 'report.html'}"
    assert "\x1b" not in output


def test_long_names_are_not_truncated_or_parsed_as_markup(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "[bold]weights=old[/] :smile: regularisation=basic 한국어 smote=off"
    record = make_external_record({"a": 0.5, name: 0.6})
    print_study_summary(record, tracking=False)
    lines = get_table_lines(capsys.readouterr().out)
    accuracy = record.metrics.groupby("version")["accuracy"].mean()[name]
    line = next(line for line in lines if line.startswith(name))
    assert line.removeprefix(name).split()[0] == f"{accuracy:.2%}"


@pytest.mark.parametrize("column_count", [30, 80])
def test_narrow_terminal_wraps_names_and_truncates_no_value(column_count, capsys, monkeypatch):
    record = make_external_record({"a": 0.5, "long name " * 9: 0.6})

    def render_values_and_width():
        print_study_summary(record, tracking=False)
        output = re.sub(r"\x1b\[\d*m", "", capsys.readouterr().out)
        assert "…" not in output
        lines = get_table_lines(output)
        return re.findall(r"\S*\d\.\d\S*", "\n".join(lines)), max(map(len, lines))

    expected_values, unwrapped_width = render_values_and_width()
    monkeypatch.setenv("COLUMNS", str(column_count))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    values, width = render_values_and_width()
    assert values == expected_values != []
    assert width <= 80 < unwrapped_width


@pytest.mark.parametrize("tracking", [False, True])
def test_mlflow_is_mentioned_only_with_tracking(capsys, tracking):
    print_study_summary(make_external_record({"a": 0.5}), tracking)
    assert ("MLflow" in capsys.readouterr().out) == tracking


def test_ascii_stream_gets_replacement_characters_and_no_control_codes(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr("sys.stdout", stream)
    print_study_summary(make_external_record({"한국\x1b[2J": 0.5, "b": 0.4}), tracking=False)
    stream.seek(0)
    assert "Going from ?? [2J to b made accuracy worse: -" in stream.read()
