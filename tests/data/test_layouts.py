"""Bars in a random layout round-trip exactly."""

import csv
import io

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sample_bars import assert_same_bars, make_random_walk, read_market

HEADERS = [
    None,
    ["time", "open", "high", "low", "close", "volume"],
    [" DATE ", " OPEN ", " HIGH ", " LOW ", " CLOSE ", " VOL "],
    ["Gmt time", "Open Price", "High Price", "Low Price", "Close/Last", "Volume (BTC)"],
    ["일시", "시가", "고가", "저가", "종가", "거래량"],
]
TIME_FORMATS = [
    "%Y-%m-%d %H:%M:%S", "%Y.%m.%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y%m%d %H%M%S",
    "%d.%m.%y %H:%M", "%b %d, %Y %H:%M", "%Y%m%d%H%M", "offset", "s", "ms", "us", "ns",
]  # fmt: skip
MARKS = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " ")]
TITLES = [[], ["https://example.com/prices"], ["Exported 2024-03-01, 10:15; all times UTC", ""]]


def format_times(times, time_format):
    if time_format == "offset":
        return [time.isoformat() for time in times.tz_convert("America/New_York")]
    if "%" in time_format:
        return times.strftime(time_format)
    return times.as_unit(time_format).asi8.astype(str)


def format_number(value, marks, currency):
    integer, fraction = np.format_float_positional(value, trim="0").split(".")
    decimal, thousands = marks
    return currency + f"{int(integer):,}".replace(",", thousands) + decimal + fraction


@st.composite
def generate_price_file(draw):
    def choose_option(*options):
        return draw(st.sampled_from(options))

    bars = make_random_walk(
        count=30,
        freq=choose_option("4h", "B", "W"),
        start=choose_option("2023-12-29", "2024-03-08"),
        seed=draw(st.integers(0, 99)),
        level=choose_option(2e-6, 1.1, 995.0, 64_000.0),
    )
    header = choose_option(*HEADERS)
    marks = choose_option(*MARKS)
    currency = choose_option("", "$")
    columns = [format_times(bars.index, choose_option(*TIME_FORMATS))]
    columns += [
        [format_number(v, marks, currency) for v in bars[name]] for name in bars.columns[:4]
    ]
    columns += [[format_number(value, marks, "") for value in bars["volume"]], ["a, b"] * len(bars)]
    rows = list(zip(*columns, strict=True))[:: choose_option(1, -1)]
    if header:
        order = draw(st.permutations(range(len(columns))))
        rows = [[row[index] for index in order] for row in [[*header, "Note"], *rows]]
    text = io.StringIO(newline="")
    ending = choose_option("\n", "\r\n", "\r")
    text.writelines(title + ending for title in choose_option(*TITLES))
    quoting = choose_option(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    separator = choose_option(",", ";", "\t", "|")
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(rows)
    return bars, text.getvalue().encode(choose_option("utf-8", "utf-8-sig", "utf-16", "cp949"))


@settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(price_file=generate_price_file())
def test_any_layout_reads_back_exactly(tmp_path, price_file):
    bars, content = price_file
    path = tmp_path / "bars.csv"
    path.write_bytes(content)
    assert_same_bars(read_market(path).bars, bars)
