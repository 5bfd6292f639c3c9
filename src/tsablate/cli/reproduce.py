"""``tsablate reproduce``: retrain a study without the cache, and check its results."""

from argparse import Namespace
from pathlib import Path

from tsablate.api.reproduction import reproduce_study
from tsablate.cli.output import show_progress


def run_command(arguments: Namespace) -> None:
    """Print the differences from the stored study. Exit with 1 unless the results match."""
    directory = Path(arguments.directory).expanduser()
    result = reproduce_study(directory, arguments.settings, arguments.trust_code, show_progress)
    for name, table in result.tables.items():
        print(f"{name}.csv: {list(table.values()).count(None)} columns match")
        for difference in filter(None, table.values()):
            print(f"  {difference}")
    changes = result.environment_changes
    print("The environment differs:" if changes else "The code and libraries are the same.")
    for name, (stored_version, current_version) in changes.items():
        print(f"  {name}: {stored_version or 'absent'} then, {current_version or 'absent'} now")
    if not result.is_reproduced:
        print("Not reproduced.")
        raise SystemExit(1)
    print("Reproduced: every value matches.")
