"""Publish a study or comparison: store the tables, render the report, log to MLflow."""

from dataclasses import replace

from tsablate.errors import ServiceError
from tsablate.report.headline import build_run_notes
from tsablate.storage.study_directory import (
    OutputDirectory,
    reserve_output_directory,
    wrap_write_errors,
    write_record,
)
from tsablate.study.record import StudyRecord
from tsablate.tracking.tracker import RunLoggingError, Tracker


def publish_evaluation(record: StudyRecord, out: str | None, tracker: Tracker) -> StudyRecord:
    """Reserve the directory ``out`` and publish ``record``, for a command without training."""
    with reserve_output_directory(out, record.manifest.name) as output_directory:
        return publish_record(record, output_directory, tracker)


def publish_record(
    record: StudyRecord, output_directory: OutputDirectory, tracker: Tracker
) -> StudyRecord:
    """Write the tables and the report of ``record``, and log them to MLflow.

    The staging directory is renamed after logging, so that a study that is killed during logging
    can be rerun with the same ``out=``.

    Returns
    -------
    StudyRecord
        ``record``, with ``folder`` set to the output directory.

    Raises
    ------
    ServiceError
        If logging fails. If the MLflow store could be opened, the results are saved first.
    """
    from tsablate.report.writing import write_report  # Matplotlib is slow to import

    final_path = output_directory.final_path
    staging_path = output_directory.staging_path
    record = replace(record, folder=final_path)
    with wrap_write_errors(final_path):
        write_record(record, staging_path)
    try:
        with (
            tracker.log_study(record, staging_path, build_run_notes(record)),
            wrap_write_errors(final_path),
        ):
            write_report(record, staging_path)
    except RunLoggingError as error:
        output_directory.finalize_directory()
        raise ServiceError(
            f"the results are saved in {final_path}, but MLflow logging failed: {error}"
        ) from error
    output_directory.finalize_directory()
    return record
