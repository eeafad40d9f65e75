"""If and Loop. A region may read any value around it, so captures need no arguments."""

from collections.abc import Sequence
from functools import partial

from irfront import ops
from irfront.errors import NotApplicable, quote
from irfront.ir.dtypes import BOOL, INT64
from irfront.ir.graph import Graph
from irfront.ops.support.typing.operands import truth_of
from irfront.stablehlo.scope import Call, translation
from irfront.stablehlo.tensor import Tensor, same_shape
from irfront.symbolic.dims import maximum
from irfront.symbolic.facts import simplified, using


def _results(
    call: Call, body: Graph, arguments: Sequence[Tensor], carried: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The results of `body`. Those after the first must keep the shapes of `carried`."""
    scope = call.scope.enter(body, arguments)
    results = [y for y in scope.run(body, arguments) if y is not None]
    if len(results) < len(body.outputs):
        raise NotApplicable("a result of its subgraph cannot be expressed")
    with using(scope.facts):
        for value, before, after in zip(body.outputs[1:], carried, results[1:], strict=False):
            if not same_shape(before.shape, after.shape):
                raise NotApplicable(f"the carried {quote(value.name)} changes its shape")
    return results


@translation(ops.If, when=lambda node: truth_of(node.inputs[0]) is None)
def branch(call: Call[ops.If], condition: Tensor, *captures: Tensor) -> list[Tensor | None]:
    outputs = call.node.outputs

    def wanted(body: Graph) -> list[Tensor]:
        results = _results(call, body, captures)
        return [y for value, y in zip(outputs, results, strict=False) if value]

    bodies = call.op.then_branch, call.op.else_branch
    regions = [call.function.region([], partial(wanted, body)) for body in bodies]
    results = iter(call.function.emit("if", [condition.reshape(())], call.types, *regions))
    return [next(results) if value else None for value in outputs]


@translation(ops.Loop)
def loop(
    call: Call[ops.Loop],
    trip_count: Tensor | None = None,
    condition: Tensor | None = None,
    *operands: Tensor,
) -> list[Tensor | None]:
    """The state is the counter, the condition, the carried values and the stacks so far."""
    function, body = call.function, call.op.body
    initial = call.op.own(operands)
    count, captures = len(initial), operands[len(initial) :]
    stacked = {
        position: call.scope.resolve(value.dims)
        for position, value in enumerate(call.node.outputs)
        if position >= count and value
    }
    # An update must fit its stack even in a loop that never runs.
    stacks = [
        function.literal(0, call.node.outputs[position].dtype).expand(
            (simplified(maximum(trips, 1)), *item)
        )
        for position, (trips, *item) in stacked.items()
    ]
    zero = function.literal(0, INT64)
    starts = function.literal(True, BOOL) if condition is None else condition.reshape(())
    state = [zero, starts, *initial, *stacks]
    types = [x.type for x in state]

    def goes_on(index: Tensor, going: Tensor, *_: Tensor) -> Tensor:
        return going if trip_count is None else going & (index < trip_count.reshape(()))

    def step(index: Tensor, going: Tensor, *rest: Tensor) -> list[Tensor]:
        counters = [
            x.reshape([1] * len(value.shape or ()))
            for x, value in zip((index, going), body.inputs, strict=False)
        ]
        going, *results = _results(call, body, [*counters, *rest[:count], *captures], initial)
        grown = []
        for position, stack in zip(stacked, rest[count:], strict=True):
            item = results[position]
            row = item.reshape((1, *item.shape))
            grown.append(stack.apply("dynamic_update_slice", row, index, *[zero] * item.rank))
        return [index + 1, going.reshape(()), *results[:count], *grown]

    regions = function.region(types, goes_on), function.region(types, step)
    _, _, *final = function.emit("while", state, types, *regions)
    finished = dict(enumerate(final[:count]))
    for (position, shape), stack in zip(stacked.items(), final[count:], strict=True):
        finished[position] = stack.slice(shape)
    return [finished.get(position) for position in range(len(call.node.outputs))]
