"""Turns a graph into C, compiles that, and calls it through ctypes."""

import ctypes
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import irfront
from examples.c_backend.function import Function
from examples.c_backend.kernels import KEEP, KERNELS
from irfront import Graph, Value, shapes

Feeds = Mapping[str, NDArray[Any]]


class Executable:
    """Compiles a graph for each set of sizes that it meets. Call it as you would `irfront.run`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.programs: dict[tuple[int, ...], Program] = {}

    def __call__(self, feeds: Feeds) -> list[NDArray[Any]]:
        sizes = shapes.bind(self.graph, feeds)
        key = tuple(sizes[name] for name in self.graph.symbols)
        if key not in self.programs:
            self.programs[key] = Program(irfront.specialize(self.graph, dims=sizes))
        return self.programs[key](feeds)


class Program:
    """A static graph, compiled. It needs no memory but its arena and its constants."""

    def __init__(self, graph: Graph) -> None:
        self.graph = irfront.make_explicit(irfront.lower(irfront.simplify(graph), KEEP))
        self.function = f = Function(self.graph)
        for node in f.plan.nodes:
            if node.outputs[0].name in f.plan.offsets:
                KERNELS[type(node.op)](f, node, node.outputs[0])
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            # The arena holds values of different types in turn, so pointers alias.
            command = ["cc", "-O2", "-fwrapv", "-fno-strict-aliasing", "-shared", "-fPIC", "-o"]
            subprocess.run(
                [*command, library, "-xc", "-", "-lm"], input=str(f).encode(), check=True
            )
            self.library = ctypes.CDLL(str(library))

    def __call__(self, feeds: Feeds) -> list[NDArray[Any]]:
        graph, plan = self.graph, self.function.plan
        arena = np.empty(plan.size, np.uint8)

        def view(value: Value) -> NDArray[Any]:
            shape: Any = value.dims
            return np.ndarray(shape, value.dtype, arena, plan.offsets[value.name])

        for x in graph.inputs:
            view(x)[...] = feeds[x.name] if x.name in feeds else graph.defaults[x.name].constant
        arrays = [np.require(v.constant, requirements=("C", "ALIGNED")) for v in graph.constants]
        constants = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        if failure := self.library.model(arena.ctypes, constants):
            raise irfront.RunError(f"an index of {plan.nodes[failure - 1].label} is out of range")
        return [np.array(view(y) if y.data is None else y.constant) for y in graph.outputs]
