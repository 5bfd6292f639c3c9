"""Training progress, with an estimate of the remaining time."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from tsablate.execution.jobs import Job
from tsablate.study.jobs import FitJob

logger = logging.getLogger(__name__)
LOG_INTERVAL_SECONDS = 20

ProgressCallback = Callable[[float, str], None]  # takes the completed fraction and a description
ProgressDisplay = Callable[[], AbstractContextManager[ProgressCallback]]


@contextmanager
def log_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that logs the progress at most once in `LOG_INTERVAL_SECONDS`."""
    last_log_time = time.monotonic()

    def log_description(fraction: float, description: str) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info(description)

    yield log_description


@contextmanager
def track_progress(
    jobs: Sequence[Job], display: ProgressDisplay
) -> Iterator[Callable[[Job], None]]:
    """Open ``display``, and yield the function to call as each of ``jobs`` finishes."""
    total_cost = sum(job.metadata.cost for job in jobs)
    max_cost = max((job.metadata.cost for job in jobs), default=0)
    fit_count = sum(map(_is_member_fit, jobs))
    start_time = time.monotonic()
    finished_cost = 0.0
    finished_fit_count = 0

    def record_job(job: Job) -> None:
        nonlocal finished_cost, finished_fit_count
        finished_cost += job.metadata.cost
        finished_fit_count += _is_member_fit(job)
        description = f"{finished_fit_count}/{fit_count} fits" if fit_count else "predicting"
        if finished_cost >= max_cost:  # extrapolating from low-cost jobs alone is inaccurate
            remaining_ratio = max(total_cost - finished_cost, 0) / finished_cost
            seconds = round((time.monotonic() - start_time) * remaining_ratio)
            description += f", about {timedelta(seconds=seconds)} left"
        update_display(finished_cost / (total_cost or 1), description)

    with display() as update_display:
        update_display(0, f"0/{fit_count} fits")
        yield record_job


def _is_member_fit(job: Job) -> bool:
    """Return whether ``job`` fits a member. The baseline is not saved, so it has no suffix."""
    return isinstance(job, FitJob) and bool(job.member.suffix)
