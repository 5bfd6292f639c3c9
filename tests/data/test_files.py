"""Formats, archives, directories and the size limit."""

import gzip
import json
import zipfile

import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk, write_lines

from tsablate import read_bars
from tsablate.config.schema import ReadSettings
from tsablate.data.readers.parsed_file import parse_price_file
from tsablate.data.readers.parsing import files
from tsablate.data.readers.parsing.tables import read_columns
from tsablate.errors import DataError, InputError

# pandas writes JSON, and openpyxl workbooks, with fewer digits than a float has.
BARS = make_random_walk(60).round(4)
NAIVE = BARS.tz_localize(None)


def make_json_writer(orient, frame=BARS, **options):
    return lambda path: frame.to_json(path, orient=orient, date_format="iso", **options)


def write_nested_columns(path):
    columns = {name[0]: BARS[name].tolist() for name in BARS}
    path.write_text(json.dumps({"s": "ok", "t": (BARS.index.asi8 // 10**9).tolist(), **columns}))


def write_nested_rows(path):
    rows = [[time.value // 10**6, *map(str, values)] for time, *values in BARS.itertuples()]
    path.write_text(json.dumps({"error": [], "result": {"list": rows[::-1], "last": 1}}))


WRITERS = {
    "a.parquet": BARS.tz_convert("Asia/Seoul").to_parquet,
    "unnamed.parquet": NAIVE.rename_axis(None).to_parquet,
    "a.feather": BARS.reset_index().to_feather,
    "a.xlsx": lambda path: NAIVE.to_excel(path, startrow=2, startcol=1),
    "a.csv.gz": BARS.to_csv,
    "a.csv.bz2": BARS.to_csv,
    "a.csv.xz": BARS.to_csv,
    "a.csv.zip": BARS.to_csv,
    "spaces.txt": lambda path: BARS.to_csv(path, sep=" "),
    "records.json.gz": make_json_writer("records", BARS.reset_index()),
    "lines.jsonl": make_json_writer("records", BARS.reset_index(), lines=True),
    **{f"{kind}.json": make_json_writer(kind) for kind in ("columns", "index", "split", "table")},
    "lists.json": write_nested_columns,
    "wrapped.json": write_nested_rows,
    "BINANCE_BTCUSDT, 60 (1) [가격].CSV": BARS.to_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_same_bars(read_bars(tmp_path / name), BARS)


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    BARS.to_csv(tmp_path / "bars.csv")
    assert_same_bars(read_bars("~/bars.csv"), BARS)


def test_monthly_files_are_concatenated_before_date_detection(tmp_path):
    # March ends on the 9th, so its dates alone could be month first.
    for month, bars in BARS.groupby(BARS.index.month):
        bars.to_csv(tmp_path / f"btc-{month}.zip", date_format="%d/%m/%Y", header=month > 1)
        (tmp_path / f"btc-{month}.zip.CHECKSUM").write_text("abc")
    (tmp_path / "README.txt").write_text("Monthly bars")
    assert_same_bars(read_bars(tmp_path), BARS)
    assert_same_bars(read_bars(tmp_path / "btc-*"), BARS)


def test_directory_of_two_tickers_names_both_files(tmp_path):
    make_random_walk(seed=1).to_csv(tmp_path / "a.csv")
    make_random_walk(seed=2).to_csv(tmp_path / "b.csv")
    with pytest.raises(DataError, match=r"a\.csv, line 2 and .*b\.csv, line 2 .*pattern"):
        read_bars(tmp_path)


def test_several_sheets_require_the_sheet_setting(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["prices"]}).to_excel(book, sheet_name="Notes")
        NAIVE.to_excel(book, sheet_name="BTC")
        (NAIVE * 2).to_excel(book, sheet_name="ETH")
    with pytest.raises(DataError, match=r"data\.sheet= to one of \['BTC', 'ETH'\]"):
        read_bars(path)
    assert_same_bars(read_bars(path, sheet="BTC"), BARS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"time,open,high,low,close\n", "has no rows of data"),
        ("a.csv", b"<html>Too many requests</html>", "contains no table"),
        ("a.csv", bytes(range(256)), "is not text"),
        ("a.json", b"[[1, 2,\n", "line 2: not JSON"),
        ("a.json", b'{"code": -1121}', "contains no table"),
        ("a.parquet", b"time,open", "cannot be read as Parquet"),
        ("a.feather", b"time,open", "cannot be read as Feather"),
        ("a.xlsx", b"time,open", "cannot be read as a workbook"),
        ("a.zip", b"time,open", "cannot be read"),
        ("a.csv.gz", gzip.compress(BARS.to_csv().encode())[:-50], "cannot be read"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_corrupt_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}.* {message}"):
        read_bars(tmp_path / name)


def test_missing_file_and_empty_directory(tmp_path):
    with pytest.raises(DataError, match=r"a\.csv: there is no such file"):
        read_bars(tmp_path / "a.csv")
    with pytest.raises(DataError, match=f"{tmp_path.name} is a directory"):
        read_bars(tmp_path)


def test_limit_is_above_ten_years_of_minute_bars():
    minutes = 10 * 366 * 24 * 60
    assert minutes < files.MAX_ROWS
    assert minutes * 200 < files.MAX_BYTES


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS"])
@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zip", "a.parquet", "a.xlsx", "split.json"])
def test_file_over_a_limit_is_rejected(tmp_path, monkeypatch, limit, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(files, limit, 50)
    with pytest.raises(DataError, match="is too large"):
        read_bars(tmp_path / name)


def test_limit_counts_unpacked_bytes_of_all_members(tmp_path, monkeypatch):
    path = tmp_path / "months.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("1.csv", "0" * 6000)
        archive.writestr("2.csv", "0" * 6000)
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    with pytest.raises(DataError, match=r"months\.zip is too large"):
        read_bars(path)


def test_named_columns_keep_lines_and_versions_as_written(tmp_path):
    lines = [
        "My model",
        "P;Version;TIME",
        "0,25;2.10;2024-01-02 09:00+09:00",
        "",
        ";None;2024-01-03",
    ]
    columns = read_columns(write_lines(tmp_path, *lines), ["time", "version", "p"], ["seed"]).values
    expected = pd.DataFrame(
        {
            "time": pd.to_datetime(["2024-01-02", "2024-01-03"], utc=True).as_unit("ns"),
            "version": ["2.10", "None"],
            "p": [0.25, None],
        },
        index=pd.Index([3, 5], name="line"),
    )
    pd.testing.assert_frame_equal(columns, expected)


@pytest.mark.parametrize(
    ("row", "settings", "setting"),
    [
        ("2024-01-02;0,5", {"encoding": "no-such"}, "encoding=no-such"),
        ("2024-01-02;0,5", {"columns": {"p": "q"}}, "columns.p=q"),
        ("2024-01-02;0,5", {"columns": {"q": "p"}}, "columns.q"),
        ("2024-01-02;0,5", {"timezone": "Seoul"}, "timezone=Seoul"),
        ("2024-01-02;0,5", {"date_format": "%d"}, "date_format=%d"),
        ("01/02/2024;0,5", {}, "date_format="),
        ("2024-02-30;0,5", {}, "columns.time="),
        ("2024-01-02 10:00 CST;0,5", {}, "timezone="),
        ("2024-01-02;1,234", {}, "decimal="),
        ("2024-01-02;0,5é", {}, "encoding="),
    ],
)
def test_errors_name_settings_with_the_prefix(tmp_path, row, settings, setting):
    path = write_lines(tmp_path, "time;p", row)
    with pytest.raises(InputError, match=f"predictions.{setting}") as error:
        read_columns(path, ["time", "p"], settings=ReadSettings(**settings), prefix="predictions.")
    assert "data." not in str(error.value)


def test_rows_record_their_file_or_archive(tmp_path):
    BARS[:30].to_csv(tmp_path / "a, 1.csv")
    BARS[30:].to_csv(tmp_path / "b.zip")
    rows = parse_price_file(tmp_path, ReadSettings(), ()).rows
    assert rows.get_source_path(0) == tmp_path / "a, 1.csv"
    assert rows.get_source_path(-1) == tmp_path / "b.zip"


def test_named_columns_of_json_and_of_two_column_files(tmp_path):
    record = '{"time": 1704153600, "version": 2.10, "p": 0.5}'
    path = write_lines(tmp_path, record, record, name="p.jsonl")
    assert read_columns(path, ["version"]).values["version"].tolist() == ["2.10", "2.10"]
    path = write_lines(tmp_path, "time;p", "2024-01-02 10:00;0,5")
    assert read_columns(path, ["time", "p"], ["version"]).values["p"].tolist() == [0.5]
    with pytest.raises(DataError, match=r"no column 'version'\. Its columns are 'time', 'p'"):
        read_columns(path, ["time", "version", "p"])


def test_json_records_with_a_list_of_column_names(tmp_path):
    path = tmp_path / "a.json"
    records = json.loads(BARS.reset_index().to_json(orient="records", date_format="iso"))
    path.write_text(json.dumps({"columns": list(records[0]), "data": records}))
    assert_same_bars(read_bars(path), BARS)
    path.write_text(json.dumps({"columns": list(records[0]), "data": [None]}))
    with pytest.raises(DataError, match=r"a\.json"):
        read_bars(path)
