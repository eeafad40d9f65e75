"""Gives every kind of backend one interface, and turns its exceptions into findings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from irfront import ir
from irfront.errors import Error, quote
from irfront.interpreter.bindings import describe
from irfront.onnx.exporter.exporter import to_onnx

Executable: TypeAlias = Callable[[Mapping[str, Any]], Sequence[Any]]
Backend: TypeAlias = Callable[[ir.Graph], Executable]


class BackendFailure(Exception):
    """A backend raised, crashed or hung. Failures of one `kind` count as the same fault."""

    def __init__(self, kind: str, description: str) -> None:
        super().__init__(kind, description)
        self.kind, self.description = kind, description


def guarded(backend: Any) -> Backend:
    """Wrap a function or an `onnx.backend` module so that it raises only `BackendFailure`.

    An error in exporting a graph for such a module is irfront's own, and is raised as it is.
    """
    if not hasattr(backend, "prepare") and not callable(backend):
        raise Error(
            f"a backend is a function of a graph or an onnx.backend module, not {backend!r}"
        )

    def compile_graph(graph: ir.Graph) -> Executable:
        if not hasattr(backend, "prepare"):
            executable = _attempt(backend, graph)
            return lambda feeds: _results(graph, _attempt(executable, _copied(feeds)))
        prepared = _attempt(backend.prepare, to_onnx(graph))

        def run(feeds: Mapping[str, Any]) -> list[Any]:
            copies = _copied(feeds)
            inputs = [copies[value.name] for value in graph.inputs if value.name in copies]
            return _results(graph, _attempt(prepared.run, inputs))

        return run

    return compile_graph


def _attempt(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except BackendFailure:
        raise
    except Exception as error:  # Whatever a backend raises is a finding.
        kind = type(error).__name__
        raise BackendFailure(kind, f"the backend raised {kind}: {str(error)[:500]}") from error


def _copied(feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the arrays, since a backend may write to them or need row-major order."""
    return {k: x.copy() if isinstance(x, np.ndarray) else x for k, x in feeds.items()}


def _results(graph: ir.Graph, results: Any) -> list[Any]:
    if not isinstance(results, list | tuple) or len(results) != len(graph.outputs):
        got = len(results) if isinstance(results, list | tuple) else f"a {type(results).__name__}"
        raise BackendFailure(
            "results", f"expected a list of {len(graph.outputs)} results, not {got}"
        )
    items = list(map(_as_item, results))
    for value, item in zip(graph.outputs, items, strict=True):
        # Check the type here, since the judge would accept another float type as a conversion.
        if isinstance(value.type, ir.TensorType) and getattr(item, "dtype", None) != value.dtype:
            problem = f"output {quote(value.name)} must be {value.type}, not {describe(item)}"
            raise BackendFailure("results", problem)
    return items


def _as_item(result: Any) -> Any:
    """A result in the interpreter's form. It is copied, since a backend may reuse its buffer."""
    if isinstance(result, list):
        return list(map(_as_item, result))
    if result is None or isinstance(result, Mapping):
        return result
    array = np.array(np.asarray(result))
    return array.astype(object) if array.dtype.kind == "U" else array
