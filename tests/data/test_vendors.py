"""Synthetic bars in the headers, encodings and layouts of vendors around the world."""

import json

import pytest
from sample_bars import assert_same_bars, make_random_walk, read_market, write_lines

from tsablate import read_bars
from tsablate.errors import DataError

BARS = make_random_walk(60, "B").round(2)


def format_rows(separator=",", date_format="%Y-%m-%d", bars=BARS):
    return bars.to_csv(sep=separator, header=False, date_format=date_format).splitlines()


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("日付,始値,高値,安値,終値,出来高", "cp932"),
        ("日期,开盘价,最高价,最低价,收盘价,成交量(手)", "utf-8"),
        ("日期,開盤價,最高價,最低價,收盤價,成交股數", "big5"),
        ("일자,시가,고가,저가,종가,거래량", "cp949"),
        ("Дата,Откр.,Макс.,Мин.,Цена,Объём", "utf-8-sig"),
        ("Fecha,Apertura,Máximo,Mínimo,Último,Vol.", "utf-8"),
        ("Tarih,Açılış,Yüksek,Düşük,Şimdi,Hac.", "utf-16"),
        ("Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen", "ascii"),
        ("Date,Open Price,High Price,Low Price,Close Price,No.of Shares", "ascii"),
        ("DATE,OPEN_PRICE,HIGH_PRICE,LOW_PRICE,CLOSE_PRICE,TTL_TRD_QNTY", "ascii"),
        ("data.date,data.open,data.high,data.low,data.close,data.volume", "ascii"),
    ],
)
def test_header_reads_without_settings(tmp_path, header, encoding):
    assert_same_bars(
        read_bars(write_lines(tmp_path, header, *format_rows(), encoding=encoding)), BARS
    )


def test_other_quantities_are_not_the_volume(tmp_path):
    header = "Date,Open,High,Low,Close,Deliverable Quantity,Total Trade Quantity"
    bars = BARS.assign(volume=7.0, total=BARS["volume"])
    assert_same_bars(read_bars(write_lines(tmp_path, header, *format_rows(bars=bars))), BARS)


def test_gbk_file_with_a_name_on_each_row(tmp_path):
    header = "名称,日期,开盘价,最高价,最低价,收盘价,成交量"
    path = write_lines(
        tmp_path, header, *(f"中国银行,{row}" for row in format_rows()), encoding="gbk"
    )
    assert_same_bars(read_bars(path), BARS)


def test_encoding_setting_overrides_detection(tmp_path):
    path = write_lines(
        tmp_path, "Дата,Откр.,Макс.,Мин.,Цена,Объём", *format_rows(), encoding="koi8-r"
    )
    assert_same_bars(read_market(path, encoding="koi8-r").bars, BARS)
    for encoding in ("utf-8", "no-such", "hex", "latin-1"):
        with pytest.raises(DataError, match=r"data\.encoding="):
            read_market(path, encoding=encoding)


def test_wrongly_decoded_number_names_the_encoding_setting(tmp_path):
    lines = ["date,open,high,low,close", "2024-01-02,£10,£12,£9,£11"]
    path = write_lines(tmp_path, *lines, encoding="cp1252")
    with pytest.raises(DataError, match=r"line 2: open .*data\.encoding="):
        read_market(path, encoding="cp1250")


@pytest.mark.parametrize("date_format", ["%y%m%d", "%d%m%y", "%Y%m%d"])
def test_finam_date_and_compact_time_columns(tmp_path, date_format):
    header = "<TICKER>;<PER>;<DATE>;<TIME>;<OPEN>;<HIGH>;<LOW>;<CLOSE>;<VOL>"
    lines = format_rows(",", f"SBER|D|{date_format}|000000")
    lines = [line.replace(",", ";").replace("|", ";") for line in lines]
    assert_same_bars(read_bars(write_lines(tmp_path, header, *lines)), BARS)
    assert_same_bars(read_bars(write_lines(tmp_path, *lines)), BARS)


def test_krakens_average_price_is_not_the_volume(tmp_path):
    candles = [
        [time.value // 10**9, *map(str, [*prices, sum(prices) / 4, volume]), 12]
        for time, *prices, volume in BARS.itertuples()
    ]
    response = json.dumps({"error": [], "result": {"XETHZEUR": candles, "last": 1}})
    assert_same_bars(read_bars(write_lines(tmp_path, response, name="ohlc.json")), BARS)


def test_full_width_digits_are_parsed_and_other_digits_are_rejected(tmp_path):
    header = "date,open,high,low,close"
    first = "2024-01-02,10,12,9,11"
    bars = read_bars(write_lines(tmp_path, header, first, "2024-01-03,１１,１２．５,9,11"))
    assert bars.iloc[1].tolist() == [11, 12.5, 9, 11, 0]
    with pytest.raises(DataError, match=r"line 3: open .* is not a number"):
        read_bars(write_lines(tmp_path, header, first, "2024-01-03,١١,12,9,11"))


@pytest.mark.parametrize("time", ["２０２４０１０３", "２４０１０３", "１７０４２４００００"])
def test_time_in_non_ascii_digits_is_rejected_by_line(tmp_path, time):
    path = write_lines(tmp_path, "date,open,high,low,close", f"{time},10,12,9,11")
    with pytest.raises(DataError, match="line 2"):
        read_bars(path)
