"""The known column names of each role, and the classification of headers."""

import re
import unicodedata
from dataclasses import dataclass

from tsablate.data.readers.parsing.timezones import split_zone

# Names are normalised with `normalize_name`, and listed in order of precedence.
_HEADERS_BY_ROLE = {
    "time": "opentime timeopen starttime timeperiodstart windowstart "
    "candledatetimeutc datetime datetimeutc 일시 date 날짜 "
    "일자 거래일 거래일자 기준일 기준일자 년월일 tradedate tradingdate tradingday dtyyyymmdd "
    "timestamp time 시간 시각 체결시간 체결시각 gmttime utctime timeutc localtime unix unixtime "
    "unixtimestamp epoch tsevent ts dt t day week month begin start candledatetimekst closetime "
    "timeclose",
    "clock": "hour timeofday",
    "open": "open openprice openingprice priceopen opening pxopen 시가 시작가 오픈 o",
    "high": "high highprice highestprice pricehigh highest pxhigh 고가 최고가 h",
    "low": "low lowprice lowestprice pricelow lowest pxlow 저가 최저가 l",
    "close": "close closeprice closingprice priceclose closing closelast 종가 last lastprice "
    "pxlast latest tradeprice 현재가 price settle c",
    "adj_close": "adjclose adjustedclose closeadj adjcloseprice adjustedcloseprice adjusted "
    "closeadjusted adjustmentclose adjprice adjustedprice 수정종가 수정주가 splitadjustedclose",
    "volume": "volume vol 거래량 realvolume basevolume volumefrom candleacctradevolume totalvolume "
    "volumetraded tradedvolume totaltradedquantity sharestraded pxvolume tickvolume tickvol v",
    "ticker": "ticker symbol symbols 종목코드 티커 code pair instrument market 종목명 종목 name",
}
# These match only a whole header: "data" in "data.open" is not a date, and "Deliverable Quantity"
# is not the volume. They are from Asian and Russian vendors, and Investing.com's national sites.
_EXACT_HEADERS_BY_ROLE = {
    "time": "日時 日付 年月日 日期 交易日期 交易日 时间 時間 交易时间 дата datum fecha data tarih "
    "tanggal ngày traddt chtimestamp",
    "clock": "時刻 время uhrzeit zeit hora heure ora czas",
    "open": "始値 开盘价 开盘 開盤價 開盤 开市 開市 откр открытие ценаоткрытия eröffn eröffnung "
    "erster apertura abertura ouv ouverture otwarcie açılış pembukaan mở opnpric",
    "high": "高値 最高价 最高 最高價 高 макс максимум hoch máximo máxima massimo haut plushaut "
    "najwyzszy najwyższy yüksek tertinggi cao max hghpric",
    "low": "安値 最低价 最低 最低價 低 мин минимум tief mínimo mínima minimo bas plusbas najnizszy "
    "najniższy düşük terendah thấp min lwpric",
    "close": "終値 收盘价 收盘 收盤價 收盤 收市 закр закрытие ценазакрытия schlusskurs "
    "cierre fechamento chiusura clôture zamkniecie zamknięcie kapanış clspric цена zuletzt "
    "último ultimo dernier ostatnio şimdi terakhir lầncuối",
    "adj_close": "終値調整値 終値調整 調整後終値 调整后收盘价 复权收盘价",
    "volume": "出来高 売買高 成交量 交易量 成交股數 объём объем volumen wolumen hac hacim kl "
    "totaltradequantity totaltradedqty tradedquantity tradedqty tottrdqty ttltrdqnty ttltradgvol "
    "noofshares noofshrs numberofshares quantity qty",
    "ticker": "銘柄コード コード 股票代码 证券代码 代码 тикер tscode tckrsymb",
}
# A series subdivides a ticker, by exchange or share class for example.
ROLES = (*_HEADERS_BY_ROLE, "series")
# Qualifiers that distinguish the prices of one market, and so are not tickers.
PRICE_QUALIFIERS = frozenset(
    ["bid", "ask", "offer", "mid", "adj", "adjusted", "raw", "unadj", "unadjusted"]
)
# In a table with a date column, a short number under one of these headers is a time of day.
CLOCK_HEADERS = (
    *("time", "시간", "시각", "체결시간", "체결시각", "时间", "時間"),
    *_HEADERS_BY_ROLE["clock"].split(),
    *_EXACT_HEADERS_BY_ROLE["clock"].split(),
)
_ROLE_BY_HEADER = {
    name: (role, rank)
    for role, names in _HEADERS_BY_ROLE.items()
    for rank, name in enumerate(names.split())
}
_ROLE_BY_EXACT_HEADER = _ROLE_BY_HEADER | {
    name: (role, rank)
    for role, names in _EXACT_HEADERS_BY_ROLE.items()
    for rank, name in enumerate(names.split(), len(_HEADERS_BY_ROLE[role].split()))
}


@dataclass(frozen=True)
class HeaderMatch:
    """The classification of a header."""

    role: str
    rank: int  # lower takes precedence
    qualifier: str  # the rest of the header, such as the ticker in "Close AAPL"


def normalize_name(name: str) -> str:
    """Remove case, spaces and punctuation from a header or ticker."""
    return "".join(_split_words(name))


def _split_words(header: str) -> list[str]:
    spaced_header = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", header))
    return re.findall(r"[^\W_]+", spaced_header.casefold())


def classify_header(header: str) -> HeaderMatch | None:
    """Match ``header`` to a known name, with an optional unit, time zone or qualifier."""
    base_header = re.sub(r"^\d+[a-z]?\.\s+", "", header)
    unitless_header = re.sub(r"(?<=\w)\s*[(\[].*[)\]]$", "", base_header)
    for penalty, name in ((0, normalize_name(base_header)), (100, normalize_name(unitless_header))):
        if name in _ROLE_BY_EXACT_HEADER:
            role, rank = _ROLE_BY_EXACT_HEADER[name]
            return HeaderMatch(role, rank + penalty, "")
    role, rank = _ROLE_BY_EXACT_HEADER.get(normalize_name(split_zone(base_header)[0]), ("", 0))
    if role in ("time", "clock"):
        return HeaderMatch(role, rank + 100, "")
    words = _split_words(base_header)[:8]
    pairs = [("".join(words[:i]), "".join(words[i:])) for i in range(1, len(words))]
    splits = [*reversed(pairs), *((end, start) for start, end in pairs)]
    # One-letter names have the lowest precedence: in "V Close", V is a ticker.
    for name, qualifier in sorted(splits, key=lambda split: len(split[0]) == 1):
        if name in _ROLE_BY_HEADER:
            return HeaderMatch(*_ROLE_BY_HEADER[name], qualifier)
    return None


def get_qualifier(header: str) -> str:
    """Return the part of ``header`` other than its known name, or an empty string."""
    return match.qualifier if (match := classify_header(header)) else ""


def is_adjusted_header(header: str) -> bool:
    """Return whether ``header`` contains a word for "adjusted"."""
    return re.search("(?<!un)(?<!non)adj|수정|調整|调整|复权", normalize_name(header)) is not None


def has_role(header: str, role: str) -> bool:
    """Return whether ``header`` denotes ``role``, without a qualifier."""
    match = classify_header(header)
    return match is not None and match.role == role and not match.qualifier
