"""Gathers and scatters.

An index out of range is an error in ONNX. StableHLO cannot fail at run time, and would clamp the
index or drop the update, so here such an index poisons every result of the function.
"""

from typing import Any

from irfront import ir, ops, symbolic
from irfront.mlir.stablehlo.tensor import Tensor, concatenate, struct
from irfront.mlir.stablehlo.translator import Call, translation
from irfront.mlir.syntax import integers

_REDUCTIONS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


class _Places:
    """Places in `x`: a coordinate for each of some neighbouring axes, from `first` on."""

    def __init__(self, x: Tensor, shape: ir.Shape, first: int = 0) -> None:
        self._x, self._shape, self._first = x, shape, first
        self._coordinates: list[Tensor] = []

    @property
    def _axes(self) -> range:
        return range(self._first, self._first + len(self._coordinates))

    def add_own_position(self, axis: int) -> None:
        """The next coordinate of each place is its own position along `axis`."""
        self._coordinates.append(self._x.function.iota(self._shape, axis))

    def add_indices(self, indices: Tensor, source: ir.Value | None = None) -> None:
        """The next coordinates are `indices`."""
        length = self._x.shape[self._axes.stop]
        indices = indices.cast(ir.INT64)
        if source is None or not _is_within(source, length):
            indices.function.check((indices >= 0) & (indices < indices.function.size(length)))
        self._coordinates.append(indices)

    def gather(self) -> Tensor:
        """The slices of `x` at these places."""
        x, axes, rank = self._padded(), self._axes, len(self._shape)
        shape = (*x.shape[: axes.start], *self._shape, *x.shape[axes.stop :])
        sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        numbers = struct(
            "gather",
            offset_dims=[*range(axes.start), *range(axes.start + rank, len(shape))],
            collapsed_slice_dims=axes,
            start_index_map=axes,
            index_vector_dim=rank,
        )
        if symbolic.is_static(sizes):
            y = x.apply(
                "gather",
                self._vectors(),
                shape=shape,
                dimension_numbers=numbers,
                slice_sizes=integers(sizes),
            )
        else:
            operands = self._vectors(), x.function.sizes(sizes)
            y = x.apply("dynamic_gather", *operands, shape=shape, dimension_numbers=numbers)
        return y

    def scatter(self, updates: Tensor, reduction: str) -> Tensor:
        """`x` with `updates` written to these places, or combined with what is there."""
        x, rank = self._padded(), len(self._shape)
        if reduction == "none":
            region = x.function.region([(x.dtype, ())] * 2, lambda _, update: update)
        else:
            x, updates = x.widen(), updates.widen()
            region = x.combiner(_REDUCTIONS[reduction])
        numbers = struct(
            "scatter",
            update_window_dims=range(rank, updates.rank),
            inserted_window_dims=self._axes,
            scatter_dims_to_operand_dims=self._axes,
            index_vector_dim=rank,
        )
        y = x.apply(
            "scatter", self._vectors(), updates, regions=[region], scatter_dimension_numbers=numbers
        )
        return y.slice(self._x.shape).cast(self._x.dtype)

    def _padded(self) -> Tensor:
        """StableHLO needs an element along each indexed axis, even if there are no places."""
        x = self._x
        lacking = [
            symbolic.simplified(symbolic.maximum(1 - size, 0)) if axis in self._axes else 0
            for axis, size in enumerate(x.shape)
        ]
        return x.pad(x.scalar(0), [0] * x.rank, lacking)

    def _vectors(self) -> Tensor:
        columns = [column.reshape((*self._shape, 1)) for column in self._coordinates]
        return concatenate(columns, len(self._shape))


def _is_within(indices: ir.Value, length: symbolic.Size) -> bool:
    array = indices.known if indices.data is None else indices.data.peek()
    if array is None or array.min(initial=0) < 0:
        return False
    return bool(symbolic.is_less(int(array.max(initial=-1)), length))


def _element_places(call: Call[Any], x: Tensor, indices: Tensor) -> _Places:
    places = _Places(x, indices.shape)
    for axis in range(x.rank):
        if axis == call.op.axis:
            places.add_indices(indices, call.node.inputs[1])
        else:
            places.add_own_position(axis)
    return places


def _slice_places(x: Tensor, indices: Tensor, batch_axes: int = 0) -> _Places:
    outer = indices.shape[:-1]
    places = _Places(x, outer)
    for axis in range(batch_axes):
        places.add_own_position(axis)
    depth: Any = indices.shape[-1]
    for column in range(depth):
        places.add_indices(indices.slice((*outer, 1), [*[0] * len(outer), column]).reshape(outer))
    return places


def _has_no_mean(node: ir.Node[Any]) -> bool:
    return getattr(node.op, "reduction", None) != "mean"


def _has_fixed_depth(node: ir.Node[Any]) -> bool:
    depth = node.inputs[1].dims[-1]
    return isinstance(depth, int) and depth > 0 and _has_no_mean(node)


@translation(ops.Gather)
def gather(call: Call[ops.Gather], x: Tensor, indices: Tensor) -> Tensor:
    places = _Places(x, indices.shape, call.op.axis)
    places.add_indices(indices, call.node.inputs[1])
    return places.gather()


@translation(ops.GatherElements)
def gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return _element_places(call, x, indices).gather()


@translation(ops.GatherND, when=_has_fixed_depth)
def gather_nd(call: Call[ops.GatherND], x: Tensor, indices: Tensor) -> Tensor:
    return _slice_places(x, indices, call.op.batch_dims).gather()


@translation(ops.ScatterElements, when=_has_no_mean)
def scatter_elements(
    call: Call[ops.ScatterElements], x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    return _element_places(call, x, indices).scatter(updates, call.op.reduction)


@translation(ops.ScatterND, when=_has_fixed_depth)
def scatter_nd(call: Call[ops.ScatterND], x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _slice_places(x, indices).scatter(updates, call.op.reduction)
