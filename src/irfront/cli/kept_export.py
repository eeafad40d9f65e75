"""The export of `lower --keep`, which adds no operator that the backend lacks."""

import shlex

from attrs import evolve

import irfront
from irfront import ir, ops
from irfront.cli import change_report
from irfront.errors import ExportError, printable
from irfront.onnx.exporter.exporter import Export
from irfront.onnx.exporter.functions import FunctionCall
from irfront.onnx.exporter.legalize import opsets_needed
from irfront.onnx.exporter.target import copied_outputs
from irfront.onnx.guards import GUARD, guarded_requirements, names_in
from irfront.ops import accelerator
from irfront.passes.editing.renaming import Copier
from irfront.passes.lowering.keep import KeptOps


def export_within(graph: ir.Graph, opset: int | None, keep: irfront.Keep | None) -> Export:
    """The export of `graph`. With `keep`, it has no other operators, or this raises."""
    if keep is None:
        return Export(graph, opset)
    if any(node.op.bodies for node in graph.nodes) and not KeptOps(keep, graph).mentions(
        ops.Identity()
    ):
        graph = _with_casts_for_copies(graph, names_in(graph))
    export = Export(graph, opset, for_onnxruntime=False)
    if opset is None and _not_kept(export, graph, keep):
        # The default opset is reached by adding cheap nodes, which a later one may not need.
        needed = opsets_needed(graph, export.graph.metadata.opsets[""]).values()
        export = Export(graph, max(filter(None, needed), default=None), for_onnxruntime=False)
    if not (extra := _not_kept(export, graph, keep)):
        return export
    names = ", ".join(sorted({ir.short_name(node.op) for node in extra}))
    if not all(node.name.startswith(GUARD) for node in extra):
        lines = ir.format_reasons((node, f"made {node.origin}") for node in extra)
        raise ExportError(
            "\n  ".join([f"the file would need more than --keep has: {names}", *lines])
        )
    needs = guarded_requirements(export.graph)
    symbols = [s for s in graph.symbols if not needs or any(s in need.symbols for need in needs)]
    pins = " ".join(f"--dim {shlex.quote(symbol)}=N" for symbol in symbols)
    raise ExportError(
        printable(
            f"the result is right only if {' and '.join(map(str, needs)) or 'its sizes fit'}, and "
            f"checking that in the file takes more than --keep has: {names}. "
            + (f"Pin the size with {pins}, or keep these too" if pins else "Keep these too")
        )
    )


def _not_kept(export: Export, graph: ir.Graph, keep: irfront.Keep) -> list[ir.Node]:
    """The nodes of `export` outside `keep`. A function counts as the operator that it defines."""
    kept, found = KeptOps(keep, graph), []
    for node in change_report.nodes_of(export.graph):
        op = node.op.callee if isinstance(node.op, FunctionCall) else node.op
        # `lower` has accepted the operator of a channels-last node in its first layout.
        if not isinstance(op, accelerator.ChannelsLast) and evolve(node, op=op) not in kept:
            found.append(node)
        for body in op.bodies.values():
            values = [(body.outputs[position],) for position in copied_outputs(body)]
            copies = (ir.Node(ops.Identity(), v, v, node.name, node.origin) for v in values)
            found += (copy for copy in copies if copy not in kept)
    return found


def _with_casts_for_copies(graph: ir.Graph, names: ir.Builder) -> ir.Graph:
    """`graph`, whose subgraphs return a Cast where the file would get an Identity."""
    graph = Copier({}, {}).graph(graph)
    for node in graph.nodes:
        for role, old in node.op.bodies.items():
            body, b = _with_casts_for_copies(old, names), ir.Builder(parent=names)
            start, outputs = b.checkpoint(), list(body.outputs)
            for position in copied_outputs(body):
                if isinstance((value := outputs[position]).type, ir.TensorType):
                    b.adopt_input(value)
                    outputs[position] = b.emit(ops.Cast(value.dtype), value)
            nodes = (*body.nodes, *b.nodes_since(start))
            body = evolve(body, nodes=nodes, outputs=tuple(outputs))
            ir.set_fields(node, op=evolve(node.op, **{role: body}))
    return graph
