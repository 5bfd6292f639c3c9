"""Error conversion and bar validation, shared by the readers of all formats."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from tsablate.checksums import CorruptFileError
from tsablate.data.loading.source import hash_markets
from tsablate.data.markets import DEFAULT_MARKET_NAME, split_markets
from tsablate.errors import InputError


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[None]:
    """Convert an error from parsing or validating ``path`` to a `CorruptFileError`."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise CorruptFileError(path, error) from None


def parse_stored_markets(path: Path, bars: pd.DataFrame, sha256: str) -> dict[str, pd.DataFrame]:
    """Split the ``bars`` read from ``path`` by market, and verify them against ``sha256``."""
    markets = split_markets(bars) if "market" in bars else {DEFAULT_MARKET_NAME: bars}
    if not isinstance(bars.index, pd.DatetimeIndex) or hash_markets(markets) != sha256:
        raise CorruptFileError(path, "it does not match the data's hash in manifest.json")
    return markets
