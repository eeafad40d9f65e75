"""The operators that a file defines by a function: composites, and pools of integers.

Different functions for one class are named `Op`, `Op__2` and so on. They are not overloads, since
ONNX Runtime ignores the overload of a call inside a function, and runs the wrong one.
"""

import re
from collections.abc import Iterator
from itertools import count

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.domains import STANDARD_DOMAINS
from irfront.ops.nn.pooling import GlobalPool
from irfront.ops.windows.bases import Windowed
from irfront.passes.lowering.global_pools import reduced
from irfront.passes.lowering.windows.padding import axes_of
from irfront.passes.lowering.windows.pools import (
    pool_by_slices,
)
from irfront.passes.rewriter.rules import RuleIndex, formula

_OWN = "ai.irfront"
_LOCAL = "irfront.local"
_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.", "org.pytorch")
"""In domains that start like these, a runtime may prefer its own kernel to a model's function."""
_POOLS = {
    cls.__name__: cls
    for cls in (ops.AveragePool, ops.MaxPool, ops.GlobalAveragePool, ops.GlobalMaxPool)
}


def is_runtime_operator(op: ir.Op) -> bool:
    """Whether `op` is one of ONNX Runtime's own, which needs no function."""
    domain = ir.domain_of(type(op))
    return domain is not None and domain.name == "com.microsoft"


def needs_function(op: ir.Op) -> bool:
    """Whether a file has to say what `op` computes, whatever its operands are."""
    return op.is_composite and not is_runtime_operator(op)


def is_integer_pool(node: ir.Node) -> bool:
    """Whether `node` pools integers that ONNX's operator does not take."""
    if type(node.op) not in _POOLS.values() or node.inputs[0].dtype not in ir.INTEGERS:
        return False
    return type(node.op) is not ops.MaxPool or node.inputs[0].dtype.itemsize > 1


def function_domain(op: ir.Op) -> str:
    """The domain of the function that is written for `op`."""
    if ir.is_standard(type(op)):
        return _OWN
    if op.domain in STANDARD_DOMAINS:
        return _LOCAL
    return f"{_LOCAL}.{op.domain}" if op.domain.startswith(_RUNTIME_DOMAINS) else op.domain


def function_names(op_type: str) -> Iterator[str]:
    """The names for the functions of one class."""
    yield op_type
    yield from (f"{op_type}__{number}" for number in count(2))


def class_for(domain: str, function: str) -> type[ir.Op] | None:
    """The class that a function of this name may have been written for."""
    op_type = re.sub(r"__\d+$", "", function)
    if domain == _OWN and op_type in _POOLS:
        return _POOLS[op_type]
    cls = ir.registry.get(("" if domain == _LOCAL else domain.removeprefix(f"{_LOCAL}."), op_type))
    return cls if cls and ir.signature(cls).is_composite else None


def function_body(node: ir.Node) -> ir.Graph:
    """The formula of a composite or an integer pool, on its operands that are not constant.

    Raises `NotApplicable` if a pool has none.
    """
    if node.op.is_composite:
        return ir.expansion(node)
    b, (x,) = ir.Builder(node.op.op_type), node.inputs
    b.facts = facts.child() if (facts := symbolic.current.get()) else b.facts
    b.origin = node.origin
    pool = evolve(node, inputs=(b.input_like(x, "x") if x.data is None else x,))
    with symbolic.using(b.facts):
        for rule in RuleIndex(INTEGER_POOL_RULES).for_op(node.op):
            if (results := rule(b, pool)) is not None:
                return b.finish(results)  # type: ignore[arg-type]
    raise NotApplicable("ONNX has this pool")


@formula(ops.GlobalAveragePool, ops.GlobalMaxPool)
def integer_global_pool(op: GlobalPool, x: ir.Term) -> ir.Term | None:
    """ONNX's global pools take no integers."""
    return reduced(op, x) if x.dtype in ir.INTEGERS else None


@formula(ops.AveragePool)
def integer_average_pool(op: ops.AveragePool, x: ir.Term) -> list[ir.Term] | None:
    """ONNX's AveragePool takes no integers, and a mean in floats is not exact."""
    if x.dtype not in ir.INTEGERS:
        return None
    x = with_known_rank(op, x)
    if all(a.kernel == a.extent == a.size and a.begin == a.end == 0 for a in axes_of(op, x)):
        return [reduced(ops.GlobalAveragePool(), x)]
    return pool_by_slices(op, x, 1)


@formula(ops.MaxPool)
def integer_max_pool(op: ops.MaxPool, x: ir.Term, *, outputs: int) -> list[ir.Term] | None:
    """The only integers that ONNX's MaxPool takes are bytes."""
    if x.dtype not in ir.INTEGERS or x.dtype.itemsize == 1:
        return None
    x = with_known_rank(op, x)
    return (pool_by_slices if x.dtype.itemsize == 8 else max_pool_in_floats)(op, x, outputs)


def max_pool_in_floats(op: ops.MaxPool, x: ir.Term, outputs: int) -> list[ir.Term]:
    """A pool of integers of up to 32 bits, in a float type that holds them exactly."""
    floats = x.cast(ir.FLOAT32 if x.dtype.itemsize < 4 else ir.FLOAT64)
    maxima, *indices = floats.apply_many(op, outputs=outputs)
    return [maxima.cast(x.dtype), *indices]


def with_known_rank(op: Windowed, x: ir.Term) -> ir.Term:
    """`x`, reshaped to the rank that the strides of `op` imply if its own is unknown."""
    if x.value.shape is not None or not op.strides:
        return x
    return x.apply(ops.Reshape(), x.sizes([0] * (2 + len(op.strides))))


INTEGER_POOL_RULES = (integer_global_pool, integer_average_pool, integer_max_pool)
