"""`specialize`: a graph for narrower inputs, typed anew."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from attrs import evolve

from irfront.errors import Error, ModelError, quote
from irfront.interpreter.bindings import Bindings
from irfront.interpreter.feeds import converted_feeds
from irfront.ir.builder import Builder
from irfront.ir.collector import collector_paused
from irfront.ir.dtypes import Array
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.inlining import Inliner, size_pairs
from irfront.ir.node import Node, Slot, Value
from irfront.ir.pinning import pins_of, require_names, with_pins, with_shapes
from irfront.ir.types import TensorType, Type, map_sizes
from irfront.ops.opaque import InvalidBranch
from irfront.ops.type_rules.joins import contradicts
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.rewriting import rewrite
from irfront.symbolic.dims import Dim, Size, substitute
from irfront.symbolic.facts import fresh
from irfront.symbolic.unification import unify


@collector_paused()
def specialize(
    graph: Graph,
    *,
    dims: Mapping[str, Size | str] | None = None,
    shapes: Mapping[str, Iterable[Size | str]] | None = None,
    values: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph with symbols pinned, input shapes replaced as in `load`, or inputs made constants.

    Every type is inferred anew, and an If whose condition is then known becomes the branch that it
    takes. Sizes that break a requirement raise `ModelError`. Once a rule has rewritten the graph,
    `shapes` can only narrow its input types.
    """
    require_graphs(graph)
    dims = {} if dims is None else dims
    shapes = {} if shapes is None else shapes
    values = {} if values is None else values
    old = {value.name: value.type for value in graph.inputs}
    new = with_shapes(old, shapes)
    pins = pins_of(dims, new.values())
    require_names("values", values)
    arrays = converted_feeds(graph, values)
    bound = _sizes_given_by(arrays, {name: with_pins(new[name], pins) for name in arrays})
    pins = bound | {name: substitute(size, bound) for name, size in pins.items()}
    types = {name: with_pins(type_, pins) for name, type_ in new.items()}
    types |= {name: TensorType(array.dtype, array.shape) for name, array in arrays.items()}

    sizes = {name: pins.get(name, Dim(name)) for name in graph.symbols}
    sizes |= unify(size_pairs((old[name], types[name]) for name in shapes))
    if rule := _fitted_by(graph):
        # Its rules may have relied on inputs that share a symbol being equal in size.
        others = old.keys() - shapes.keys() - arrays.keys()
        types |= {name: with_pins(old[name], sizes) for name in others}
    wider = [name for name in old if not _is_case_of(types[name], with_pins(old[name], sizes))]
    if wider and rule:
        raise ModelError(
            f"input {quote(wider[0])} cannot change from {old[wider[0]]} to {types[wider[0]]}: "
            f"{rule} may have built the old sizes into the graph. Give the shapes to `load` instead"
        )

    b = Builder(graph.name)
    b.names.taken.update(graph)
    arguments = [
        b.constant(arrays[name], name=name) if name in arrays else _input(b, graph, name, type_)
        for name, type_ in types.items()
    ]
    results = (_Resizer(b) if wider else Inliner(b, sizes)).graph(graph, arguments)
    fixed = {value.name: value.data for value in arguments if value.data is not None}
    metadata = evolve(graph.metadata, fixed_inputs={**graph.metadata.fixed_inputs, **fixed})
    retyped = evolve(b.finish(results, metadata=metadata), removed=graph.removed)
    decided = rewrite(retyped, if_as_taken_branch)
    return evolve(decided, declared=tuple(v for v in arguments if v.data is not None))


class _Resizer(Inliner):
    """Emits nodes as the model wrote them, for inputs that are no special case of the old ones."""

    def node(self, node: Node, operands: Sequence[Slot]) -> Sequence[Slot]:
        return super().node(evolve(node, op=node.written or node.op, written=None), operands)

    def type(self, type_: Type) -> Type:
        """Forget an unknown operator's declared sizes, which held for the old inputs only."""
        if isinstance(type_, TensorType) and type_.shape:
            return TensorType(type_.dtype, [fresh("size") for _ in type_.shape])
        return map_sizes(type_, lambda _: fresh("size"))


def _sizes_given_by(arrays: Mapping[str, Array], types: Mapping[str, Type]) -> dict[str, Size]:
    """The sizes that the arrays for some inputs give to symbols."""
    bindings = Bindings()
    for name, array in arrays.items():
        if not isinstance(types[name], TensorType):
            raise Error(f"input {quote(name)} is {types[name]}, but a constant must be a tensor")
        bindings.match(name, types[name], array)
    return dict(bindings.sizes)


def _fitted_by(graph: Graph) -> str:
    """What may have hard-coded the present sizes in `graph`, such as a rule, if anything."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    removed = (origin for each in (graph, *bodies) for origin in each.removed.values())
    for origin in chain((node.origin for node in graph.walk()), removed):
        if origin.rules:
            return f"the rule {origin.rules[0]}"
    return "leaving a branch untyped" if graph.find(InvalidBranch) else ""


def _is_case_of(new: Type, old: Type) -> bool:
    return new == old or (isinstance(old, TensorType) and old.shape is None)


def _input(b: Builder, graph: Graph, name: str, type_: Type) -> Value:
    default = graph.defaults.get(name)
    if default is not None and contradicts(type_, default.type):
        raise ModelError(f"input {quote(name)} cannot be {type_}: its default is {default.type}")
    return b.input(name, type_, default=default)
