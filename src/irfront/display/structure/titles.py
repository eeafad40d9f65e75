"""The title and the name of a group of nodes."""

import math
from collections import Counter
from collections.abc import Sequence

from irfront import ir, ops, symbolic
from irfront.display.structure.grouping import Group, resamplers, resolution, stem
from irfront.display.structure.outline import NameScope, Outline, scope_name
from irfront.errors import Error

_PURPOSES = {
    ir.Family.REDUCTION: "reduction",
    ir.Family.NORMALIZATION: "normalization",
    ir.Family.ACTIVATION: "activation",
    ir.Family.ELEMENTWISE: "arithmetic",
    ir.Family.CONVERSION: "conversion",
    ir.Family.MOVEMENT: "data movement",
}


def describe(group: Group, outline: Outline, within: NameScope) -> tuple[str, str]:
    """A title, and perhaps a second line. Scopes are named from `within` on."""
    if group.is_scope and not group.blocks and len(group.scope) > len(within):
        return relative_name(scope_name(group.scope), within), ""
    outer, ends = _extent(group, outline, within)
    extent = ": ".join(filter(None, [outer, ends]))
    if group.blocks:
        block = group.blocks[0]
        what = block.node.op.op_type if block.node else stem(block)
        what = what or f"{_purpose(block.shown)} block{_scale(block.shown, outline)}"
        return f"{len(group.blocks):,} x {what}", extent
    purpose = _purpose(group.shown) + _scale(group.shown, outline)
    return (extent, purpose) if ends else (purpose, outer and f"in {outer}")


def box_name(group: Group, outline: Outline) -> str:
    """What `draw` takes as `scope` to open a group."""
    return scope_name(group.scope) if group.is_scope else outline.range_name(group.nodes)


def _extent(group: Group, outline: Outline, within: NameScope) -> tuple[str, str]:
    """The scope that holds most of a group, and its inner scopes as `first to last`."""
    scope, scopes = group.scope, [outline.scopes[node] for node in group.shown]
    while inner := [each[len(scope)] for each in scopes if each[: len(scope)] == scope != each]:
        name, count = Counter(inner).most_common(1)[0]
        if count < 0.8 * len(scopes):
            break
        scope = (*scope, name)
    ends = " to ".join(dict.fromkeys(inner[:1] + inner[-1:]))
    if len(inner) <= 0.5 * len(scopes):
        ends = ""
    return "/".join(scope[len(within) :][-1 if ends else -2 :]), ends


def relative_name(name: str, within: NameScope) -> str:
    """A name without the scope that the whole drawing is in."""
    return name.removeprefix(f"{scope_name(within)}/") or name if within else name


def _purpose(nodes: Sequence[ir.Node]) -> str:
    """A few words for the main work that `nodes` do, such as `attention`."""
    products = [node for node in nodes if node.op.family is ir.Family.PRODUCT]
    kinds = Counter(map(_product_kind, products))
    # Attention written out: a softmax, and two products of computed values.
    if kinds["matrix product"] > 1 and any(isinstance(node.op, ops.Softmax) for node in nodes):
        kinds["attention"] += kinds.pop("matrix product")
    if kinds["linear"]:
        kinds["linear"] += kinds.pop("matrix product", 0)
    if kinds["attention"]:
        kinds["attention"] += kinds.pop("linear", 0)
    gathers = (node.inputs[0] for node in nodes if isinstance(node.op, ops.Gather))
    words = ["embedding"] if any(map(_is_matrix, gathers)) else []
    words += [kind for kind, count in kinds.most_common(2) if count][: 2 - len(words)]
    if not words and {ops.ReduceMean, ops.Sqrt} <= {type(node.op) for node in nodes}:
        return _PURPOSES[ir.Family.NORMALIZATION]
    if not words:
        counts = Counter(node.op.family for node in nodes)
        family = next(each for each in ir.Family if counts[each] >= counts.total() / len(ir.Family))
        example = next(node.op for node in nodes if node.op.family is family)
        words = [_PURPOSES.get(family, example.op_type)]
    return " and ".join(words)


def _product_kind(node: ir.Node) -> str:
    if hasattr(node.op, "strides"):
        return "convolution"
    if hasattr(node.op, "hidden_size"):
        return node.op.op_type
    if "Attention" in node.op.op_type:
        return "attention"
    return "linear" if any(map(_is_matrix, node.inputs)) else "matrix product"


def _is_matrix(value: ir.Value | None) -> bool:
    """Whether it is a weight with several axes, perhaps behind a conversion or a Transpose."""
    if value and (node := value.producer):
        is_wrapper = node.op.family is ir.Family.CONVERSION or isinstance(node.op, ops.Transpose)
        value = node.inputs[0] if is_wrapper else None
    return bool(value and value.data and len(value.data.shape) > 1)


def _scale(nodes: Sequence[ir.Node], outline: Outline) -> str:
    """How the resolution changes, as a fraction of the input image where there is one."""
    if not (spatial := resamplers(nodes)):
        return ""
    start, end = resolution(spatial[0].inputs[0]), resolution(spatial[-1].outputs[0])
    before, after = _numbers(start, outline), _numbers(end, outline)
    if not (before and after):
        return ""
    growth = math.prod(after) / math.prod(before)
    direction = "up" if growth > 1.4 else "down" if growth < 1 / 1.4 else ""
    shape = next((s for s in map(resolution, outline.graph.inputs) if len(s) == len(end)), ())
    image = _numbers(shape, outline)
    # A size is no fraction of one that varies without it.
    is_fraction = image and all(
        symbolic.symbols_of(size) == symbolic.symbols_of(full)
        for size, full in zip(end, shape, strict=True)
    )
    if not is_fraction or any(size > full for size, full in zip(after, image, strict=True)):
        return f", {direction}sampling" if direction else ""
    ratios = [round(full / size) for size, full in zip(after, image, strict=True)]
    fractions = [f"1/{ratio}" for ratio in (ratios if len(set(ratios)) > 1 else ratios[:1])]
    fraction = " by ".join(fractions) if max(ratios) > 1 else "full size"
    return f", {direction} to {fraction}" if direction else f" at {fraction}"


def _numbers(shape: ir.Shape, outline: Outline) -> list[int]:
    """`shape` when all symbols are large. It is empty unless all sizes are positive."""
    try:
        sizes = [symbolic.evaluate(size, outline.large_sizes) for size in shape]
    except Error:
        return []
    return sizes if all(size > 0 for size in sizes) else []
