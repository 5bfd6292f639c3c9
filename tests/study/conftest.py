import factories
import pytest


@pytest.fixture
def worker_processes():
    """Request real workers instead of `in_process_jobs`."""


@pytest.fixture(autouse=True)
def in_process_jobs(request):
    if "worker_processes" in request.fixturenames:
        yield
    else:
        with factories.run_jobs_in_process():
            yield
