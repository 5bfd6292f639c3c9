"""``tsablate cache``: show or clear the cached fits."""

from argparse import Namespace

from tsablate.api.cache import scan_cache


def run_command(arguments: Namespace) -> None:
    """Print the size of the cache, and clear it with ``--clear``."""
    directory, entry_count, byte_count = scan_cache(arguments.settings, arguments.clear)
    state = "cleared" if arguments.clear else "holds"
    print(f"{directory}: {state} {entry_count:,} entries, {byte_count / 1e6:,.1f} MB")
