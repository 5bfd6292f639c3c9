"""Readers of earlier formats. Files are upgraded in memory, and never rewritten.

Format 1 has no checksums, so its files are checked against each other instead. Its index of
models is a plain list, without the spacing of the bars. It trained the LSTM with what is now
``lstm.labels_per_pass=1``.

Formats 1 and 2 label an unchanged price as down, which is now ``label.ties=down``. Their
forecasters store no reading settings, so those come from the study's manifest.

They inferred ``data.simultaneous_close`` for each pair of markets, and are read with ``true``. No
value changes: where they inferred false, the leakage check verified that the features have the same
values with and without the other market's bar of the same date.
"""

from tsablate.storage.migrations.manifests import get_legacy_read_settings
from tsablate.storage.migrations.method_changes import is_table_newer, list_method_changes

__all__ = ["get_legacy_read_settings", "is_table_newer", "list_method_changes"]
