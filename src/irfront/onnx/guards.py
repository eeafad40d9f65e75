"""Guards: ordinary ONNX nodes that make a run fail unless the sizes meet a requirement.

For `left <= right`, a file computes

    count = Cast(Less(right, left)) + 1     # [1] if it holds, and [2] if not
    one = Reshape(count, count)             # fails in any runtime unless count is [1]
    output = Reshape(y, Shape(y) * one)     # or Expand; now no optimizer can drop the check

`load` knows these nodes by their names and their structure, and turns them into a requirement.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import reduce

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error, ExportError, ModelError, NotApplicable
from irfront.passes.editing.renaming import Copier

GUARD = "irfront.guard"
"""The names of a guard's nodes start with this."""

_IMPOSSIBLE_BYTES = 2**38
"""No guard is written against sizes that would take a tensor this large."""


def guarded_requirements(graph: ir.Graph) -> list[symbolic.Requirement]:
    """The requirements without which `graph` could silently differ from the original model."""
    relied_on = [need for need in graph.constraints if need.status is symbolic.Status.RELIED_ON]
    limits = {need for need in relied_on if need.relation == "<=" and isinstance(need.right, int)}
    volumes = _tensor_bytes(graph) if limits else {}
    needless = set[symbolic.Requirement]()
    for symbols, related in symbolic.connected(graph.constraints):
        sizes = dict.fromkeys(size for name in sorted(symbols) for size in volumes.get(name, ()))
        needless.update(n for n in related if n in limits and _is_too_large(n, related, sizes))
    return [need for need in relied_on if need not in needless]


def with_guards(graph: ir.Graph) -> ir.Graph:
    """`graph` with the guards that it and its subgraphs need, or `graph` itself if none."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    if not any(map(guarded_requirements, (graph, *bodies))):
        return graph
    guarded, unguarded = _guarded(graph, names_in(graph))
    for need in unguarded:
        raise ExportError(
            f"the graph is right only if {need} (for {need.reason}), and the file cannot check "
            "that: pin these sizes first"
        )
    return guarded


def names_in(graph: ir.Graph) -> ir.Builder:
    """A parent for builders that add nodes to `graph` or its subgraphs: it knows their names."""
    b = ir.Builder()
    b.names.taken.update(graph, *(body for n in graph.walk() for body in n.op.bodies.values()))
    b.node_names.taken.update(node.name for node in graph.walk())
    return b


def _guarded(graph: ir.Graph, names: ir.Builder) -> tuple[ir.Graph, list[symbolic.Requirement]]:
    """`graph` with guards, and the requirements that it has to leave to the graph around it."""
    needs = guarded_requirements(graph)
    tensors = [
        v for v in graph.outputs if isinstance(v.type, ir.TensorType) and v not in graph.inputs
    ]
    inner_names = {v.name: names.names.fresh(f"{v.name}/unguarded") for v in tensors}
    copy = Copier(inner_names, {}).graph(graph)
    for node in copy.nodes:
        for role, body in node.op.bodies.items():
            guarded, passed_on = _guarded(body, names)
            ir.set_fields(node, op=evolve(node.op, **{role: guarded}))
            needs += passed_on
    values = [*copy.inputs, *(value for node in copy.nodes for value in node.outputs if value)]
    checks: list[ir.Node] = []
    ones: list[ir.Value] = []
    unguarded = []
    of_inputs, of_values = _carriers(copy.inputs), _carriers(values)
    for need in dict.fromkeys(needs):
        # The types of computed values hold only if the requirement does, so prefer the inputs.
        index = of_inputs if need.symbols <= of_inputs.keys() else of_values
        carriers = [value for name in sorted(need.symbols) for value in index.get(name, ())]
        try:
            for left, right in _inequalities(need):
                checks += _check(_builder(names, carriers), need, left, right)
                ones += checks[-1].outputs
        except NotApplicable:
            unguarded.append(need)
    if not (ones and tensors):
        restored = Copier({new: old for old, new in inner_names.items()}, {}).graph(copy)
        return restored, needs
    b = _builder(names, [*values, *ones])
    start = b.checkpoint()
    one = reduce(lambda m, n: b.emit(ops.Mul(), m, n), ones)
    pairs = dict(zip(graph.outputs, copy.outputs, strict=True))
    pairs |= {old: _emit_output(b, pairs[old], one, old.name) for old in dict.fromkeys(tensors)}
    outputs = tuple(pairs[old] for old in graph.outputs)
    nodes = (*copy.nodes, *checks, *b.nodes_since(start))
    return evolve(copy, nodes=nodes, outputs=outputs, metadata=graph.metadata), unguarded


def _carriers(values: Iterable[ir.Value]) -> dict[str, list[ir.Value]]:
    """For each symbol, the first tensor with each size that mentions it."""
    first: dict[symbolic.Size, ir.Value] = {}
    for value in values:
        for size in value.shape or () if isinstance(value.type, ir.TensorType) else ():
            first.setdefault(size, value)
    carriers: dict[str, list[ir.Value]] = {}
    for size, value in first.items():
        for name in symbolic.symbols_of(size):
            carriers.setdefault(name, []).append(value)
    return carriers


def _inequalities(need: symbolic.Requirement) -> list[tuple[symbolic.Size, symbolic.Size]]:
    """Pairs `(a, b)` such that `need` means `a <= b` for each."""
    left, right = need.left, need.right
    if need.relation == "broadcasts with":
        gaps = (symbolic.maximum(gap, -gap) for gap in (left - right, left - 1, right - 1))
        return [(symbolic.minimum(*gaps), 0)]
    return [(left, right)] if need.relation == "<=" else [(left, right), (right, left)]


def _builder(names: ir.Builder, values: Sequence[ir.Value]) -> ir.Builder:
    """A builder that reads `values`. It knows no requirement, or it would simplify a check away."""
    b = ir.Builder(parent=names)
    b.origin = ir.Origin((GUARD,))
    for value in dict.fromkeys(values):
        b.adopt_input(value)
    return b


def _check(
    b: ir.Builder, need: symbolic.Requirement, left: symbolic.Size, right: symbolic.Size
) -> list[ir.Node]:
    """Nodes whose last gives `[1]`, and fails unless `left <= right`."""
    start = b.checkpoint()
    with symbolic.using(b.facts):
        sides = [ir.emit_sizes(b, [size]) for size in (right, left)]
    is_broken = b.emit(ops.Cast(ir.INT64), b.emit(ops.Less(), *sides))
    count = b.emit(ops.Add(), is_broken, b.constant([1], ir.INT64))
    # The name states the requirement, since a runtime's error names the node that failed.
    name = b.node_names.fresh(f"{GUARD}: {need}")
    b.origin = ir.Origin((GUARD,), doc=need.reason)
    (one,) = b.emit_many(ops.Reshape(), count, count, outputs=[b.names.fresh(GUARD)], name=name)
    ir.set_fields(one, type=ir.TensorType(ir.INT64, [1]), known=None, contents=None)
    return b.nodes_since(start)


def _emit_output(b: ir.Builder, y: ir.Value, one: ir.Value, name: str) -> ir.Value:
    shape = b.emit(ops.Mul(), b.emit(ops.Shape(), y), one)
    # ONNX Runtime would put a quantizer after the Reshape of a dequantized value, and then fail.
    op = ops.Expand() if y.dtype in (ir.FLOAT16, ir.FLOAT32) else ops.Reshape()
    output = b.emit(op, y, shape, name=name)
    ir.set_fields(output, type=y.type, known=None, contents=None)
    return output


def _tensor_bytes(graph: ir.Graph) -> dict[str, list[symbolic.Size]]:
    """For each symbol, the bytes of the tensors whose size depends on it."""
    values = (*graph.inputs, *(value for node in graph.nodes for value in node.outputs if value))
    volumes: dict[str, list[symbolic.Size]] = {}
    for type_ in dict.fromkeys(value.type for value in values):
        if isinstance(type_, ir.TensorType) and type_.shape is not None:
            size = symbolic.product(type_.shape) * type_.dtype.itemsize
            for name in symbolic.symbols_of(size):
                volumes.setdefault(name, []).append(size)
    return volumes


def _is_too_large(
    need: symbolic.Requirement,
    related: Iterable[symbolic.Requirement],
    sizes: Collection[symbolic.Size],
) -> bool:
    """Whether one of `sizes` is impossibly large past the limit `need`, if no symbol is 0."""
    symbols = sorted(frozenset[str]().union(*map(symbolic.symbols_of, sizes)))
    with symbolic.using(symbolic.Facts(n for n in related if n != need)), suppress(Error):
        symbolic.require(symbolic.Requirement(need.right + 1, "<=", need.left), "")
        for symbol in symbols:
            symbolic.require(symbolic.Requirement(1, "<=", symbolic.Dim(symbol)), "")
        return any(symbolic.is_at_most(_IMPOSSIBLE_BYTES, size) for size in sizes)
    return False


def read_guard(
    b: ir.Builder, x: ir.Value, shape: ir.Value, name: str, reason: str
) -> ir.Value | None:
    """What a guard's Reshape or Expand gives, or `None` if the structure is not a guard's."""
    if x is not shape:
        query = _source(shape, ops.Mul, ops.Shape)
        is_whole = query is not None and query.op == ops.Shape() and query.inputs[0] is x
        return b.rename(x, name) if is_whole and (x.producer or x.data is not None) else None
    less = _source(x, ops.Add, ops.Cast, ops.Less)
    right, left = (side.as_sizes() or () for side in less.inputs) if less else ((), ())
    if not len(left) == len(right) == 1:
        return None
    need = symbolic.Requirement(left[0], "<=", right[0], status=symbolic.Status.RELIED_ON)
    b.facts.subject = reason
    try:
        with symbolic.using(b.facts):
            symbolic.require(need, "")
    except Error:
        raise ModelError(f"the sizes break the requirement {need} for {reason}") from None
    return b.constant([1], ir.INT64, name=name)


def without_guards(graph: ir.Graph) -> ir.Graph:
    """`graph` without the nodes that `read_guard` has left unused."""
    if not any(node.name.startswith(GUARD) for node in graph.nodes):
        return graph
    others = (node for node in graph.nodes if not node.name.startswith(GUARD))
    wanted = (*graph.outputs, *(value for node in others for value in node.outputs if value))
    return evolve(graph, nodes=tuple(ir.nodes_needed_for(wanted, graph.nodes)))


def _source(value: ir.Value, *classes: type[ir.Op]) -> ir.Node | None:
    """The start of the chain of nodes that computes `value` through their first inputs.

    `classes` lists them from the last, whose second input must be `[1]`.
    """
    chain = []
    for cls in classes:
        if value.producer is None or not ir.is_a(value.producer.op, cls):
            return None
        chain.append(value.producer)
        value = value.producer.inputs[0]
    one = chain[0].inputs[1]
    return chain[-1] if one.shape == (1,) and one.as_sizes() == (1,) else None
