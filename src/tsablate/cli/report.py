"""``tsablate report``: rebuild a study's report without training."""

from argparse import Namespace
from pathlib import Path

from tsablate.api.report import rebuild_report


def run_command(arguments: Namespace) -> None:
    """Rebuild the report and print its path."""
    print(f"Report: {rebuild_report(Path(arguments.directory).expanduser())}")
