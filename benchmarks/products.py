"""The matrix products of a run, on their own. They show what BLAS leaves for the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

import irfront
from benchmarks.models import Feeds
from irfront import ops
from irfront.interpreter import Execution, Hook, Kernel
from irfront.interpreter.feeds import arguments_for


def products_of(graph: irfront.Graph, feeds: Feeds) -> Callable[[], None]:
    """A function that makes only these products, on operands that are laid out beforehand."""
    recorder = _Recorder()
    Execution(graph, arguments_for(graph, feeds), graph.outputs, hook=recorder).finish()

    def multiply() -> None:
        for a, b in recorder.operands:
            np.matmul(a, b)

    return multiply


class _Recorder(Hook):
    def __init__(self) -> None:
        self.operands: list[tuple[Any, Any]] = []

    def compute(self, node: irfront.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        results = kernel(arguments)
        self.operands += _operands(node.op, arguments, results[0])
        return results

    def enter(self, body: irfront.Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        return arguments


def _operands(op: irfront.Op, arguments: list[Any], y: Any) -> Iterator[tuple[Any, Any]]:
    """Depthwise and transposed convolutions and Attention are left out. Batches are of one."""
    match op, arguments:
        case ops.MatMul(), [a, b]:
            yield _ones(*a.shape), b
        case ops.Gemm(transA=False), [a, b, *_]:
            yield _ones(*a.shape), b.T if op.transB else b
        case ops.Conv(), [_, w, *_] if op.group == 1 or w.shape[1] > 1:
            windows = _ones(w[0].size, math.prod(y.shape[2:]))
            yield w.reshape(op.group, -1, w[0].size), windows
        case ops.LSTM(), [x, w, r, *_]:
            for forward, recurrent in zip(w, r, strict=True):
                yield _ones(len(x), x.shape[2]), forward.T
                yield from [(recurrent, _ones(r.shape[2]))] * len(x)


@cache
def _ones(*shape: int) -> Any:
    return np.ones(shape, np.float32)
