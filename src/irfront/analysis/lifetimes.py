"""The order in which nodes run, and how long values live, for `cost` and `plan_memory`."""

from collections.abc import Container, Iterator, Sequence

from irfront import ir


def running_order(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that the outputs need, in the order of the graph.

    Those that only prepare weights, as DequantizeLinear does, wait until their result is read.
    """
    weights = {value for value in graph.inputs if value.name in graph.defaults}
    waiting: set[ir.Node | None] = set()
    order: list[ir.Node] = []

    def prepare(values: Sequence[ir.Slot]) -> None:
        path: list[tuple[ir.Node | None, Iterator[ir.Slot]]] = [(None, iter(values))]
        while path:
            if new := next((v.producer for v in path[-1][1] if v and v.producer in waiting), None):
                waiting.remove(new)
                path.append((new, iter(new.inputs)))
            elif ready := path.pop()[0]:
                order.append(ready)

    for node in ir.nodes_needed_for(graph.outputs, graph.nodes):
        if all(not v or v.data is not None or v in weights for v in node.inputs) and node.is_pure:
            waiting.add(node)
            weights.update(node.outputs)
        else:
            prepare(node.inputs)
            order.append(node)
    prepare(graph.outputs)
    return order


def last_steps(
    graph: ir.Graph, order: Sequence[ir.Node], fused: Container[ir.Value] = ()
) -> dict[ir.Value, int]:
    """For each input and computed value, the position in `order` of the last node that needs it.

    That is `len(order)` for an output, and -1 for an input that nothing reads. A `fused` value is
    computed within its readers, so its operands live as long as it would.
    """
    last = dict.fromkeys(graph.outputs, len(order))
    for step, node in reversed(list(enumerate(order))):
        ends = [last.get(value, step) for value in node.outputs if value in fused]
        for value in filter(None, node.outputs):
            last.setdefault(value, step)
        for value in filter(None, node.inputs):
            last[value] = max(last.get(value, step), step, *ends)
    return {
        v: step for v, step in (dict.fromkeys(graph.inputs, -1) | last).items() if v.data is None
    }
