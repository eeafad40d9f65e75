"""The operations of `@main`, and the types and sizes that TOSA allows them."""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from irfront import ir
from irfront.errors import NotApplicable
from irfront.mlir import syntax
from irfront.mlir.syntax import Operation, Ref

# The limits of level 8K.
MAX_RANK = 6
MAX_KERNEL = MAX_STRIDE = 8192
MAX_SCALE = 256
MAX_OPERANDS = 64
MAX_BYTES = 2**31 - 1

INT16, UINT16 = np.dtype(np.int16), np.dtype(np.uint16)
STORAGE: dict[ir.DType, ir.DType] = {
    **{dtype: dtype for dtype in (ir.BOOL, ir.INT8, INT16, ir.INT32, ir.FLOAT16, ir.FLOAT32)},
    ir.UINT8: ir.INT8,
    UINT16: INT16,
    **{np.dtype(name): ir.INT32 for name in ("uint32", "int64", "uint64")},
}
"""The TOSA type that holds each of ours. Wide integers are held only if they are known to fit."""


def offset_of(dtype: ir.DType) -> int:
    """What is subtracted from an unsigned number to store it, which keeps the order."""
    return {ir.UINT8: 2**7, UINT16: 2**15}.get(dtype, 0)


def is_narrowed(dtype: ir.DType) -> bool:
    """Whether `dtype` is held in int32, although not all its numbers fit."""
    return dtype != ir.INT32 and STORAGE.get(dtype) == ir.INT32


def storage_of(dtype: ir.DType) -> ir.DType:
    """The TOSA type that holds `dtype`."""
    if dtype not in STORAGE:
        raise NotApplicable(f"TOSA's profiles have no {ir.dtype_name(dtype)}")
    return STORAGE[dtype]


def tensor_type(dtype: ir.DType, shape: Sequence[int]) -> str:
    """The text of a tensor type, which must be within the level."""
    if 0 in shape:
        raise NotApplicable("TOSA has no empty tensors")
    if len(shape) > MAX_RANK:
        raise NotApplicable(f"level 8K allows no more than {MAX_RANK} axes")
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise NotApplicable("level 8K allows no tensor of 2 GiB")
    return syntax.tensor_type(dtype, shape)


class MainFunction:
    """Collects operations. One that repeats an earlier one is emitted once."""

    def __init__(self) -> None:
        self.block: list[Operation] = []
        self.location = syntax.location(())
        """The location of the operations that are emitted next."""
        self._numbers = count()
        self._results: dict[tuple[object, ...], Ref] = {}
        self._before_reshape: dict[Ref, Ref] = {}

    def new_value(self, type_: str) -> Ref:
        """A value with a name of its own."""
        return Ref(f"%v{next(self._numbers)}", type_)

    def emit(self, name: str, operands: Sequence[Ref], type_: str, **attributes: object) -> Ref:
        """The result of a TOSA operation."""
        key = (name, *operands, type_, *attributes.items())
        if key not in self._results:
            self._results[key] = self.append(name, operands, type_, **attributes)
        return self._results[key]

    def append(self, name: str, operands: Sequence[Ref], type_: str, **attributes: object) -> Ref:
        """Like `emit`, but the result is always new."""
        y = self.new_value(type_)
        self.block.append(Operation(f"tosa.{name}", operands, [y], attributes, [], self.location))
        return y

    def reshape(self, x: Ref, type_: str, sizes: Sequence[int]) -> Ref:
        """`x` with the type `type_`, which has these `sizes`, by at most one RESHAPE."""
        x = self._before_reshape.get(x, x)
        if x.type == type_:
            return x
        y = self.emit("reshape", [x, self.shape(sizes)], type_)
        self._before_reshape[y] = x
        return y

    def constant(self, array: ir.Array) -> Ref:
        """A constant of one of TOSA's own types."""
        type_, is_short = tensor_type(array.dtype, array.shape), array.size <= 4
        write = syntax.literal if is_short or array.dtype == ir.BOOL else syntax.hexadecimal
        return self.emit("const", [], type_, values=write(array))

    def shape(self, sizes: Sequence[int]) -> Ref:
        """A constant of TOSA's type for shapes."""
        listed = str([int(size) for size in sizes]) if sizes else ""
        values = f"dense<{listed}> : tensor<{len(sizes)}xindex>"
        return self.emit("const_shape", [], f"!tosa.shape<{len(sizes)}>", values=values)
