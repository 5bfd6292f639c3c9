"""Run the example notebook in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "dataframe_to_verdict.ipynb"


@pytest.mark.slow
def test_example_notebook_displays_verdicts_and_signals(project):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=600).execute(cwd=str(project))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    displays = [output.data for output in outputs if "data" in output]
    study, confirmation = (data for data in displays if data["text/plain"].startswith("<Study"))
    assert "<td>better</td>" in study["text/html"]
    assert "<td>better</td>" in confirmation["text/html"]
    assert "Nothing was trained" in confirmation["text/html"]
    assert "signal" in displays[-1]["text/plain"]
