import pytest
from factories import run_jobs_in_process


@pytest.fixture
def in_process_workers():
    with run_jobs_in_process():
        yield
