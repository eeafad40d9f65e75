"""Operators that run a subgraph.

Each body is a closed `Graph`. What it reads from outside are its captures: the last `captures`
operands of the node, which arrive as the last `captures` inputs of each of its bodies. Constants
are not captured, since a body can use any constant directly.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
from attrs import evolve, field, frozen

from irfront import ir, symbolic
from irfront.errors import Error, ModelError, NotApplicable, quote
from irfront.interpreter.limits import limit_elements, limit_iterations
from irfront.ops.control.sequences import item_type
from irfront.ops.opaque import is_invalid
from irfront.ops.terms.bodies import Captured, loop
from irfront.ops.terms.idioms import flipped
from irfront.ops.type_rules.applications import Application, ItemOf
from irfront.ops.type_rules.carrying import carried_types
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_single
from irfront.ops.type_rules.joins import join, paired_sizes, ranks_differ
from irfront.ops.type_rules.operands import only_entry, single, truth_of
from irfront.ops.type_rules.widening import Widening

__all__ = ["If", "Loop", "Scan", "SequenceMap"]

T = TypeVar("T")
RunBody: TypeAlias = Callable[[ir.Graph, Sequence[Any]], list[Any]]


@frozen
class WithBodies(ir.Op):
    """An op with subgraphs, whose last `captures` operands are what those read from outside."""

    family = ir.Family.CONTROL

    captures: int = field(default=0, kw_only=True)

    @property
    def bodies(self) -> dict[str, ir.Graph]:
        values = {field.name: getattr(self, field.name) for field in attrs.fields(type(self))}
        return {name: value for name, value in values.items() if isinstance(value, ir.Graph)}

    def own(self, operands: Sequence[T]) -> Sequence[T]:
        """`operands` without the captures at their end."""
        if not 0 <= self.captures <= len(operands):
            raise Error(f"it cannot capture {self.captures} of {len(operands)} operand(s)")
        return operands[: len(operands) - self.captures]


@frozen
class If(WithBodies):
    """The results of one of two branches, chosen by a condition.

    Operands: `condition, *captures`. Both branches take all the captures and nothing else.
    A branch that cannot be typed holds a single `InvalidBranch` node.
    """

    then_branch: ir.Graph
    else_branch: ir.Graph

    def infer(self, condition: ir.Value, *captures: ir.Value) -> tuple[ir.Type, ...]:
        _require_condition(condition)
        if self.own(captures):
            raise Error(f"it has {len(captures)} captured operand(s), but captures={self.captures}")
        counts = [len(branch.outputs) for branch in self.bodies.values()]
        if counts[0] != counts[1]:
            raise Error(f"its branches have {counts[0]} and {counts[1]} outputs")
        branches = self._possible(condition, captures)
        types = [[one.type(value.type) for value in one.body.outputs] for one in branches]
        if len(branches) == 1:
            return tuple(types[0])

        @cache
        def either(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size:
            for size, other in ((a, branches[1]), (b, branches[0])):
                if a == b or (other.is_defined(size) and other.implies_equal(a, b)):
                    return size
            return symbolic.fresh("size")

        try:
            return tuple(join(a, b, either) for a, b in zip(*types, strict=True))
        except Error as error:
            raise Error(f"its branches disagree: {error}") from None

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        # A branch that cannot take the new types stays as it is: it fails only if it is taken.
        branches: dict[str, Any] = self.bodies
        for role, branch in self.bodies.items():
            with suppress(ModelError):
                branches[role] = inliner.body(branch, operands[1:])
        truth = truth_of(operands[0])
        if truth is not None:
            taken, other = ("then_branch", "else_branch")[:: 1 if truth else -1]
            if branches[taken] is getattr(self, taken):
                inliner.body(branches[taken], operands[1:])  # raises the cause
            if branches[other] is getattr(self, other):
                branches[other] = branches[taken]
        return evolve(self, **branches)

    def track(self, condition: ir.Value, *captures: ir.Value) -> tuple[ir.Array | None, ...]:
        branches = self._possible(condition, captures)
        results = []
        for position, type_ in enumerate(self.infer(condition, *captures)):
            options = (one.contents(one.body.outputs[position]) for one in branches)
            results.append(_shared_entries(list(options)) if ir.is_small(type_) else None)
        return tuple(results)

    def compute(self, condition: ir.Array, *captures: Any, run_body: RunBody) -> tuple[Any, ...]:
        branch = self.then_branch if single(condition, "the condition") else self.else_branch
        return tuple(run_body(branch, captures))

    def _possible(self, condition: ir.Value, captures: Sequence[ir.Value]) -> list[Application]:
        """The branches that may give the results."""
        both = [self.then_branch, self.else_branch]
        valid = [branch for branch in both if not is_invalid(branch)] or both
        truth = truth_of(condition)
        if truth is not None and len(valid) == 2:
            valid = [self.then_branch if truth else self.else_branch]
        return [Application(branch, captures) for branch in valid]


@frozen
class Loop(WithBodies):
    """Runs its body at most `trip_count` times, for as long as the condition holds.

    Operands: `trip_count, condition, *carried, *captures`; the first two may be `None`.
    Body: `(iteration, condition, *carried, *captures) -> (condition, *carried, *scanned)`.
    Outputs: the last carried values, then each scanned value stacked along a new first axis.

    The condition that the body returns ends the loop even if the node has no condition operand,
    as in ONNX Runtime; the specification would ignore it.
    """

    input_roles = {"trip_count": ir.InputRole.COUNT}

    body: ir.Graph

    def infer(
        self,
        trip_count: ir.Value | None = None,
        condition: ir.Value | None = None,
        *operands: ir.Value,
    ) -> tuple[ir.Type, ...]:
        initial = self.own(operands)
        _require_counts(self.body, inputs=2 + len(operands), min_outputs=1 + len(initial))
        counter, going = self.body.inputs[:2]
        for count in filter(None, (trip_count, counter)):
            require_dtype(count, {ir.INT64})
        require_single(trip_count)
        for flag in filter(None, (going, self.body.outputs[0])):
            require_dtype(flag, {ir.BOOL})
        if condition is not None:
            _require_condition(condition)
        call = Application(self.body, [counter.type, going.type, *operands])
        trips = self._trips(trip_count, condition)
        scanned = self.body.outputs[1 + len(initial) :]
        stacked = [_stacked(call, value, 0, trips) for value in scanned]
        finals = carried_types(call, initial, self.body.inputs[2:], self.body.outputs[1:], trips)
        return (*finals, *stacked)

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        carried = self.own(operands[2:])
        captures = operands[2 + len(carried) :]
        body = Widening().body(
            inliner.b,
            operands[2:],
            carried=len(carried),
            first_result=1,
            build=lambda types: inliner.body(self.body, [*self.body.inputs[:2], *types, *captures]),
        )
        return evolve(self, body=body)

    def compute(
        self,
        trip_count: ir.Array | None = None,
        condition: ir.Array | None = None,
        *operands: Any,
        run_body: RunBody,
        stated_shape: ir.StatedShape,
    ) -> tuple[Any, ...]:
        carried = list(self.own(operands))
        count, captures = len(carried), operands[len(carried) :]
        limit = math.inf if trip_count is None else single(trip_count, "the trip count")
        going = condition is None or single(condition, "the condition")
        counter_shape, flag_shape = ((1,) * len(v.shape or ()) for v in self.body.inputs[:2])
        certain = self._certain_trips(limit, going, captures)
        limit_iterations(certain and certain * _nested_trips(self.body, captures))
        rows: list[list[ir.Array]] = []
        while going and len(rows) < limit:
            counters = np.full(counter_shape, len(rows), ir.INT64), np.full(flag_shape, True)
            flag, *results = run_body(self.body, [*counters, *carried, *captures])
            going, carried = single(flag, "the body's condition"), results[:count]
            rows.append(results[count:])
            for row in rows[0] if len(rows) == 1 else ():
                limit_elements("a scanned value", (int(certain), *row.shape))
        for item, value in zip(carried, self.body.outputs[1:], strict=False):
            if item is None and not isinstance(value.type, ir.OptionalType):
                raise Error(f"it never ran, so {quote(value.name)} is still an empty optional")
        stacked = [
            _stack([row[k] for row in rows], value, 0, count + k, stated_shape)
            for k, value in enumerate(self.body.outputs[1 + count :])
        ]
        return (*carried, *stacked)

    def _trips(self, trip_count: ir.Value | None, condition: ir.Value | None) -> symbolic.Size:
        starts = True if condition is None else truth_of(condition)
        limit = None if trip_count is None else only_entry(trip_count)
        if starts is False or limit == 0:
            return 0
        if limit is not None and starts and self._never_stops({}):
            return symbolic.maximum(limit, 0)
        return symbolic.fresh("trips")

    def _never_stops(self, captured: Mapping[ir.Value, ir.Array]) -> bool:
        """Whether the condition that the body returns is true in every iteration."""
        going = _source(self.body.outputs[0])
        return going is self.body.inputs[1] or bool(_number(going, captured))

    def _certain_trips(self, limit: float, starts: bool, captures: Sequence[Any]) -> float:
        """How often the body is sure to run. A capture is `None` if it is not known."""
        if not starts or limit <= 0:
            return 0
        return limit if self._never_stops(_captured(self.body, captures)) else 1


@frozen
class Scan(WithBodies):
    """Runs its body on each slice of some tensors, carrying a state along.

    Operands: `*states, *scan_inputs, *captures`.
    Body: `(*states, *slices, *captures) -> (*states, *scanned)`.
    Outputs: the last states, then each scanned value stacked along its axis.
    """

    body: ir.Graph
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] | None = None
    scan_input_directions: tuple[int, ...] | None = None
    scan_output_axes: tuple[int, ...] | None = None
    scan_output_directions: tuple[int, ...] | None = None

    def canonical(self, *operands: ir.Value) -> ir.Op:
        states, inputs = self.split(operands)
        _require_counts(self.body, inputs=len(operands), min_outputs=len(states))
        scanned = self.body.outputs[len(states) :]
        return evolve(
            self,
            scan_input_axes=_axes(self.scan_input_axes, inputs, "scan_input_axes", added=0),
            scan_output_axes=_axes(self.scan_output_axes, scanned, "scan_output_axes", added=1),
            scan_input_directions=_flags(self.scan_input_directions, inputs, "input"),
            scan_output_directions=_flags(self.scan_output_directions, scanned, "output"),
        )

    def infer(self, *operands: ir.Value) -> tuple[ir.Type, ...]:
        states, inputs = self.split(operands)
        axes = self.scan_input_axes or (0,) * len(inputs)
        lengths = [x.shape[a] for x, a in zip(inputs, axes, strict=True) if x.shape is not None]
        trips = _common_length(lengths, "the scan inputs")
        trips = symbolic.fresh("trips") if trips is None else trips
        slices = map(slice_type, inputs, axes)
        call = Application(self.body, [*states, *slices, *operands[len(states) + len(inputs) :]])
        for state, result in zip(states, self.body.outputs, strict=False):
            _require_same_shape(state, call.type(result.type))
        scanned = self.body.outputs[len(states) :]
        stacked = [
            _stacked(call, value, axis, trips)
            for value, axis in zip(scanned, self.scan_output_axes or (), strict=True)
        ]
        return (*carried_types(call, states, self.body.inputs, self.body.outputs, trips), *stacked)

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        states, inputs = self.split(operands)
        slices = map(slice_type, inputs, self.scan_input_axes or (0,) * len(inputs))
        rest = [*(ir.Value("", type_) for type_ in slices), *operands[len(states) + len(inputs) :]]
        body = Widening().body(
            inliner.b,
            [*states, *rest],
            carried=len(states),
            first_result=0,
            build=lambda types: inliner.body(self.body, [*types, *rest]),
        )
        return evolve(self, body=body)

    def compute(
        self, *operands: Any, run_body: RunBody, stated_shape: ir.StatedShape
    ) -> tuple[Any, ...]:
        states, inputs = self.split(operands)
        count, captures = len(states), operands[len(states) + len(inputs) :]
        axes = self.scan_input_axes or (0,) * len(inputs)
        directions = self.scan_input_directions or (0,) * len(inputs)
        inputs = [
            np.moveaxis(x, normal_axis(axis, x.ndim), 0)[:: -1 if backward else 1]
            for x, axis, backward in zip(inputs, axes, directions, strict=True)
        ]
        _common_length([len(x) for x in inputs], "the scan inputs")
        if trips := len(inputs[0]):
            limit_iterations(trips * _nested_trips(self.body, captures))
        rows = []
        for step in range(len(inputs[0])):
            results = run_body(self.body, [*states, *(x[step, ...] for x in inputs), *captures])
            states = results[:count]
            rows.append(results[count:])
        stacked = []
        for k, value in enumerate(self.body.outputs[count:]):
            axis = self.scan_output_axes[k] if self.scan_output_axes else 0
            backward = self.scan_output_directions and self.scan_output_directions[k]
            items = [row[k] for row in rows[:: -1 if backward else 1]]
            stacked.append(_stack(items, value, axis, count + k, stated_shape))
        return (*states, *stacked)

    def formula(self, *operands: ir.Term, outputs: int) -> list[ir.Term]:
        states, inputs = self.split(operands)
        axes = self.scan_input_axes or ()
        length = inputs[0].shape_term().gather(axes[0])

        def step(
            index: ir.Term, carried: list[ir.Term], captured: Captured
        ) -> tuple[list[ir.Term], list[ir.Term]]:
            sources = zip(captured, axes, self.scan_input_directions or (), strict=False)
            slices = [x.gather(-1 - index if back else index, axis) for x, axis, back in sources]
            arguments = [term.value for term in (*carried, *slices, *captured[len(inputs) :])]
            results = [ir.Term(index.b, value) for value in index.b.inline(self.body, *arguments)]
            return results[: len(states)], results[len(states) :]

        if len(inputs) > 1 and any(x.value.shape is None for x in inputs):
            raise NotApplicable("the ranks of its inputs are unknown, so their lengths may differ")
        finals, stacks = loop(length, states, step, captures=operands[len(states) :])
        layouts = zip(
            stacks, self.scan_output_axes or (), self.scan_output_directions or (), strict=True
        )
        return [*finals, *(_arranged(*layout) for layout in layouts)][:outputs]

    def split(self, operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
        """The states and the scan inputs among `operands`."""
        own = self.own(operands)
        if not 1 <= self.num_scan_inputs <= len(own):
            raise Error(f"num_scan_inputs must be from 1 to {len(own)}, not {self.num_scan_inputs}")
        return own[: -self.num_scan_inputs], own[-self.num_scan_inputs :]


@frozen
class SequenceMap(WithBodies):
    """Applies its body to each item of one or more sequences.

    Operands: `sequence, *others, *captures`. The body takes an item of each sequence among the
    first two groups, and the rest whole. Each of its outputs is collected in a sequence.
    """

    body: ir.Graph

    def infer(self, sequence: ir.Value, *operands: ir.Value) -> tuple[ir.Type, ...]:
        if not isinstance(sequence.type, ir.SequenceType):
            raise Error(f"{quote(sequence.name)} must be a sequence")
        own = (sequence, *self.own(operands))
        items = [ItemOf(v.type) if isinstance(v.type, ir.SequenceType) else v for v in own]
        lengths = [item.sequence.length for item in items if isinstance(item, ItemOf)]
        length = _common_length([n for n in lengths if n is not None], "the sequences")
        call = Application(self.body, [*items, *operands[len(own) - 1 :]])
        return tuple(
            ir.SequenceType(
                call.type(ir.TensorType(value.dtype, value.shape)),
                frozenset(a for a, n in enumerate(value.shape or ()) if call.size(n) is None),
                length,
            )
            for value in self.body.outputs
        )

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        own = [v.type for v in self.own(operands)]
        items = [item_type(type_) if isinstance(type_, ir.SequenceType) else type_ for type_ in own]
        return evolve(self, body=inliner.body(self.body, [*items, *operands[len(own) :]]))

    def compute(self, sequence: list[Any], *operands: Any, run_body: RunBody) -> tuple[Any, ...]:
        own = (sequence, *self.own(operands))
        _common_length([len(x) for x in own if isinstance(x, list)], "the sequences")
        rows = []
        for index in range(len(sequence)):
            items = [x[index] if isinstance(x, list) else x for x in own]
            rows.append(run_body(self.body, [*items, *operands[len(own) - 1 :]]))
        return tuple([row[k] for row in rows] for k in range(len(self.body.outputs)))


def slice_type(x: ir.Value, axis: int) -> ir.TensorType:
    """The type of a slice of `x` that lacks `axis`."""
    if x.shape is None:
        return ir.TensorType(x.dtype, None)
    axis = normal_axis(axis, len(x.shape))
    return ir.TensorType(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])


def _nested_trips(body: ir.Graph, captures: Sequence[Any]) -> float:
    """How often the innermost loop in `body` is sure to repeat each time that `body` runs."""
    captured = _captured(body, captures)
    most: float = 1
    trips: float
    for node in ir.nodes_needed_for(body.outputs, body.nodes):
        if not isinstance(op := node.op, If | Loop | Scan):
            continue
        passed = [captured.get(v) for v in node.inputs[len(node.inputs) - op.captures :]]
        if isinstance(op, If):
            truth = _number(node.inputs[0], captured)
            inner, trips = op.then_branch if truth else op.else_branch, int(truth is not None)
        elif isinstance(op, Loop):
            count, condition = node.input(0), node.input(1)
            limit = math.inf if count is None else _number(count, captured) or 0
            starts = condition is None or bool(_number(condition, captured))
            inner, trips = op.body, op._certain_trips(limit, starts, passed)
        else:
            shape, axes = op.split(node.inputs)[1][0].shape, op.scan_input_axes or (0,)
            inner, trips = op.body, (shape and _evaluated(shape[axes[0]], captured)) or 0
        if trips:
            most = max(most, trips * _nested_trips(inner, passed))
    return most


def _captured(body: ir.Graph, captures: Sequence[Any]) -> dict[ir.Value, ir.Array]:
    """The arrays that the inputs of `body` hold in every iteration."""
    pairs = zip(reversed(body.inputs), reversed(captures), strict=False)
    return {value: item for value, item in pairs if isinstance(item, np.ndarray)}


def _number(value: ir.Value, captured: Mapping[ir.Value, ir.Array]) -> int | None:
    """The one element of a value in a body, if constants and the captured arrays settle it."""
    array = captured.get(_source(value), value.known)
    if array is None:
        return _evaluated(only_entry(value), captured)
    return int(array.item()) if array.size == 1 else None


def _evaluated(size: symbolic.Size | None, captured: Mapping[ir.Value, ir.Array]) -> int | None:
    """A size in a body, if the shapes of the captured arrays settle it."""
    if isinstance(size, symbolic.Dim):
        shapes = (zip(v.shape or (), x.shape, strict=False) for v, x in captured.items())
        size = symbolic.substitute(size, symbolic.unify(chain.from_iterable(shapes)))
    return size if isinstance(size, int) else None


def _source(value: ir.Value) -> ir.Value:
    """`value` before any Identity nodes."""
    while value.producer is not None and ir.standard_name(value.producer.op) == "Identity":
        value = value.producer.inputs[0]
    return value


def _require_condition(condition: ir.Value) -> None:
    require_dtype(condition, {ir.BOOL})
    require_single(condition)


def _require_same_shape(state: ir.Value, after: ir.Type) -> None:
    """Unlike a Loop, a Scan may not reshape what it carries."""
    sizes = paired_sizes(state.type, after)
    if ranks_differ(state.type, after) or any(
        new is not None and symbolic.is_equal(old, new) is False for old, new in sizes
    ):
        raise Error(f"the body turns the state {quote(state.name)} into {after}")


def _require_counts(body: ir.Graph, *, inputs: int, min_outputs: int) -> None:
    if len(body.inputs) != inputs:
        raise Error(f"its body must have {inputs} input(s), not {len(body.inputs)}")
    if len(body.outputs) < min_outputs:
        raise Error(f"its body must have {min_outputs} or more outputs, not {len(body.outputs)}")


def _common_length(lengths: Sequence[symbolic.Size], what: str) -> symbolic.Size | None:
    common = lengths[0] if lengths else None
    for length in lengths[1:]:
        common = symbolic.require_equal(
            lengths[0], length, f"{what} differ in length: {list(lengths)}"
        )
    return common


def _shared_entries(options: Sequence[ir.Array | None]) -> ir.Array | None:
    """The entries on which all the contents in `options` agree."""
    first, last = options[0], options[-1]
    if first is None or last is None or first.shape != last.shape:
        return None
    entries = (a if _is_same(a, b) else None for a, b in zip(first.flat, last.flat, strict=True))
    return ir.as_contents(entries).reshape(first.shape)


def _is_same(a: object, b: object) -> bool:
    return type(a) is type(b) and a == b  # The entries 0 and -0.0 differ in type.


def _axes(
    axes: tuple[int, ...] | None, values: Sequence[ir.Value], name: str, *, added: int
) -> tuple[int, ...]:
    axes = axes or (0,) * len(values)
    if len(axes) != len(values):
        raise Error(f"{name} must have {len(values)} entries, not {len(axes)}")
    return tuple(
        axis if value.shape is None else normal_axis(axis, len(value.shape) + added)
        for axis, value in zip(axes, values, strict=True)
    )


def _flags(flags: tuple[int, ...] | None, values: Sequence[ir.Value], side: str) -> tuple[int, ...]:
    flags = flags or (0,) * len(values)
    if len(flags) != len(values) or not set(flags) <= {0, 1}:
        raise Error(f"scan_{side}_directions must be {len(values)} times 0 or 1, not {list(flags)}")
    return flags


def _stacked(call: Application, scanned: ir.Value, axis: int, trips: symbolic.Size) -> ir.Type:
    """All iterations must give one shape, so that of the first stands for all."""
    if scanned.shape is None:
        return scanned.type
    item: Any = call.type(scanned.type)
    sizes = list(item.shape)
    if not symbolic.is_at_most(1, trips):
        # Without a first iteration, nothing ensures that its sizes make sense.
        sizes = [
            symbolic.maximum(n, 0) if call.is_defined(n) else symbolic.fresh("size") for n in sizes
        ]
    return ir.TensorType(item.dtype, (*sizes[:axis], trips, *sizes[axis:]))


def _stack(
    items: list[ir.Array], value: ir.Value, axis: int, position: int, stated_shape: ir.StatedShape
) -> ir.Array:
    if len(shapes := {item.shape for item in items}) > 1:
        raise Error(f"the scanned value {quote(value.name)} changes shape: {sorted(shapes)[:4]}")
    if items:
        return np.stack(items, normal_axis(axis, items[0].ndim + 1))
    if value.shape is None:
        return np.empty(0, value.dtype)
    shape = stated_shape(position) or (0,) * (len(value.shape) + 1)
    return np.empty((*shape[:axis], 0, *shape[axis + 1 :]), value.dtype)


def _arranged(stack: ir.Term, axis: int, backward: int) -> ir.Term:
    ordered = flipped(stack, 0) if backward else stack
    return ordered.move_axis(0, axis) if axis else ordered
