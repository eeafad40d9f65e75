"""If and Loop. A region may read any value around it, so captures need no arguments.

Each region also returns whether its checks of the data have passed: see `MainFunction.check`.
"""

from collections.abc import Sequence
from functools import partial

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable, quote
from irfront.mlir.stablehlo.tensor import Tensor, same_shape
from irfront.mlir.stablehlo.translator import Call, Translator, translation
from irfront.ops.type_rules.operands import only_entry, truth_of


def _results(translator: Translator, body: ir.Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    results = [y for y in translator.run(body, arguments) if y is not None]
    if len(results) < len(body.outputs):
        raise NotApplicable("a result of its subgraph cannot be expressed")
    return results


@translation(ops.If, when=lambda node: truth_of(node.inputs[0]) is None)
def if_(call: Call[ops.If], condition: Tensor, *captures: Tensor) -> list[Tensor | None]:
    function = call.function

    def branch(truth: bool) -> list[Tensor]:
        return [*_branch(call, captures, truth), function.validity()]

    regions = [function.region([], partial(branch, truth)) for truth in (True, False)]
    results = iter(
        function.emit("if", [condition.reshape(())], [*call.types, (ir.BOOL, ())], *regions)
    )
    outputs = [next(results) if value else None for value in call.node.outputs]
    function.valid = next(results)
    return outputs


def _branch(call: Call[ops.If], captures: Sequence[Tensor], truth: bool) -> list[Tensor]:
    """A branch is compiled even at sizes that it cannot take, so there it gets resized inputs."""
    function, body = call.function, call.op.then_branch if truth else call.op.else_branch

    def run(outer: Translator, arguments: Sequence[Tensor]) -> list[Tensor]:
        results = _results(outer.enter(body, arguments), body, arguments)
        wanted = [y for value, y in zip(call.node.outputs, results, strict=False) if value]
        # Where this branch is not taken, its results may have other sizes than the If's.
        return [_resized(y, shape) for y, (_, shape) in zip(wanted, call.types, strict=True)]

    needs = [
        need for need in call.translator.enter(body, captures).constraints(body) if need.symbols
    ]
    wanted = [*call.translator.asserted, *needs]
    symbols = set[str]().union(
        *map(symbolic.symbols_of, call.translator.symbols.values()),
        *(need.symbols for need in wanted),
    )
    fallback = needs and symbolic.find_sizes(dict.fromkeys(sorted(symbols), 1), wanted, {})
    if not fallback:
        return run(call.translator, captures)
    fits = function.indicator(needs)
    entry = only_entry(call.node.inputs[0])
    if entry is not None and call.translator.is_resolved([entry]):
        (is_taken,) = call.translator.resolve([entry if truth else 1 - entry])
        function.require(
            symbolic.Requirement(is_taken, "<=", fits, f"a branch of {call.node.label}")
        )
    sizes = {name: symbolic.Dim(f"{name} if {fits} else {size}") for name, size in fallback.items()}
    for name, size in sizes.items():
        function.define(size, fits * symbolic.Dim(name) + (1 - fits) * fallback[name])
    arguments = [
        _resized(x, [symbolic.substitute(size, sizes) for size in x.shape]) for x in captures
    ]
    function.check(function.size(fits).equals(1))
    return run(call.translator.renamed(sizes), arguments)


def _resized(x: Tensor, shape: Sequence[symbolic.Size]) -> Tensor:
    growth = [new - old for old, new in zip(x.shape, shape, strict=True)]
    return x.pad(x.scalar(0), [0] * x.rank, growth)


@translation(ops.Loop)
def loop(
    call: Call[ops.Loop],
    trip_count: Tensor | None = None,
    condition: Tensor | None = None,
    *operands: Tensor,
) -> list[Tensor | None]:
    """The state is the counter, the condition, the validity, the carried values and the stacks.

    A failed check ends the loop, since the values that it leaves might never do so.
    """
    function, body = call.function, call.op.body
    initial = call.op.own(operands)
    count, captures = len(initial), operands[len(initial) :]
    stacked = {
        position: call.translator.resolve(value.dims)
        for position, value in enumerate(call.node.outputs)
        if position >= count and value
    }
    # An update must fit its stack even in a loop that never runs.
    stacks = [
        function.literal(0, call.node.outputs[position].dtype).expand(
            (symbolic.simplified(symbolic.maximum(trips, 1)), *item)
        )
        for position, (trips, *item) in stacked.items()
    ]
    zero = function.literal(0, ir.INT64)
    starts = function.literal(True, ir.BOOL) if condition is None else condition.reshape(())
    state = [zero, starts, function.validity(), *initial, *stacks]
    types = [x.type for x in state]

    def goes_on(index: Tensor, going: Tensor, valid: Tensor, *_: Tensor) -> Tensor:
        going &= valid
        return going if trip_count is None else going & (index < trip_count.reshape(()))

    def step(index: Tensor, going: Tensor, valid: Tensor, *rest: Tensor) -> list[Tensor]:
        function.valid = valid
        counters = [
            x.reshape([1] * len(value.shape or ()))
            for x, value in zip((index, going), body.inputs, strict=False)
        ]
        arguments = [*counters, *rest[:count], *captures]
        translator = call.translator.enter(body, arguments)
        going, *results = _results(translator, body, arguments)
        with symbolic.using(symbolic.Facts(translator.asserted)):
            for value, before, after in zip(body.outputs[1:], initial, results, strict=False):
                if not same_shape(before.shape, after.shape):
                    raise NotApplicable(f"the carried {quote(value.name)} changes its shape")
        grown = []
        for position, stack in zip(stacked, rest[count:], strict=True):
            item = results[position]
            row = item.reshape((1, *item.shape))
            grown.append(stack.apply("dynamic_update_slice", row, index, *[zero] * item.rank))
        return [index + 1, going.reshape(()), function.validity(), *results[:count], *grown]

    regions = function.region(types, goes_on), function.region(types, step)
    _, _, function.valid, *final = function.emit("while", state, types, *regions)
    finished = dict(enumerate(final[:count]))
    for (position, shape), stack in zip(stacked.items(), final[count:], strict=True):
        finished[position] = stack.slice(shape)
    return [finished.get(position) for position in range(len(call.node.outputs))]
