"""The tour runs, and its committed outputs show without running it."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.display.support import EXAMPLES


def kinds_of_output(notebook):
    """For each code cell, the formats of its result."""
    return [
        {kind for output in cell.outputs for kind in output.get("data", ())}
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.mark.slow
def test_the_tour_runs_and_shows_what_is_committed():
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    committed = kinds_of_output(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": EXAMPLES}}).execute()
    assert kinds_of_output(notebook) == committed
    assert all(kinds & {"text/html", "image/svg+xml"} for kinds in committed)
