"""Imports point down the layers only."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import irfront

ROOT = Path(irfront.__file__).parent
LAYERS = """
    errors files displayable symbolic ir interpreter ops passes shapes onnx verification
    mixed_precision mlir saving analysis display __init__ cli __main__
""".split()


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    wrong = []
    for file in ROOT.rglob("*.py"):
        layer = file.relative_to(ROOT).parts[0].removesuffix(".py")
        for module in imports(file):
            package, target, *_ = [*module.split("."), ""]
            target = target if target in LAYERS else "__init__"
            if package == "onnx" and layer != "onnx":
                wrong.append((file, module))
            if package == "irfront" and LAYERS.index(target) > LAYERS.index(layer):
                wrong.append((file, module))
    assert wrong == []


@pytest.mark.slow
def test_heavy_libraries_load_on_first_use():
    heavy = "networkx scipy pygraphviz PIL rich typer onnxruntime".split()
    code = f"import sys, irfront; print([name for name in {heavy} if name in sys.modules])"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"
