"""What `lower` and `simplify` say about the changes that they made."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import irfront
from irfront import ir, ops, symbolic
from irfront.display.wording import format_share, plural
from irfront.errors import printable
from irfront.onnx.exporter.functions import FunctionCall
from irfront.onnx.exporter.legalize import OPSETS, opsets_needed
from irfront.ops.math.reductions import Reduction
from irfront.ops.microsoft import QLinearGlobalAveragePool
from irfront.ops.nn.pooling import GlobalPool


@contextmanager
def printing_remarks(is_asked: bool) -> Iterator[None]:
    """Print the remarks of the passes in the block, also if one of them fails."""
    if not is_asked:
        yield
        return
    with irfront.remarks() as log:
        try:
            yield
        finally:
            print(log)


def pool_changes(prepared: ir.Graph, result: ir.Graph) -> Iterator[str]:
    """What became of each global pool."""
    advice: list[str] = []
    by_source: defaultdict[str, list[ir.Node]] = defaultdict(list)
    for node in nodes_of(result):
        for name in node.origin.nodes:
            by_source[name].append(node)
    for pool in (*prepared.find(GlobalPool), *prepared.find(QLinearGlobalAveragePool)):
        parts = by_source[pool.name]
        if any(node.op == pool.op for node in parts):
            continue
        windows = [n for n in parts if n.op.attributes.get("kernel_shape")]
        means = [n for n in parts if ir.is_a(n.op, ops.ReduceMean)]
        steps = [n for n in parts if ir.is_a(n.op, Reduction, GlobalPool) or n.name == pool.name]
        if made := windows or means or steps:
            yield f"{pool.label} -> {', '.join(map(_with_kernel, made))}"
            advice += _advice(pool, prepared)
    yield from (f"  {plural(n, 'pool')}: {hint}" for hint, n in Counter(advice).items())


def wide_nodes(
    remarks: Iterable[irfront.Remark], result: ir.Graph, types: Mapping[str, str]
) -> Iterator[str]:
    """What a conversion left in its old type and why, and what share of the weights that is."""
    declined = [remark for remark in remarks if not remark.applied]
    if not declined:
        return
    pairs = {ir.as_dtype(old): ir.as_dtype(new) for old, new in types.items()}
    sizes: Counter[ir.DType] = Counter()
    for value in (*result.constants, *result.defaults.values()):
        sizes[value.dtype] += value.data.size if value.data else 0
    total = sum(sizes[dtype] for dtype in {*pairs, *pairs.values()})
    share = format_share(sum(sizes[dtype] for dtype in pairs) / max(total, 1))
    yield f"{plural(len(declined), 'node')} stayed wide, with {share} of the weights"
    by_reason: defaultdict[str, list[ir.Node]] = defaultdict(list)
    for remark in declined:
        by_reason[remark.reason].append(remark.node)
    for reason, (first, *others) in by_reason.items():
        more = f" and {len(others):,} more" if others else ""
        yield printable(f"  {first.label}{more}: {reason}")


def count_changes(original: ir.Graph, result: ir.Graph) -> Iterator[str]:
    """How the count of each operator changed."""
    before, after = counts(original), counts(result)
    changed = [name for name in sorted(before | after) if before[name] != after[name]]
    yield f"{before.total():,} nodes -> {after.total():,}" if changed else "Nothing to rewrite"
    width = max(map(len, changed), default=0)
    yield from (
        printable(f"  {name:{width}} {before[name]:5} -> {after[name]}") for name in changed
    )


def opset_change(original: ir.Graph, written: ir.Graph) -> Iterator[str]:
    """Why the file has a later opset than the model's own, and how to avoid that."""
    own = original.metadata.opsets.get("", OPSETS[0])
    new, lowest = written.metadata.opsets[""], max(own, OPSETS[0])
    if new <= own:
        return
    yield f"Raised the opset from {own} to {new}"
    if own < lowest:
        yield f"  {lowest} is the oldest opset that irfront writes"
    if needs := opsets_needed(written, lowest):
        reasons = ir.format_reasons(
            (node, f"needs opset {needed}") for node, needed in needs.items()
        )
        yield from (f"  {reason}" for reason in reasons)
        yield f"  to stay at {lowest}, pass --opset {lowest}, which decomposes these nodes"


def _advice(pool: ir.Node, graph: ir.Graph) -> Iterator[str]:
    image = pool.inputs[0]
    spatial = slice(1, -1) if getattr(pool.op, "channels_last", False) else slice(2, None)
    if image.shape is None:
        yield "the rank is unknown; to get a window pool, give the input's shape with --shape"
    elif symbols := frozenset[str]().union(*map(symbolic.symbols_of, image.shape[spatial])):
        if symbols <= set(graph.symbols):
            pins = " ".join(f"--dim {shlex.quote(s)}=N" for s in graph.symbols if s in symbols)
            yield printable(
                f"the spatial sizes are symbolic; to get a window pool, pin them: {pins}"
            )
        else:
            yield "the spatial sizes depend on data, so no window fits them"


def counts(graph: ir.Graph) -> Counter[str]:
    """How often each operator occurs."""
    return Counter(ir.short_name(node.op) for node in nodes_of(graph))


def nodes_of(graph: ir.Graph) -> list[ir.Node]:
    """The nodes of `graph` and its subgraphs. A call of a function counts as one node."""
    inner = {node for call in graph.find(FunctionCall) for node in call.op.body.walk()}
    return [node for node in graph.walk() if node not in inner]


def _with_kernel(node: ir.Node) -> str:
    kernel = ir.format_attributes(node.op).get("kernel_shape")
    return f"{node.op.op_type}(kernel_shape={kernel})" if kernel else node.op.op_type
