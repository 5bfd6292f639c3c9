"""The methods that changed between formats, which explain differences in `tsablate reproduce`."""

from tsablate.study.manifest import Manifest
from tsablate.study.record import VERDICT_TABLES

# By table: the first format that had it.
_FIRST_FORMATS = dict.fromkeys(("equity", "costs", "markets", "market_effects", "importance"), 2)
_TRADING_COLUMN_WORDS = ("return", "sharpe", "drawdown", "win_rate", "turnover", "bps", "trades")
_MARGIN_COLUMNS = ("low", "high", "period_margin", "seed_margin", "verdict")


def is_table_newer(manifest: Manifest, table: str) -> bool:
    """Check whether ``table`` was introduced after the manifest's format."""
    return manifest.format_version < _FIRST_FORMATS.get(table, 1)


def list_method_changes(manifest: Manifest, table: str, column: str = "") -> list[str]:
    """List the changes of method since the manifest's format that affect a stored column.

    Parameters
    ----------
    manifest
        The stored study's manifest.
    table
        The table's name, without a suffix.
    column
        The column's name, or empty for changes that affect the number of rows.
    """
    depends_on_margins = table in VERDICT_TABLES and column in _MARGIN_COLUMNS
    sample_definitions = {
        (str(manifest.features[version]), str(spans)) for version, spans in manifest.splits.items()
    }
    since_format_1 = {
        "margins now allow for an edge that drifts slowly": depends_on_margins,
        "verdicts now include equivalent, and a ruined seed no longer voids one": (
            table in VERDICT_TABLES and column in (*_MARGIN_COLUMNS, "difference")
        ),
        "blocks now follow the horizons of the versions compared, not the study's longest": (
            depends_on_margins and len(set(map(manifest.get_horizon, manifest.versions))) > 1
        ),
        "each version's baselines now have its own features and rows": (
            table.startswith("baseline") and len(sample_definitions) > 1
        ),
    }
    is_annualised = "sharpe" in column or "turnover" in column
    is_effect = table in (*VERDICT_TABLES, "market_effects") and bool(column)
    since_format_2 = {
        "Sharpe ratios and turnover now count bars per year within the traded period only": (
            is_annualised or is_effect
        ),
        "orders now wait at locked price limits, if the bars have any": (
            is_effect or any(word in column for word in _TRADING_COLUMN_WORDS)
        ),
        "ADASYN now adds at most the requested rows": any(
            version.use_smote and version.resampler.name == "adasyn"
            for version in (manifest.config.versions.values() if manifest.config else ())
        ),
    }
    return [
        text
        for last_format, changes in ((1, since_format_1), (2, since_format_2))
        for text, applies in changes.items()
        if applies and manifest.format_version <= last_format
    ]
