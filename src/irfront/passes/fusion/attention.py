"""Recognizes attention: a product of queries and keys, Softmax, and a product with values."""

from itertools import islice

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.fusion.attention_steps import AttentionSteps, clears_nan
from irfront.passes.fusion.products import Product, arranged
from irfront.passes.fusion.scores import MOST_STEPS, Heads, Scores, Step, paths, source_of
from irfront.passes.matching import has_shape, producer
from irfront.passes.patterns import Pattern
from irfront.passes.rewriter.rules import rule
from irfront.passes.simplify.layout import reshaped

_PRODUCTS = (ops.MatMul, ops.Einsum)
op, x = Pattern.op, Pattern.value("x")
_REPEATED = op(ops.Reshape, op(ops.Expand, op(ops.Unsqueeze, x, 2), ...).named("copies"), ...)


@rule(*_PRODUCTS)
def fuse_attention(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    if node.outputs[0].dtype not in ir.FLOATS:
        return None
    refusals = []
    for position, weights in enumerate(node.inputs):
        if _follows_softmax(weights):
            try:
                return _fused(b, node, position).value
            except NotApplicable as refusal:
                refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return None


def _fused(b: ir.Builder, node: ir.Node, position: int) -> ir.Term:
    """The result of the product `node`, whose input at `position` has the weights."""
    product, values = Product.of(node), node.inputs[1 - position]
    if len(values.dims) < 3:
        raise NotApplicable(f"the values have rank {len(values.dims)}, not 3 or more")
    rows, columns = product.own_labels(position), product.own_labels(1 - position)
    if not rows or len(columns) != 1:
        raise NotApplicable("the product has no axis for the queries, or none for the features")
    labels, key = product.operands[position], product.summed
    outer = [label for label in labels if label not in (rows[-1], key)]
    weights = Scores(node.inputs[position], tuple(map(labels.index, (*outer, rows[-1], key))))
    sizes = (node.outputs[0].dims[product.result.index(label)] for label in outer)
    if not all(map(symbolic.is_equal, sizes, weights.outer)):
        raise NotApplicable("the values broadcast the weights to more heads or a larger batch")
    v = arranged(ir.Term(b, values), product.operands[1 - position], (*outer, key, *columns))
    y = _attention(weights, v).cast(v.dtype)
    y = reshaped(y, (*weights.outer, *y.shape[-2:]))
    return arranged(y, (*outer, rows[-1], *columns), product.result)


def _attention(weights: Scores, v: ir.Term) -> ir.Term:
    """Attention at rank 4. Of several products that are added, any may be that with the keys."""
    b = v.b
    node, softmax, after = next(paths(weights, ops.Softmax), (None, weights, []))
    if node is None:
        raise NotApplicable(f"the weights come from {source_of(weights)}, not from Softmax")
    if not softmax.is_key_axis(node.op.axis):
        raise NotApplicable(f"the Softmax is over axis {node.op.axis}, not over the keys")
    masked, refusals = evolve(softmax, value=node.inputs[0]), []
    for product, scores, before in paths(masked, *_PRODUCTS):
        checkpoint = b.checkpoint()
        try:
            chain = [masked, weights, *(step.scores for step in (*after, *before))]
            steps = AttentionSteps(Heads.of(b, chain), _working_type(v, [*before, *after]))
            _check_alone(b, chain, after, v.dtype)
            b.forget_sizes(each.value for each in chain)
            q, k, values = _operands(steps, product, scores, weights, v)
            q = steps.read_scores(q, before)
            values = steps.read_weights(values, after)
            return steps.emit(q, *_without_repeats(k, values))
        except NotApplicable as refusal:
            b.rollback(checkpoint)
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    raise NotApplicable(f"the scores come from {source_of(masked)}, not from MatMul")


def _working_type(v: ir.Term, steps: list[Step]) -> ir.DType:
    """Attention takes a mask only in the type of its operands, so a wider mask widens those."""
    others = (step.other for step in steps if step.is_arithmetic and len(step.node.inputs) > 1)
    return v.dtype if all(x.dtype == v.dtype for x in others) else ir.working_dtype(v.dtype)


def _check_alone(b: ir.Builder, chain: list[Scores], after: list[Step], dtype: ir.DType) -> None:
    tested = {step.scores.value for step in after if clears_nan(step)}
    for scores in chain:
        if b.is_shared(scores.value, beyond=1 + (scores.value in tested)):
            raise NotApplicable("something else reads the scores or the weights")
        if scores.value.dtype not in (dtype, ir.working_dtype(dtype)):
            raise NotApplicable(f"the scores are cast to {ir.dtype_name(scores.value.dtype)}")


def _operands(
    steps: AttentionSteps, node: ir.Node, scores: Scores, weights: Scores, v: ir.Term
) -> tuple[ir.Term, ir.Term, ir.Term]:
    """Queries, keys and values at rank 4. `node` multiplies the first two into `scores`."""
    if scores.unsplit:
        raise NotApplicable("a Reshape changes which scores belong to a query")
    product, heads = Product.of(node), steps.heads
    *outer, query, key = (product.result[axis] for axis in scores.order)
    first = int(query not in product.own_labels(0))
    if query not in product.own_labels(first) or key not in product.own_labels(1 - first):
        raise NotApplicable("the scores are no product of each query with each key")

    def operand(position: int, rows: str) -> ir.Term:
        x = ir.Term(v.b, steps.unscaled(node.inputs[position]))
        x = arranged(x, product.operands[position], (*outer, rows, product.summed))
        return heads.regrouped(x, scores.outer)

    q, k, v = operand(first, query), operand(1 - first, key), heads.regrouped(v, weights.outer)
    if q.dtype != v.dtype:
        raise NotApplicable("queries and values differ in element type")
    groups = 1 if k.shape[1] == 1 else heads.count
    if not (
        has_shape(q.value, heads.batch, heads.count, *q.shape[2:])
        and has_shape(k.value, heads.batch, groups, v.shape[2], q.shape[3])
        and has_shape(v.value, heads.batch, groups, *v.shape[2:])
    ):
        raise NotApplicable("queries, keys and values broadcast against each other")
    return q.cast(steps.dtype), k.cast(steps.dtype), v.cast(steps.dtype)


def _follows_softmax(weights: ir.Value) -> bool:
    """Whether a Softmax is among the nearest nodes before `weights`, on this side of a product."""
    found = [weights]
    for value in islice(found, MOST_STEPS):
        if producer(value, ops.Softmax):
            return True
        if value.producer and ir.Trait.CONTRACTION not in value.producer.op.traits:
            found += [v for v in value.producer.inputs if v and v.producer and v not in found]
    return False


def _without_repeats(k: ir.Term, v: ir.Term) -> tuple[ir.Term, ir.Term]:
    """Keys and values before each head was repeated for its group of queries."""
    sources = []
    for term in (k, v):
        match = _REPEATED.match(term.value)
        if not match or len(match["x"].dims) != 4:
            return k, v
        (batch, heads, *rest), groups = term.shape, match["x"].dims[1]
        if not has_shape(match["x"], batch, groups, *rest):
            return k, v
        if not has_shape(match["copies"], batch, groups, heads // groups, *rest):
            return k, v
        sources.append(ir.Term(term.b, match["x"]))
    return (sources[0], sources[1]) if symbolic.is_equal(*(s.shape[1] for s in sources)) else (k, v)
