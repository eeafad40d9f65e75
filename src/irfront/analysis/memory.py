"""`plan_memory`: places the values of a static graph in one arena."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import product
from numbers import Integral

from attrs import define, evolve, field, frozen

from irfront import ir, symbolic
from irfront.analysis.lifetimes import last_steps, running_order
from irfront.analysis.placement import largest_live_set, place
from irfront.displayable import Result
from irfront.errors import Error, printable, quote


@frozen
class Allocation:
    """A range of an arena, and the time for which it is in use."""

    offset: int
    """Where it begins, in bytes."""
    size: int
    """Its length in bytes."""
    first: int
    """The position in the plan's `nodes` of the node that fills it, or -1 for an input."""
    last: int
    """The position of the last node that needs it, or `len(nodes)` for an output."""
    names: tuple[str, ...]
    """The values that it holds. It has none if it is the room for the subgraphs of a node."""


@frozen(repr=False, kw_only=True)
class MemoryPlan(Result):
    """Where each value lies in one arena, in row-major order. Constants are not in it."""

    size: int
    """The bytes that the arena needs."""
    offsets: Mapping[str, int]
    """The offset of each input and each computed value that is not fused, by its name."""
    nodes: tuple[ir.Node, ...]
    """The order in which the nodes have to run."""
    allocations: tuple[Allocation, ...]
    """The ranges of the arena, in the order in which they are filled."""
    subgraphs: Mapping[ir.Graph, "MemoryPlan"]
    """The plan of each subgraph of these nodes. Its offsets are in the same arena."""

    @property
    def live_bytes(self) -> int:
        """The most bytes that are in use at once. No placement can be smaller."""
        return largest_live_set([(a.size, a.first, a.last) for a in self.allocations])

    def __repr__(self) -> str:
        return f"<MemoryPlan: {self.size:,} bytes for {len(self.offsets):,} values>"


def plan_memory(
    graph: ir.Graph, *, alignment: int = 16, fused: Callable[[ir.Value], bool] | None = None
) -> MemoryPlan:
    """Place the inputs and computed values of a static graph in one arena, at aligned offsets.

    A reshape is a view of its input, and an elementwise result may overwrite an operand that is not
    needed again, even an input of the graph. `fused(value)` is true for values that the backend
    computes within their readers. They get no room, unless they are outputs.
    """
    ir.require_graphs(graph)
    if not isinstance(alignment, Integral) or not 1 <= alignment <= 2**32:
        raise Error(f"alignment must be a whole number of bytes from 1 to 2**32, not {alignment!r}")
    if fused is not None and not callable(fused):
        raise Error(f"fused must be a function of a value, not a {type(fused).__name__}")
    nodes, step = running_order(graph), int(alignment)
    inner = {value for node in nodes for value in node.outputs if value} - set(graph.outputs)
    plans = {
        body: plan_memory(body, alignment=alignment, fused=fused)
        for node in nodes
        for body in node.op.bodies.values()
    }
    buffers = _buffers(graph, nodes, set(filter(fused, inner)) if fused else set(), plans)
    padded = [(-(-each.size // step) * step, each.first, each.last) for each in buffers]
    if sum(size for size, _, _ in padded) >= 2**62:
        raise Error("the values of this graph are too large for any arena")
    allocations = []
    for each, offset in zip(buffers, place(padded), strict=True):
        allocations.append(Allocation(offset, each.size, each.first, each.last, tuple(each.names)))
        for body in each.bodies:
            plans[body] = _moved(plans[body], offset)
    return MemoryPlan(
        size=max((each.offset + each.size for each in allocations), default=0),
        offsets={name: each.offset for each in allocations for name in each.names},
        nodes=tuple(nodes),
        allocations=tuple(allocations),
        subgraphs=plans,
    )


@define(eq=False)
class _Buffer:
    size: int
    first: int
    last: int
    last_scattered: int = -1
    """The last step that reads it other than element by element, and so cannot overwrite it."""
    names: list[str] = field(factory=list)
    bodies: Sequence[ir.Graph] = ()
    """The subgraphs that run in it."""


def _buffers(
    graph: ir.Graph,
    nodes: Sequence[ir.Node],
    fused: Set[ir.Value],
    plans: Mapping[ir.Graph, MemoryPlan],
) -> list[_Buffer]:
    """The buffers in the order of their first steps. Views and results in place share one."""
    last = last_steps(graph, nodes, fused)
    scattered = _last_scattered_reads(nodes, fused, last)
    buffers: list[_Buffer] = []
    buffer_of: dict[ir.Value, _Buffer] = {}
    room_of: dict[ir.Graph, _Buffer] = {}
    ending: defaultdict[int, list[_Buffer]] = defaultdict(list)

    def store(value: ir.Value, step: int, shared: _Buffer | None = None) -> None:
        buffer = buffer_of[value] = shared or _Buffer(_bytes(value), step, step)
        buffers.extend([] if shared else [buffer])
        buffer.names.append(value.name)
        buffer.last = max(buffer.last, last[value])
        buffer.last_scattered = max(buffer.last_scattered, scattered.get(value, -1))
        ending[buffer.last].append(buffer)

    for value in graph.inputs:
        store(value, -1)
    for step, node in enumerate(nodes):
        for value in (value for value in node.outputs if value and value not in fused):
            size, shared = _bytes(value), None
            if ir.Trait.RESHAPE in node.op.traits and value is node.outputs[0]:
                shared = buffer_of.get(node.inputs[0])
            elif ir.Trait.ELEMENTWISE in node.op.traits and len(node.outputs) == 1:
                free = (b for b in ending[step] if b.last_scattered < step == b.last)
                shared = next((buffer for buffer in free if buffer.size == size), None)
            store(value, step, shared if shared and shared.size == size else None)
        # A subgraph has one plan, even if several nodes run it.
        bodies = dict.fromkeys(node.op.bodies.values())
        if new := [body for body in bodies if body not in room_of]:
            buffers.append(_Buffer(max(plans[body].size for body in new), step, step, bodies=new))
            room_of.update(dict.fromkeys(new, buffers[-1]))
        for room in map(room_of.__getitem__, bodies):
            room.last = max(room.last, step, *(last[v] for v in node.outputs if v in fused))
    return buffers


def _last_scattered_reads(
    nodes: Sequence[ir.Node], fused: Set[ir.Value], last: Mapping[ir.Value, int]
) -> dict[ir.Value, int]:
    """The last step at which each value is read other than at the position that is written."""
    found: dict[ir.Value, int] = {}
    for step, node in reversed(list(enumerate(nodes))):
        traits = node.op.traits
        aligned = node.inputs if ir.Trait.ELEMENTWISE in traits else ()
        aligned = node.inputs[:1] if ir.Trait.RESHAPE in traits else aligned
        for x, y in product(filter(None, node.inputs), filter(None, node.outputs)):
            if x in aligned and _count(x) == _count(y) is not None:
                when = found.get(y, -1) if y in fused else -1
            else:
                when = last[y] if y in fused else step
            found[x] = max(found.get(x, -1), when)
    return found


def _count(value: ir.Value) -> int | None:
    shape = value.shape if isinstance(value.type, ir.TensorType) else None
    return math.prod(shape) if symbolic.is_static(shape) else None


def _bytes(value: ir.Value) -> int:
    count = _count(value)
    if count is None or value.dtype == ir.STRING:
        problem = f"{quote(value.name)} has no fixed size: it is {printable(str(value.type))}"
        if value.producer:
            raise Error(f"{value.producer.label}: its result {problem}")
        raise Error(f"the input {problem}; `specialize` can pin symbolic sizes")
    return count * value.dtype.itemsize


def _moved(plan: MemoryPlan, by: int) -> MemoryPlan:
    return evolve(
        plan,
        offsets={name: offset + by for name, offset in plan.offsets.items()},
        allocations=tuple(evolve(each, offset=each.offset + by) for each in plan.allocations),
        subgraphs={body: _moved(inner, by) for body, inner in plan.subgraphs.items()},
    )
