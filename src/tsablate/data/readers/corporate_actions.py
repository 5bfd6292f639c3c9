"""Detection of the columns of splits, dividends, adjustment factors and futures contracts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsablate.data.readers.parsing import headers
from tsablate.data.readers.parsing.tables import TextTable

# The keys of these columns in `MarketRows`. Messages use them as noun phrases.
SPLIT = "the split"
OLD_SHARES = "the split's old shares"
DIVIDEND = "the dividend"
FACTOR = "the adjustment factor"
CONTRACT = "the contract"
# The layouts of Alpha Vantage, Quandl, Tiingo and Tushare, whose OHLC prices are unadjusted.
_UNADJUSTED_LAYOUT_HEADERS = {
    SPLIT: "splitcoefficient splitratio splitfactor",
    DIVIDEND: "dividendamount exdividend divcash",
    FACTOR: "adjfactor",
}
_OTHER_HEADERS = {
    SPLIT: "stocksplits stocksplit splits split splitcoef 분할비율 액면분할",
    DIVIDEND: "dividends dividend divamt cashdividend cashdividends cashdiv dividendpershare "
    "배당금 주당배당금 现金分红",
    FACTOR: "adjustmentfactor adjustfactor adjustingfactor cumadjfactor cumulativeadjustmentfactor "
    "priceadjustmentfactor pricefactor cumulativefactor cfacpr hfqfactor qfqfactor "
    "backadjustfactor foreadjustfactor factor 수정계수 复权因子",
}
_CONTRACT_HEADER = re.compile(
    "(futures?|front|active|current|dominant|main|lead|near|nearby|underlying)*"
    "(contract|expiry|expiration|expires?|delivery|maturity)+"
    "(code|name|symbol|ticker|id|year|month|date)*"
    "|front(month)?|expdate|lasttrad(e|ing)da(te|y)(orcontractmonth)?|localsymbol|instrumentid"
    "|mappingtscode|dominantid|월물|만기일?|合约|合约代码|主力合约|交割月份?|到期日|限月"
)
_RATIO_SEPARATOR = r"\s*(?::|/|-?for-?)\s*"
_FUTURES_CODE = r"\w{1,4}[FGHJKMNQUVXZ]\d{1,4}|[A-Za-z]{1,2}\d{3,4}(\.\w+)?"


@dataclass(frozen=True)
class ActionColumn:
    """A column of corporate actions or contracts."""

    index: int
    label: str
    is_applied: bool | None  # whether the vendor has adjusted the prices for it; None if unknown


def find_action_columns(
    table: TextTable, role_indices: Mapping[str, int]
) -> dict[str, ActionColumn]:
    """Find the action columns by key. The result is empty if ``table`` has adjusted prices."""
    close_header = table.header[role_indices["close"]]
    adj_close = role_indices.get("adj_close")
    has_adj_close = adj_close is not None and table.get_cells(adj_close).count()
    if has_adj_close or headers.is_adjusted_header(close_header):
        return {}
    ticker = headers.get_qualifier(close_header)
    indices = {}
    for index, name in enumerate(map(_normalize_action_header, table.header)):
        if index not in role_indices.values():
            indices[name.removesuffix(ticker)] = index
            indices[name.removeprefix(ticker)] = index
    is_yfinance_layout = {"dividends", "stocksplits"} <= set(indices)
    columns = {}
    for key, other_names in _OTHER_HEADERS.items():
        unadjusted_names = _UNADJUSTED_LAYOUT_HEADERS[key].split()
        for name in (*unadjusted_names, *other_names.split()):
            if name in indices and _is_mostly_numeric(table.get_cells(indices[name])):
                is_known_layout = is_yfinance_layout or name in unadjusted_names
                is_applied = is_yfinance_layout if is_known_layout else None
                label = table.format_column_label(indices[name])
                columns[key] = ActionColumn(indices[name], label, is_applied)
                break
    if contracts := [i for name, i in indices.items() if _CONTRACT_HEADER.fullmatch(name)]:
        # Prefer the column with the fewest distinct values, unless it is constant.
        index = min(contracts, key=lambda i: table.get_cells(i).nunique() - 1 or np.inf)
        columns[CONTRACT] = ActionColumn(index, table.format_column_label(index), None)
    return columns


def is_action_header(header: str) -> bool:
    """Return whether ``header`` may denote an adjusted close, a corporate action or a contract."""
    name = _normalize_action_header(header)
    names = " ".join([*_UNADJUSTED_LAYOUT_HEADERS.values(), *_OTHER_HEADERS.values()]).split()
    return bool(
        headers.has_role(header, "adj_close") or name in names or _CONTRACT_HEADER.fullmatch(name)
    )


def _normalize_action_header(header: str) -> str:
    return headers.normalize_name(header).lstrip("0123456789")  # Alpha Vantage numbers its columns


def _is_mostly_numeric(cells: pd.Series) -> bool:
    """Return whether most ``cells`` contain a digit, unlike a "split" column of train and test."""
    return bool(cells.str.contains(r"\d").sum() > cells.count() / 2)


def get_action_cells(table: TextTable, columns: Mapping[str, ActionColumn]) -> dict[str, pd.Series]:
    """Return the text of ``columns``, with a ratio such as 3:2 as `SPLIT` and `OLD_SHARES`."""
    cells = {key: table.get_cells(column.index) for key, column in columns.items()}
    if SPLIT in cells and (is_ratio := cells[SPLIT].str.contains(_RATIO_SEPARATOR)).any():
        denominators = cells[SPLIT].str.replace(f"^.*?{_RATIO_SEPARATOR}", "", regex=True)
        cells[OLD_SHARES] = denominators.where(is_ratio)
        cells[SPLIT] = cells[SPLIT].str.replace(f"{_RATIO_SEPARATOR}.*", "", regex=True)
    return cells


def encode_contracts(cells: pd.DataFrame) -> dict[str, np.ndarray]:
    """Encode each row's contract, or futures ticker, as a float under the key `CONTRACT`.

    An empty cell is NaN. The result is empty if ``cells`` has no contracts.
    """
    codes, names = pd.factorize(cells.get(CONTRACT, cells.get("ticker", cells["time"][:0])))
    if CONTRACT in cells or (len(names) > 1 and names.str.fullmatch(_FUTURES_CODE).all()):
        # A hash of the text is equal across separately parsed files. 53 bits fit in a float.
        hashes = pd.util.hash_array(names.to_numpy(object)) >> 11
        return {CONTRACT: np.r_[hashes, np.nan][codes]}
    return {}
