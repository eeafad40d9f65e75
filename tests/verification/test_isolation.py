import tempfile
from contextlib import closing

import pytest

import irfront
from irfront.verification.backend.adapter import BackendFailure
from irfront.verification.backend.isolation import IsolatedBackend
from tests.support import CNN

DIES_WITH_A_COPY = """
import os, tempfile, irfront

def compile(graph):
    irfront.save(graph, os.path.join(tempfile.mkdtemp(), "model.onnx"))
    irfront.save(graph, os.path.join(os.environ["TMPDIR"], "model.onnx"))
    os._exit(7)
"""


@pytest.mark.slow
def test_a_backend_that_dies_leaves_no_temporary_files(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "dies.py").write_text(DIES_WITH_A_COPY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with closing(IsolatedBackend("dies:compile", 60)) as backend:
        with pytest.raises(BackendFailure, match="exit code 7"):
            backend(irfront.load(CNN))
        assert list(scratch.iterdir()) == []
