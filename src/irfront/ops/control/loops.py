"""Loop and Scan, which repeat a subgraph and carry values from one iteration to the next."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error, NotApplicable, quote
from irfront.interpreter.limits import limit_elements, limit_iterations
from irfront.ops.control.flow import (
    RunBody,
    T,
    WithBodies,
    common_length,
    require_condition,
    slice_type,
)
from irfront.ops.control.trips import certain_trips, nested_trips, never_stops
from irfront.ops.terms.bodies import Captured, loop
from irfront.ops.terms.idioms import flipped
from irfront.ops.type_rules.applications import Application
from irfront.ops.type_rules.carrying import carried_types
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_single
from irfront.ops.type_rules.joins import paired_sizes, ranks_differ
from irfront.ops.type_rules.operands import only_entry, single, truth_of
from irfront.ops.type_rules.widening import Widening

__all__ = ["Loop", "Scan"]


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
            require_condition(condition)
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
        certain = certain_trips(self.body, limit, going, carried, captures)
        limit_iterations(certain and certain * nested_trips(self.body, captures))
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
        if limit is not None and starts and never_stops(self.body, {}):
            return symbolic.maximum(limit, 0)
        return symbolic.fresh("trips")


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
        trips = common_length(lengths, "the scan inputs")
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
        common_length([len(x) for x in inputs], "the scan inputs")
        if trips := len(inputs[0]):
            limit_iterations(trips * nested_trips(self.body, captures))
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
