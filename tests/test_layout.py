"""Imports point down the layers only."""

import ast
import subprocess
import sys
from pathlib import Path

import irfront

ROOT = Path(irfront.__file__).parent
LAYERS = """
    errors files displayable symbolic ir interpreter ops passes shapes onnx verification mlir saving
    analysis display cli __init__
""".split()


def imports(file):
    """Each imported module, and whether the import waits until a function is called."""
    tree = ast.parse(file.read_text())
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    lazy = {inner for function in functions for inner in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in lazy) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", node in lazy) for alias in node.names)


def test_imports_point_down():
    wrong = []
    for file in ROOT.rglob("*.py"):
        layer = file.relative_to(ROOT).parts[0].removesuffix(".py")
        for module, lazy in imports(file):
            package, target, *_ = [*module.split("."), "__init__"]
            if package == "onnx" and layer != "onnx":
                wrong.append((file, module))
            if package == "irfront" and layer not in ("__main__", "cli"):
                is_exempt = lazy and file.name == "composite.py"
                if LAYERS.index(target) > LAYERS.index(layer) and not is_exempt:
                    wrong.append((file, module))
    assert wrong == []


def test_heavy_libraries_load_on_first_use():
    heavy = "networkx scipy pygraphviz PIL rich typer onnxruntime".split()
    code = f"import sys, irfront; print([name for name in {heavy} if name in sys.modules])"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "[]"
