"""`specialize`: a graph for narrower inputs, typed anew."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, ModelError, quote
from irfront.interpreter.bindings import Bindings
from irfront.interpreter.feeds import converted_feeds
from irfront.ops.opaque import InvalidBranch
from irfront.ops.type_rules.joins import contradicts
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.rewriting import rewrite


@ir.collector_paused()
def specialize(
    graph: ir.Graph,
    *,
    dims: Mapping[str, symbolic.Size | str] | None = None,
    shapes: Mapping[str, Iterable[symbolic.Size | str]] | None = None,
    values: Mapping[str, Any] | None = None,
) -> ir.Graph:
    """The graph with symbols pinned, input shapes replaced as in `load`, or inputs made constants.

    Every type is inferred anew, and an If whose condition is then known becomes the branch that it
    takes. Sizes that break a requirement raise `ModelError`. Once a rule has rewritten the graph,
    `shapes` can only narrow its input types.
    """
    ir.require_graphs(graph)
    dims = {} if dims is None else dims
    shapes = {} if shapes is None else shapes
    values = {} if values is None else values
    old = {value.name: value.type for value in graph.inputs}
    new = ir.with_shapes(old, shapes)
    pins = ir.pins_of(dims, new.values())
    ir.require_names("values", values)
    arrays = converted_feeds(graph, values)
    bound = _sizes_given_by(arrays, {name: ir.with_pins(new[name], pins) for name in arrays})
    pins = bound | {name: symbolic.substitute(size, bound) for name, size in pins.items()}
    types = {name: ir.with_pins(type_, pins) for name, type_ in new.items()}
    types |= {name: ir.TensorType(array.dtype, array.shape) for name, array in arrays.items()}

    sizes = {name: pins.get(name, symbolic.Dim(name)) for name in graph.symbols}
    sizes |= symbolic.unify(ir.size_pairs((old[name], types[name]) for name in shapes))
    if rule := _fitted_by(graph):
        # Its rules may have relied on inputs that share a symbol being equal in size.
        others = old.keys() - shapes.keys() - arrays.keys()
        types |= {name: ir.with_pins(old[name], sizes) for name in others}
    wider = [name for name in old if not _is_case_of(types[name], ir.with_pins(old[name], sizes))]
    if wider and rule:
        raise ModelError(
            f"input {quote(wider[0])} cannot change from {old[wider[0]]} to {types[wider[0]]}: "
            f"{rule} may have built the old sizes into the graph. Give the shapes to `load` instead"
        )

    b = ir.Builder(graph.name)
    b.names.taken.update(graph)
    arguments = [
        b.constant(arrays[name], name=name) if name in arrays else _input(b, graph, name, type_)
        for name, type_ in types.items()
    ]
    results = (_Resizer(b) if wider else ir.Inliner(b, sizes)).graph(graph, arguments)
    fixed = {value.name: value.data for value in arguments if value.data is not None}
    metadata = evolve(graph.metadata, fixed_inputs={**graph.metadata.fixed_inputs, **fixed})
    retyped = evolve(b.finish(results, metadata=metadata), removed=graph.removed)
    decided = rewrite(retyped, if_as_taken_branch)
    return evolve(decided, declared=tuple(v for v in arguments if v.data is not None))


class _Resizer(ir.Inliner):
    """Emits nodes as the model wrote them, for inputs that are no special case of the old ones."""

    def node(self, node: ir.Node, operands: Sequence[ir.Slot]) -> Sequence[ir.Slot]:
        return super().node(evolve(node, op=node.written or node.op, written=None), operands)

    def type(self, type_: ir.Type) -> ir.Type:
        """Forget an unknown operator's declared sizes, which held for the old inputs only."""
        if isinstance(type_, ir.TensorType) and type_.shape:
            return ir.TensorType(type_.dtype, [symbolic.fresh("size") for _ in type_.shape])
        return ir.map_sizes(type_, lambda _: symbolic.fresh("size"))


def _sizes_given_by(
    arrays: Mapping[str, ir.Array], types: Mapping[str, ir.Type]
) -> dict[str, symbolic.Size]:
    """The sizes that the arrays for some inputs give to symbols."""
    bindings = Bindings()
    for name, array in arrays.items():
        if not isinstance(types[name], ir.TensorType):
            raise Error(f"input {quote(name)} is {types[name]}, but a constant must be a tensor")
        bindings.match(name, types[name], array)
    return dict(bindings.sizes)


def _fitted_by(graph: ir.Graph) -> str:
    """What may have hard-coded the present sizes in `graph`, such as a rule, if anything."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    removed = (origin for each in (graph, *bodies) for origin in each.removed.values())
    for origin in chain((node.origin for node in graph.walk()), removed):
        if origin.rules:
            return f"the rule {origin.rules[0]}"
    return "leaving a branch untyped" if graph.find(InvalidBranch) else ""


def _is_case_of(new: ir.Type, old: ir.Type) -> bool:
    return new == old or (isinstance(old, ir.TensorType) and old.shape is None)


def _input(b: ir.Builder, graph: ir.Graph, name: str, type_: ir.Type) -> ir.Value:
    default = graph.defaults.get(name)
    if default is not None and contradicts(type_, default.type):
        raise ModelError(f"input {quote(name)} cannot be {type_}: its default is {default.type}")
    return b.input(name, type_, default=default)
