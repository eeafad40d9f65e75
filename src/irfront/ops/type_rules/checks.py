"""What type rules ask of their inputs. Each check raises `Error` with the cause."""

from collections.abc import Collection, Iterable

from irfront import ir, symbolic
from irfront.errors import Error, quote


def require_dtype(x: ir.Value, allowed: Collection[ir.DType]) -> ir.DType:
    """The element type of `x`, which must be one of `allowed`."""
    if x.dtype not in allowed:
        names = ", ".join(sorted(map(ir.dtype_name, allowed)))
        raise Error(f"{quote(x.name)} is {ir.dtype_name(x.dtype)}, but must be one of {names}")
    return x.dtype


def same_dtype(first: ir.Value, *others: ir.Value | None) -> ir.DType:
    """The element type that all the given inputs must share."""
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise Error(
                f"{quote(first.name)} is {ir.dtype_name(first.dtype)} and {quote(other.name)} is "
                f"{ir.dtype_name(other.dtype)}, but they must have one element type"
            )
    return first.dtype


def require_rank(x: ir.Value, rank: int) -> ir.Shape:
    """The shape of `x`, which must have `rank` axes. New symbols stand in if it is unknown."""
    if x.shape is None:
        return unknown_shape(rank)
    if len(x.shape) != rank:
        raise Error(f"{quote(x.name)} must have rank {rank}, not {len(x.shape)}")
    return x.shape


def require_min_rank(x: ir.Value, rank: int) -> ir.Shape | None:
    """The shape of `x`, which must have at least `rank` axes, or `None` if it is unknown."""
    if x.shape is not None and len(x.shape) < rank:
        raise Error(f"{quote(x.name)} must have rank {rank} or more, not {len(x.shape)}")
    return x.shape


def require_shape(x: ir.Value | None, shape: ir.Shape) -> None:
    """If `x` is given, it must have this shape."""
    if x is not None:
        for actual, expected in zip(require_rank(x, len(shape)), shape, strict=True):
            symbolic.require_equal(
                actual, expected, lambda: f"{quote(x.name)} must have shape {list(shape)}"
            )


def require_single(x: ir.Value | None) -> None:
    """If `x` is given, it must hold one element. Exporters write scalars at rank 0 and 1 alike."""
    if x is not None:
        for size in x.shape or ():
            symbolic.require_equal(size, 1, lambda: f"{quote(x.name)} must hold a single element")


def normal_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return int(axis % rank)


def require_possible_axis(axis: int) -> None:
    """Where the rank is unknown, `axis` must at least suit the greatest one."""
    if not -ir.MAX_RANK <= axis < ir.MAX_RANK:
        raise symbolic.SizeOverflow(f"axis {axis} is out of range for any rank")


def normal_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct `axes`, each counted from the front, in their given order."""
    normal = tuple([normal_axis(axis, rank) for axis in axes])
    if len(set(normal)) < len(normal):
        raise Error(f"the axes {list(normal)} name one axis twice")
    return normal


def distinct_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """`axes` counted from the front, in order and each once."""
    return tuple(sorted({normal_axis(axis, rank) for axis in axes}))


def check_repeated_axes(
    axes: ir.Array, result: ir.Array, stated_shape: ir.StatedShape | None
) -> None:
    """Raise if a repeated axis gave a shape other than the type rule inferred."""
    stated = stated_shape(0) if stated_shape else None
    if stated is not None and (
        len(stated) != result.ndim
        or any(size not in (0, actual) for size, actual in zip(stated, result.shape, strict=True))
    ):
        raise Error(f"the axes {axes.tolist()} name one axis twice")


def broadcast_shapes(*shapes: ir.Shape | None) -> ir.Shape | None:
    """The shape that `shapes` broadcast to, as in NumPy; `None` if a rank is unknown."""
    result: ir.Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if shape and shape != result:
            result = _broadcast_pair(result, shape) if result else shape
    return result


def _broadcast_pair(a: ir.Shape, b: ir.Shape) -> ir.Shape:
    def problem() -> str:
        return f"the shapes {list(a)} and {list(b)} do not broadcast"

    rank = max(len(a), len(b))
    pairs = zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True)
    return tuple(symbolic.require_broadcast(m, n, problem) for m, n in pairs)


def unknown_shape(rank: int) -> ir.Shape:
    """A shape of which only the rank is known."""
    return tuple(symbolic.fresh("size") for _ in range(rank))


def with_size(shape: ir.Shape, axis: int, size: symbolic.Size) -> ir.Shape:
    """`shape` with another size along `axis`, which is counted from the front."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def require_broadcast_to(x: ir.Value | None, shape: ir.Shape | None) -> None:
    """If `x` is given, it must broadcast to `shape` without enlarging it."""
    if x is None or x.shape is None or shape is None:
        return

    def problem() -> str:
        return f"{quote(x.name)} does not broadcast to {list(shape)}"

    if len(x.shape) > len(shape):
        raise Error(problem())
    for own, size in zip(reversed(x.shape), reversed(shape), strict=False):
        symbolic.require_equal(symbolic.require_broadcast(own, size, problem), size, problem)
