import sys
from typing import NamedTuple

import onnx
import pytest

from irfront.cli import main
from tests.support import CNN, model


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["irfront", *line.replace("CNN", "cnn.onnxtxt").split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    (tmp_path / "cnn.onnxtxt").write_bytes(CNN.read_bytes())
    unknown = "(float[2] x) => (float[2] y) <float[2] t> { t = acme.Glow(x) y = Identity(t) }"
    onnx.save(model(unknown, opset={"": 17, "acme": 1}), "unknown.onnx")
    return call
