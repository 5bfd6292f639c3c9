"""Selection, removal, adjustment and rejection of rows and columns."""

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk, read_market, write_lines

from tsablate import read_bars, read_markets
from tsablate.config.schema import ReadSettings
from tsablate.data.readers.parsed_file import parse_price_file
from tsablate.errors import ConfigError, DataError

HEADER = "Date,Open,High,Low,Close,Volume"
FIRST = "2024-01-02,10,12,9,11,500"
SECOND = "2024-01-03,11,13,10,12,600"
EXPECTED = [[10, 12, 9, 11, 500], [11, 13, 10, 12, 600]]


@pytest.fixture
def read_lines(tmp_path):
    def write_and_read(*lines, extra=(), **settings):
        return read_market(write_lines(tmp_path, *lines), extra, **settings)

    return write_and_read


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-03,11,13,10,,600", "line 4: close is empty"),
        ("2024-01-03,0,13,10,12,600", "line 4: open is 0"),
        ("2024-01-03,11,13,-10,12,600", "line 4: low is -10"),
        ("2024-01-03,11,inf,10,12,600", "line 4: high is inf"),
        ("2024-01-03,11,13,10,12,-1", "line 4: volume is -1"),
        ("2024-01-03,11,13,10,1x2,600", "line 4: close '1x2'"),
        ("2024-01-03,11,13,10,12,6 MIL", "line 4: volume '6 MIL'"),
        (",11,13,10,12,600", "line 4: time is empty"),
        ("soon,11,13,10,12,600", "line 4: time 'soon'"),
        ("2024-01-03,11,13,10,12,1,600", "line 4 has more than the table's 6 cells"),
        ("2024-01-03,11,13,10,1", "line 4 has 5 cells"),
        ("2024-01-03;11;13;10;12;600", "line 4: time '2024-01-03;11;.*separator"),
        ('2024-01-03,11,13,10,12,"600', "line 4: .*quotes"),
    ],
)
def test_bad_row_is_named_by_its_line(read_lines, row, message):
    with pytest.raises(DataError, match=f"bars.csv, {message}"):
        read_lines(HEADER, FIRST, "", row, "2024-01-04,11,13,10,12,600")


def test_surplus_cell_is_detected_despite_a_trailing_separator(read_lines):
    with pytest.raises(DataError, match="line 3 has more than the table's 6 cells"):
        read_lines(f"{HEADER},", f"{FIRST},", "2024-01-03,11,13,10,12,1,600,")


def test_first_row_without_header_is_data_unless_it_is_a_title(read_lines):
    assert read_lines("Report,2024-01-20,1,2", FIRST, SECOND).bars.to_numpy().tolist() == EXPECTED
    with pytest.raises(DataError, match="line 1: open is empty"):
        read_lines("2024-01-01,,,,11,5", FIRST, SECOND)


def test_rows_without_prices_are_dropped_and_counted(read_lines):
    market = read_lines(HEADER, FIRST, "2024-01-01,null,null,null,null,null", ",,,,,", "", SECOND)
    assert market.bars.to_numpy().tolist() == EXPECTED
    assert any("dropped 3 rows without prices" in note for note in market.notes)


def test_titles_repeated_headers_and_footers_are_dropped(read_lines):
    lines = ["Prices; as of 2024-01-05, 10:00", "Symbol,AAPL", "", HEADER, FIRST, HEADER, SECOND]
    market = read_lines(*lines, "Total,21,25,19,23,1100", "Downloaded on 01-05-2024")
    assert market.bars.to_numpy().tolist() == EXPECTED
    assert any("2 rows of headers, totals or comments" in note for note in market.notes)


def test_identical_rows_are_kept_once(read_lines):
    market = read_lines(HEADER, FIRST, SECOND, FIRST)
    assert market.bars.to_numpy().tolist() == EXPECTED
    assert any("dropped 1 row that repeat" in note for note in market.notes)


def test_one_time_with_two_prices_names_both_rows(read_lines):
    with pytest.raises(DataError, match=r"line 2 and .*line 4 .* 2024-01-02"):
        read_lines(HEADER, FIRST, SECOND, "2024-01-02,10,12,9,11.5,500")


def test_read_bars_issues_python_warnings(tmp_path):
    with pytest.warns(UserWarning, match="volume taken as 0"):
        read_bars(write_lines(tmp_path, HEADER, FIRST, SECOND[:-3]))


def test_encoding_is_a_keyword(tmp_path):
    path = write_lines(tmp_path, f"{HEADER},Stück", f"{FIRST},1", encoding="cp1252")
    assert read_bars(path, encoding="cp1252", extra_columns=["Stück"])["Stück"].tolist() == [1]
    with pytest.raises(DataError, match=r"data\.encoding=ascii"):
        read_bars(path, encoding="ascii")


def test_adjusted_close_scales_all_four_prices(read_lines):
    market = read_lines(f"{HEADER},Adj Close", "2024-01-02,20,24,18,22,500,11", f"{SECOND},12")
    assert market.bars.to_numpy().tolist() == EXPECTED
    assert any("adjusted all four prices of 1 bar" in note for note in market.notes)


def test_raw_prices_are_kept_on_request(read_lines):
    raw = {"close": "Close", "adj_close": "Close"}
    market = read_lines(f"{HEADER},Adj Close", f"{FIRST},5", f"{SECOND},6", columns=raw)
    assert market.bars.to_numpy().tolist() == EXPECTED


def test_missing_bars_are_counted_and_never_filled(read_lines):
    market = read_lines(HEADER, FIRST, SECOND, "2024-01-07,11,13,10,12,600")
    assert len(market.bars) == 3
    assert any(note.startswith("3 missing bars in 1 gap") for note in market.notes)


def test_volume_may_be_absent_or_partly_empty(read_lines):
    assert read_lines("Date,Open,High,Low,Close", FIRST[:-4]).bars["volume"].tolist() == [0]
    market = read_lines(HEADER, FIRST, SECOND[:-3])
    assert market.bars["volume"].tolist() == [500, 0]
    assert "line 3" in market.warnings[0]


@pytest.mark.parametrize(
    "header",
    [
        " DATE , open , HIGH , Low , CLOSE , volume ",
        "<DATE>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>",
        "일자,시가(원),고가(원),저가(원),종가(원),거래량(주)",
        "timestamp,1. open,2. high,3. low,4. close,5. volume",
        "Date,AAPL.Open,AAPL.High,AAPL.Low,AAPL.Close,AAPL.Volume",
        "Date,Open_LOW,High_LOW,Low_LOW,Close_LOW,Volume_LOW",
        ",openPrice,highPrice,lowPrice,closePrice,Volume BTC",
        "t,o,h,l,c,v",
        "date,adjOpen,adjHigh,adjLow,adjClose,adjVolume",
        '"Date" , "Open" , "High" , "Low" , "Close" , "Volume" ',
        '"Open","High","Low","Close","Volume"',
        "Date,Open,High,Low,Close,Volume,",
    ],
)
def test_header_spellings(read_lines, header):
    assert read_lines(header, FIRST, SECOND).bars.to_numpy().tolist() == EXPECTED


def test_columns_with_similar_headers_are_ignored(read_lines):
    header = f"Open Interest,Prev Close,Volume MA,Close Time,Price,{HEADER}"
    rows = [f"7,8,9,2030-01-0{day},5,{row}" for day, row in enumerate([FIRST, SECOND], 1)]
    bars = read_lines(header, *rows).bars
    assert bars.to_numpy().tolist() == EXPECTED
    assert bars.index[0] == pd.Timestamp("2024-01-02", tz="UTC")


def test_unknown_headers_are_configured_by_name_or_position(read_lines):
    lines = ["Datum,Erster,Hoch,Tief,Schluss,Stück", FIRST, SECOND]
    with pytest.raises(DataError, match=r"'Schluss'.*data\.columns\.close="):
        read_lines(*lines)
    columns = {"open": "erster", "high": 3, "low": "4", "close": "Schluss", "volume": "Stück"}
    assert read_lines(*lines, columns=columns).bars.to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"close": "Last"}}, "data.columns.close=Last"),
        ({"columns": {"close": 7}}, "data.columns.close=7"),
        ({"columns": {"shut": 5}}, "data.columns.shut"),
        ({"ticker": "AAPL"}, "data.ticker=AAPL"),
    ],
)
def test_setting_without_a_matching_column_is_rejected(read_lines, settings, message):
    with pytest.raises(ConfigError, match=message):
        read_lines(HEADER, FIRST, SECOND, **settings)


def test_two_different_closes_require_the_column_setting(read_lines):
    lines = [f"{HEADER},Close", f"{FIRST},10", f"{SECOND},11"]
    with pytest.raises(DataError, match=r"columns 5 .* and 7 .*data\.columns\.close="):
        read_lines(*lines)
    assert read_lines(*lines, columns={"close": 7}).bars["close"].tolist() == [10, 11]


def test_long_table_requires_the_ticker_setting(read_lines):
    lines = [f"{HEADER},종목코드", f"{FIRST},005930", "2024-01-02,1,1,1,1,1,000660"]
    with pytest.raises(DataError, match=r"data\.ticker= to one of '005930', '000660'"):
        read_lines(*lines)
    assert read_lines(*lines, ticker="005930").bars.to_numpy().tolist() == EXPECTED[:1]


def test_parsed_file_lists_its_tickers_before_selection(tmp_path):
    markets = {"GSPC": make_random_walk(seed=1), "^GSPC": make_random_walk(seed=2)}
    pd.concat(markets, names=["Ticker"]).to_csv(tmp_path / "long.csv")
    pd.concat(markets, axis=1, names=["Ticker", "Price"]).to_csv(tmp_path / "wide.csv")
    for name in ("long.csv", "wide.csv"):
        file = parse_price_file(tmp_path / name, ReadSettings(ticker="GSPC"), ())
        assert file.all_tickers == set(markets)
        np.testing.assert_array_equal(file.rows["close"], markets["GSPC"]["close"])


def test_wildcard_ticker_keeps_all_rows(read_lines):
    lines = [f"{HEADER},Symbol", f"{FIRST},FB", f"{SECOND},META"]
    assert read_lines(*lines, ticker="*").bars.to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("ticker_first", [True, False])
def test_wide_table_requires_the_ticker_setting(tmp_path, suffix, ticker_first):
    markets = {"7203.T": make_random_walk(seed=1), "V": make_random_walk(seed=2)}
    wide = pd.concat(markets, axis=1, names=["Ticker", "Price"])
    wide = wide if ticker_first else wide.swaplevel(axis=1)
    path = tmp_path / f"wide{suffix}"
    wide.to_csv(path) if suffix == ".csv" else wide.to_parquet(path)
    with pytest.raises(DataError, match=r"data\.ticker="):
        read_bars(path)
    for ticker, bars in markets.items():
        assert_same_bars(read_bars(path, ticker=ticker), bars)


@pytest.mark.parametrize(
    "order",
    [
        ["low", "high", "open", "close", "volume"],
        ["open", "close", "high", "low", "volume"],
        ["close", "high", "low", "open", "volume"],
        ["open", "high", "low", "close", "vwap", "volume"],
    ],
)
def test_unusual_order_without_header_requires_column_settings(tmp_path, order):
    bars = make_random_walk()
    path = tmp_path / "bars.csv"
    bars.assign(vwap=(bars["high"] + bars["low"]) / 2)[order].to_csv(path, header=False)
    with pytest.raises(DataError, match=r"data\.columns\."):
        read_bars(path)
    positions = {name: order.index(name) + 2 for name in bars.columns}
    assert_same_bars(read_bars(path, columns=positions), bars)


def test_a_few_bars_outside_their_range_are_a_warning(read_lines):
    market = read_lines(HEADER, FIRST, SECOND, "2024-01-04,11,13,10,14,600")
    assert "above the high or below the low (first: " in market.warnings[0]


def test_extra_columns_keep_the_requested_name_and_missing_values(read_lines):
    lines = [f"{HEADER},Funding Rate,Note", f"{FIRST},-1.5%,a", f"{SECOND},,b"]
    bars = read_lines(*lines, extra=["funding_rate"]).bars
    np.testing.assert_array_equal(bars["funding_rate"], [-0.015, np.nan])
    with pytest.raises(DataError, match=r"no column 'basis'\. Its columns are .*'Funding Rate'"):
        read_lines(*lines, extra=["basis"])


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1 234,5", 1234.5), ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5), ("$1,234.50", 1234.5), ("1234,5 €", 1234.5),
        ("₩1,234,000", 1234000), ("1,234,000원", 1234000), ("USD 12.5", 12.5), ("R$ 12,5", 12.5),
        ("38.13K", 38130), ("1,5M", 1.5e6), ("2.25B", 2.25e9), ("3.5만", 35000), ("0,125", 0.125),
        ("1.5E-08", 1.5e-8), ("+12.5", 12.5),
    ],
)  # fmt: skip
def test_number_formats(read_lines, cell, value):
    bars = read_lines(HEADER.replace(",", ";"), ";".join(["2024-01-02", *[cell] * 5])).bars
    assert bars.iloc[0].tolist() == [value] * 5


def test_comma_before_three_digits_needs_the_setting_or_another_number(read_lines):
    lines = ["Date;Open;High;Low;Close", "2024-01-02;1,234;1,236;1,233;1,235"]
    with pytest.raises(DataError, match=r"line 2: open '1,234' .*data\.decimal="):
        read_lines(*lines)
    assert read_lines(*lines, decimal=",").bars["open"].iloc[0] == 1.234
    assert read_lines(*lines, decimal=".").bars["open"].iloc[0] == 1234
    assert read_lines(*lines, "2024-01-03;1,24;1,24;1,24;1,24").bars["open"].iloc[0] == 1.234


def test_korean_file_has_thousands_commas(read_lines):
    market = read_lines(
        "날짜\t시가\t고가\t저가\t종가", "2024-01-02\t70,100\t70,900\t70,000\t70,500"
    )
    assert (market.bars["open"].iloc[0], market.warnings) == (70100, [])


@pytest.mark.parametrize(
    ("row", "value"),
    [('2024-01-02,"1,234","1,234","1,234","1,234"', 1234), ("2024-01-02" + ";1.234" * 4, 1.234)],
)
def test_assumed_decimal_mark_is_a_warning(read_lines, row, value):
    market = read_lines(row)
    assert market.bars["open"].iloc[0] == value
    assert "data.decimal=" in market.warnings[0]


def test_one_cell_with_the_other_decimal_mark_is_rejected(read_lines):
    with pytest.raises(DataError, match=r"line 2: close '11,5' .* decimal point"):
        read_lines(HEADER, '2024-01-02,10.5,12.5,9.5,"11,5",500')


@pytest.mark.parametrize("header", ["isin", "asset", "instrument_id"])
def test_identifier_separates_markets_only_if_times_repeat(tmp_path, header):
    path = tmp_path / "bars.csv"
    bars = make_random_walk(60)
    renamed = bars.assign(**{header: np.repeat(["A", "B", "C"], 20)})
    pd.concat([renamed, renamed[:10]]).to_csv(path)
    assert read_bars(path).index.equals(bars.index)
    assert list(read_markets(path)) == ["bars"]

    late_listing = make_random_walk(60, seed=1)[-10:]
    pd.concat([bars.assign(**{header: "A"}), late_listing.assign(**{header: "B"})]).to_csv(path)
    assert {name: len(market) for name, market in read_markets(path).items()} == {"A": 60, "B": 10}
