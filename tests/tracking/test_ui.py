"""``tsablate ui``: in a browser, and as a tracking server with and without MLflow 3's endpoints."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import chdir, contextmanager
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from report_records import make_pooled_record
from tracking_support import SMALL_RUN_COUNT, check_store, copy_store, log_study
from werkzeug.exceptions import NotFound
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server

from tsablate.cli.ui import serve_ui
from tsablate.errors import ConfigError, ServiceError, StorageError
from tsablate.tracking.store import WRITER_TAG, locate_store, open_store, suppress_mlflow_logs
from tsablate.tracking.tracker import RunLoggingError

MLFLOW_3_ENDPOINTS = "logged-models|runs/outputs"


@contextmanager
def start_ui(working_directory):
    """Yield the server's process and its base URL."""
    command = [sys.executable, "-m", "tsablate", "ui"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=working_directory, text=True, **pipes) as process:
        try:
            link = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/latest", link)
            yield process, link.removesuffix("/latest")
        finally:
            process.kill()


@pytest.fixture(scope="module")
def moved_directory(post_study, tmp_path_factory):
    """Copy the default study's store to a path that must be escaped in a URI."""
    directory = tmp_path_factory.mktemp("moved") / "50% of 한글?"
    copy_store(post_study, directory)
    return directory


@pytest.fixture(scope="module")
def server(moved_directory):
    with start_ui(moved_directory) as process_and_url:
        yield process_and_url


@pytest.fixture
def server_url(server):
    return server[1]


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None and os.environ.get("CI") != "true":
        pytest.skip("requires chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser, server_url):
    """Open a page with empty local storage. A request to any other origin is aborted, and fails."""
    external_urls = []

    def reject_request(route):
        external_urls.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1600, "height": 900}) as context:
        context.route(re.compile(f"^(?!{re.escape(server_url)}/)"), reject_request)
        yield context.new_page()
    assert external_urls == []


def find_latest_run(working_directory):
    with chdir(working_directory), open_store(locate_store()) as store:
        return store.find_latest_study().info


@pytest.mark.slow
def test_link_leads_to_a_comparison_of_the_versions(page, server_url, post_study):
    def find_row(name):
        return page.locator("tr", has=page.get_by_text(name, exact=True))

    page.set_viewport_size({"width": 1600, "height": 1400})
    page.goto(f"{server_url}/latest")
    page.get_by_role("link", name="v2.3_smote", exact=True).first.wait_for()
    page.locator(".ag-header-select-all input:visible").first.click()
    page.get_by_role("button", name="Compare").click()
    page.get_by_text("Comparing 6 Runs").wait_for()
    versions = sorted(post_study.manifest.versions)
    expect(find_row("Run Name:").locator("td")).to_have_text(versions)
    expect(find_row("Version").locator("td")).to_have_text(versions)
    use_smote = ["false", "true", "true", "false", "false", "true"]
    expect(find_row("ablated/use_smote").locator("td")).to_have_text(use_smote)
    expect(find_row("ablated/use_smote")).to_be_in_viewport()
    for mean in post_study.metrics.groupby("version")["accuracy"].mean():
        cells = page.get_by_role("grid").get_by_text(f"{round(mean, 3):g}", exact=True)
        expect(cells.first).to_be_visible()


@pytest.fixture
def log_later_study(moved_directory, tmp_path):
    """Yield a function that logs a second study to the server's store. Teardown deletes it."""
    first_run_id = find_latest_run(moved_directory).run_id
    with chdir(moved_directory):
        yield lambda: log_study(make_pooled_record({"old": 0.5, "new": 0.3}, 5), tmp_path)
        with open_store(locate_store()) as store:
            if (run_id := store.find_latest_study().info.run_id) != first_run_id:
                store.client.delete_run(run_id)


@pytest.mark.slow
def test_link_opens_the_latest_study_and_its_columns_persist(page, server_url, log_later_study):
    def assert_columns_are_visible():
        expect(page.get_by_text("worse against old in accuracy")).to_be_visible(timeout=30_000)
        expect(page.locator(".ag-header-cell", has_text="total_return")).to_be_visible()

    page.goto(f"{server_url}/latest")
    page.get_by_role("link", name="v2.3_smote", exact=True).first.wait_for()
    log_later_study()
    page.goto(f"{server_url}/latest")
    assert_columns_are_visible()
    page.reload()
    assert_columns_are_visible()
    page.get_by_role("link", name="new", exact=True).first.click()
    page.get_by_text("are after costs of 5 bp a fill").first.wait_for()
    page.go_back()
    assert_columns_are_visible()


@pytest.mark.slow
def test_report_navigation_works_in_the_artifact_viewer(page, server_url, moved_directory):
    run = find_latest_run(moved_directory)
    run_url = f"{server_url}/#/experiments/{run.experiment_id}/runs/{run.run_id}"
    page.goto(f"{run_url}/artifacts/report.html")
    report = page.frame_locator("iframe.mlflow-html-iframe")
    report.get_by_role("link", name="Trading").click()
    expect(report.get_by_role("heading", name="Trading")).to_be_in_viewport()


def test_moved_store_serves_its_report(server_url, moved_directory, post_study):
    run = find_latest_run(moved_directory)
    assert run.artifact_uri.startswith(moved_directory.as_uri())
    with urlopen(f"{server_url}/get-artifact?path=report.html&run_uuid={run.run_id}") as response:
        assert response.read() == (post_study.folder / "report.html").read_bytes()


def test_server_is_one_process_on_loopback_and_rejects_other_host_headers(server):
    popen, url = server
    process = psutil.Process(popen.pid)
    assert process.children() == []
    listeners = [item for item in process.net_connections() if item.status == "LISTEN"]
    assert {tuple(item.laddr) for item in listeners} == {("127.0.0.1", urlsplit(url).port)}
    with pytest.raises(HTTPError, match="403"):
        urlopen(Request(f"{url}/", headers={"Host": "elsewhere.invalid"}))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="requires signals")
def test_second_server_uses_another_port_and_exits_cleanly(server_url, moved_directory):
    with start_ui(moved_directory) as (process, second_url):
        assert second_url != server_url
        assert "on a simulated market" in process.stdout.readline()
        assert "Ctrl-C" in process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_directory_without_a_store_raises_and_stays_empty(project):
    with pytest.raises(StorageError, match=r"mlflow\.db.*`tsablate study`"):
        serve_ui(None)
    assert list(project.iterdir()) == []


def test_occupied_or_invalid_port_raises(moved_directory, monkeypatch):
    monkeypatch.chdir(moved_directory)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(ServiceError, match=f"port {port} .*--port"):
            serve_ui(port)
    with pytest.raises(ConfigError, match="--port 70000"):
        serve_ui(70_000)


@pytest.fixture
def study_directory(small_study, project, monkeypatch):
    """Copy the small study's files, and select an experiment that is unique to this test."""
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", project.name)
    return shutil.copytree(small_study.folder, project / "study")


def search_runs(run_filter=""):
    from mlflow import MlflowClient

    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    return client.search_runs([experiment.experiment_id], run_filter)


def list_statuses():
    return [run.info.status for run in search_runs()]


def test_tracking_uri_sends_the_runs_to_a_server(
    server_url, small_study, study_directory, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_url)
    log_study(small_study, study_directory)
    assert capsys.readouterr() == ("", "")
    assert not (study_directory.parent / "mlruns" / "mlflow.db").exists()
    serve_ui(None)
    experiment_id = search_runs()[0].info.experiment_id
    assert f"{server_url}/#/experiments/{experiment_id}/runs?" in capsys.readouterr().out


@pytest.fixture
def blocked_endpoints(server_url, study_directory, monkeypatch):
    """Patterns of the paths for which a proxy of the server returns 404, as MLflow 2.22 does."""
    patterns = [MLFLOW_3_ENDPOINTS]
    forward_request = ProxyMiddleware(NotFound(), {"/api/": {"target": server_url}}, timeout=60)

    def handle_request(environ, start_response):
        is_blocked = re.search("|".join(patterns), environ["PATH_INFO"])
        return (NotFound() if is_blocked else forward_request)(environ, start_response)

    proxy = make_server("127.0.0.1", 0, handle_request, threaded=True)
    with proxy, suppress_mlflow_logs():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{proxy.port}")
        threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.02}).start()
        yield patterns
        proxy.shutdown()


def test_mlflow_2_server_stores_models_as_run_artifacts(
    blocked_endpoints, small_study, study_directory
):
    import mlflow

    log_study(small_study, study_directory)
    assert list_statuses() == ["FINISHED"] * SMALL_RUN_COUNT
    (run,) = search_runs("run_name = 'v2.3'")
    assert run.data.tags["model_uri"] == f"runs:/{run.info.run_id}/model"
    model = mlflow.pyfunc.load_model(run.data.tags["model_uri"])
    actual = model.predict(small_study.bars.reset_index()).set_index("time")
    expected = small_study.predictions.query("version == 'v2.3' and seed == 0")
    np.testing.assert_allclose(actual.loc[expected["time"], "p"], expected["p"], atol=1e-6)


def test_failure_on_an_mlflow_2_server_ends_the_runs(
    blocked_endpoints, small_study, study_directory
):
    blocked_endpoints.append("runs/set-tag")
    with pytest.raises(RunLoggingError, match="runs/set-tag"):
        log_study(small_study, study_directory)
    assert list_statuses() == ["FAILED"] * 2


def test_run_that_cannot_be_ended_does_not_block_a_later_study(blocked_endpoints):
    with open_store(locate_store()) as store:
        store.client.create_run(store.experiment_id, tags={WRITER_TAG: store.location.writer_id})
    blocked_endpoints.append("runs/update")
    check_store()
    assert list_statuses() == ["RUNNING"]
    blocked_endpoints.pop()
    check_store()
    assert list_statuses() == ["KILLED"]
