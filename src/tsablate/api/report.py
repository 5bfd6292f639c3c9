"""Rebuild a study's report from the files in its directory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tsablate.errors import StorageError
from tsablate.report.markup import FIGURE_DIRECTORY
from tsablate.report.writing import write_report
from tsablate.storage.study_directory import read_record

# Matplotlib's root element, without the XML declaration that other SVG files begin with.
_FIGURE_PREFIX = b'<svg xmlns:xlink="http://www.w3.org/1999/xlink" width="'


def rebuild_report(directory: Path) -> Path:
    """Render the report of the study in ``directory``, and return the path of ``report.html``.

    The existing report is replaced only when the new one is complete.

    Raises
    ------
    StorageError
        If the stored tables are incomplete, or a non-report file would be overwritten.
    """
    record = read_record(directory)
    report_path = directory / "report.html"
    with TemporaryDirectory(prefix=".report-", dir=directory) as staging_name:
        staging_path = Path(staging_name)
        try:
            write_report(record, staging_path)
        except KeyError as error:
            raise StorageError(
                f"{directory} is missing a table, column or row that the report needs ({error}): "
                "run the study again, with the command in its manifest.json"
            ) from error
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(report_path)) from error
        # Move the figures first, so that the Markdown never links to a missing figure.
        sources = [*staging_path.glob(f"{FIGURE_DIRECTORY}/*"), *staging_path.glob("report.*")]
        destinations = {source: directory / source.relative_to(staging_path) for source in sources}
        for source, destination in destinations.items():
            if not _is_replaceable(destination, source, record.manifest.data.sha256):
                raise StorageError(
                    f"{destination} is not part of a tsablate report of this study, and would be "
                    "overwritten: move or delete it, then run the command again"
                )
        (directory / FIGURE_DIRECTORY).mkdir(exist_ok=True)
        for source, destination in destinations.items():
            source.replace(destination)
    return report_path


def _is_replaceable(destination: Path, replacement: Path, data_hash: str) -> bool:
    """Return whether ``destination`` is absent, or is from an earlier report of the same data."""
    if not destination.is_file():
        return not destination.exists()
    content = destination.read_bytes()
    if replacement.read_bytes().startswith(content):  # unchanged or truncated
        return True
    if destination.suffix == ".svg":
        return content.startswith(_FIGURE_PREFIX)
    return data_hash.encode() in content
