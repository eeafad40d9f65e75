"""Turns a graph into C, compiles that, and calls it through ctypes."""

import ctypes
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import irfront
from examples.c_backend.function import Function
from examples.c_backend.kernels import KERNELS
from examples.c_backend.target import KEEP, is_plumbing
from irfront import Graph, shapes

_RELATIONS = {
    "==": "{0} == {1}",
    "<=": "{0} <= {1}",
    "broadcasts with": "{0} == {1} || {0} == 1 || {1} == 1",
}


class Executable:
    """A graph, compiled once for all sizes. Call it as you would `irfront.run`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = irfront.lower(irfront.simplify(graph), KEEP)
        self.function = generate(self.graph)
        self.library = _compile(str(self.function))

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        sizes = shapes.bind(self.graph, feeds)
        given = {name: value.constant for name, value in self.graph.defaults.items()} | dict(feeds)
        arrays: list[Any] = [np.asarray(given[v.name], v.dtype) for v in self.graph.inputs]
        arrays += [value.constant for value in self.graph.constants]
        arguments = [np.require(array, requirements=("C", "ALIGNED")) for array in arrays]
        results = [
            np.empty([shapes.evaluate(size, sizes) for size in value.dims], value.dtype)
            for value in self.graph.outputs
        ]
        symbols = (ctypes.c_int64 * len(sizes))(*(sizes[name] for name in self.graph.symbols))
        if failure := self.library.model(symbols, _addresses(arguments), _addresses(results)):
            raise irfront.RunError(self.function.failures[failure - 1])
        return results


def generate(graph: Graph) -> Function:
    """The C function for a graph that is lowered to `KEEP`."""
    f = Function(graph)
    for need in graph.requirements:
        holds = _RELATIONS[need.relation].format(f.size(need.left), f.size(need.right))
        f.check(holds, f"{need.reason} requires {need}")
    for node in graph.nodes:
        if not is_plumbing(node):
            f.allocate(node.outputs[0])
            KERNELS[type(node.op)](f, node, node.outputs[0])
        for value in dict.fromkeys(filter(None, node.inputs)):
            if graph.users(value)[-1] is node and value not in graph.outputs:
                f.free(value)
    for k, value in enumerate(graph.outputs):
        f.line(f"memcpy(results[{k}], {f.pointer(value)}, {f.bytes_of(value)});")
    return f


def _compile(source: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "model.so")
        options = ["-O2", "-fwrapv", "-shared", "-fPIC", "-o", str(library)]
        subprocess.run(["cc", *options, "-x", "c", "-", "-lm"], input=source, text=True, check=True)
        return ctypes.CDLL(str(library))


def _addresses(arrays: Sequence[NDArray[Any]]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
