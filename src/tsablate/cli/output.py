"""The terminal output of the commands that train or evaluate."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tsablate.api.progress import ProgressCallback, log_progress
from tsablate.report.terminal import print_summary
from tsablate.study.record import StudyRecord


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Show a progress bar on standard error if that is a terminal, and log lines otherwise."""
    console = Console(stderr=True)
    if not console.is_terminal:
        with log_progress() as callback:
            yield callback
        return
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction, text: bar.update(task, completed=fraction, description=text)


def print_study_summary(record: StudyRecord, tracking: bool) -> None:
    """Print the results and, with ``tracking``, the command that opens them in MLflow."""
    print_summary(record, Console(highlight=False))
    if tracking:
        print("Compare the runs in MLflow: tsablate ui")
