"""Rules for the operators that read, write and mark elements by their indices."""

from irfront import ops
from irfront.ir.dtypes import BOOL, FLOAT64, INT32, INT64, INTEGERS, STRING, UNSIGNED
from irfront.ops.terms.idioms import positions_along
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import Dim, product
from irfront.symbolic.facts import simplified


@formula(ops.GatherND)
def gather_nd_as_gather(op: ops.GatherND, x: Term, indices: Term) -> Term:
    depth = simplified(indices.shape[-1])
    if isinstance(depth, Dim):
        return _gather_at_any_depth(x, indices, op.batch_dims)
    end = op.batch_dims + depth
    rows = x.reshape([product(x.shape[:end]), *x.shape[end:]])
    return rows.gather(_row_numbers(x, indices, op.batch_dims, end))


def _gather_at_any_depth(x: Term, indices: Term, shared: int) -> Term:
    """Where the rank of the result is unknown, each slice is read from the flat input."""
    *outer, depth = indices.shape
    tuples = indices.pad([0] * indices.rank, [*[0] * len(outer), x.rank - shared - depth])
    starts = _row_numbers(x, tuples, shared, x.rank).unsqueeze(-1)
    inner = x.shape_term().slice(0, shared + depth, None)
    offsets = x.arange(inner.reduce(ops.ReduceProd, [0]))
    elements = x.reshape([product(x.shape)]).gather(starts + offsets)
    return elements.reshape(concat([x.sizes(outer), inner]))


@formula(ops.ScatterND)
def scatter_nd_as_elements(op: ops.ScatterND, x: Term, indices: Term, updates: Term) -> Term:
    end = indices.rank - 1 + x.rank - updates.rank
    positions = _row_numbers(x, indices, 0, end)
    count, width = product(positions.shape), product(x.shape[end:])
    rows = x.reshape([product(x.shape[:end]), width])
    targets = positions.reshape([count, 1])
    if width != 1:
        targets = targets.expand([1, width])
    scatter = ops.ScatterElements(reduction=op.reduction)
    return rows.apply(scatter, targets, updates.reshape([count, width])).reshape(x.shape)


def _row_numbers(x: Term, indices: Term, shared: int, end: int) -> Term:
    """Each tuple of `indices` as one index into the axes of `x` before `end`, once merged."""
    outer, depth = indices.shape[:-1], end - shared
    if depth == 0:
        positions = x.size(0).expand(outer)
    else:
        tuples, sizes = indices.cast(INT64), x.shape[shared:end]
        tuples = (tuples < 0).where(tuples + x.sizes(sizes), tuples)
        strides = x.sizes(product(sizes[axis + 1 :]) for axis in range(depth))
        positions = (tuples * strides).sum([len(outer)])
    if shared:
        items = x.arange(product(outer[:shared])) * product(x.shape[shared:end])
        positions += items.reshape([*outer[:shared], *[1] * (len(outer) - shared)])
    return positions


@formula(ops.Scatter)
def scatter_as_elements(op: ops.Scatter, x: Term, indices: Term, updates: Term) -> Term:
    return x.apply(ops.ScatterElements(op.axis), indices, updates)


@formula(ops.ScatterElements)
def scatter_mean_as_sums(
    op: ops.ScatterElements, x: Term, indices: Term, updates: Term
) -> Term | None:
    if op.reduction != "mean":
        return None
    add = ops.ScatterElements(op.axis, "add")
    wide = FLOAT64 if x.dtype not in INTEGERS else x.dtype if x.dtype.itemsize == 8 else INT64
    base, terms = x.cast(wide), updates.cast(wide)
    counts = base.full(1).apply(add, indices, terms.full(1))
    shares = counts.apply(ops.GatherElements(op.axis), indices)
    # Dividing first keeps the sums from overflowing.
    mean = (base / counts).apply(add, indices, terms / shares)
    if wide != FLOAT64:
        rest = (base - base / counts * counts).apply(add, indices, terms - terms / shares * shares)
        mean += (rest - rest % counts) / counts
    return mean.cast(x.dtype)


@formula(ops.TensorScatter)
def tensor_scatter_as_elements(
    op: ops.TensorScatter, cache: Term, update: Term, write_indices: Term | None = None
) -> Term:
    capacity = cache.shape[op.axis]
    positions = positions_along(update, op.axis)
    if write_indices is not None:
        starts = write_indices.unsqueeze(*range(1, cache.rank))
        if op.mode == "linear":
            positions += starts
        else:
            period = cache.size(capacity).maximum(1)
            positions = (positions + starts % period) % period
    return cache.apply(ops.ScatterElements(op.axis), positions.expand(update.shape), update)


@formula(ops.ReverseSequence)
def reverse_sequence_as_gather(op: ops.ReverseSequence, x: Term, sequence_lens: Term) -> Term:
    times = positions_along(x, op.time_axis)
    lengths = sequence_lens.unsqueeze(op.time_axis, *range(2, x.rank))
    sources = (times < lengths).where(lengths - 1 - times, times)
    return x.apply(ops.GatherElements(op.time_axis), sources.expand(x.shape))


@formula(ops.Compress)
def compress_as_gather(op: ops.Compress, x: Term, condition: Term) -> Term:
    positions = condition.apply(ops.NonZero()).squeeze(0)
    if op.axis is None:
        return x.apply(ops.Reshape(), x.sizes([-1])).gather(positions)
    return x.gather(positions, op.axis)


@formula(ops.OneHot)
def one_hot_as_gather(op: ops.OneHot, indices: Term, depth: Term, values: Term) -> Term:
    size = depth.cast(INT64).reshape(())
    wanted = indices.cast(INT64).unsqueeze(op.axis)
    if indices.dtype not in UNSIGNED:
        wanted = (wanted < 0).where(wanted + size, wanted)
    axes_after = -1 - op.axis if op.axis < 0 else indices.rank - op.axis
    positions = size.arange(size).unsqueeze(*range(1, axes_after + 1))
    return values.gather(wanted.equals(positions).cast(INT32))


@formula(ops.Trilu)
def trilu_as_where(op: ops.Trilu, x: Term, k: Term | None = None) -> Term:
    edge = x.size(0) if k is None else k.reshape(())
    cleared = _diagonals(x) < edge if op.upper else edge < _diagonals(x)
    if x.dtype == BOOL:
        return x & ~cleared
    return cleared.where(x.constant("" if x.dtype == STRING else 0), x)


@formula(ops.EyeLike)
def eye_from_ranges(op: ops.EyeLike, x: Term) -> Term:
    return _diagonals(x).equals(op.k).cast(x.dtype if op.dtype is None else op.dtype)


def _diagonals(x: Term) -> Term:
    """For each element of a matrix of `x`, the index of its diagonal."""
    if x.value.shape is None:
        rows, columns = (x.arange(x.shape_term().gather(axis)) for axis in (-2, -1))
    else:
        rows, columns = (x.arange(size) for size in x.shape[-2:])
    return columns - rows.unsqueeze(1)
