"""A short way to write a graph and a rewrite of one of its nodes, and the checks on such a pair."""

import re
from functools import cached_property

import numpy as np
from attrs import frozen

import irfront
from irfront import ops
from irfront.ir.term import Term
from irfront.ops.terms.bodies import branch, loop
from tests.support import normal, run_ort

DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "i8": "int8", "u8": "uint8"}
DTYPES |= {"i32": "int32", "i64": "int64", "bool": "bool"}


class _Operators:
    """`o.Softmax(x, axis=1)` emits a node. A list is int64; a number takes the type of `x`."""

    def __getattr__(self, name):
        def emit(x, *others, outputs=1, **attributes):
            operands = [_operand(x, other) for other in others]
            results = x.apply_many(getattr(ops, name)(**attributes), *operands, outputs=outputs)
            return results[0] if outputs == 1 else results

        return emit


def _operand(x, other):
    if isinstance(other, list):
        return x.sizes(other)
    return x.constant(other, other.dtype) if isinstance(other, np.ndarray | np.generic) else other


o = _Operators()


def w(*shape, dtype=np.float32):
    """Weights that keep the scale of what they multiply."""
    return (normal(*shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)


def site(term):
    """Mark the node to rewrite. Without a mark it is the last one."""
    return Term(term.b, term.b.rename(term.value, "site"))


def up(term, position=0):
    """An operand of the node that computes `term`."""
    return Term(term.b, term.value.producer.inputs[position])


def either(condition, x, then, otherwise):
    """An If with functions of `x` as its branches."""
    arms = (lambda inner: [then(*inner)], lambda inner: [otherwise(*inner)])
    return branch(condition, *arms, captures=[x])[0]


def repeat(x, step, trips=3):
    """A Loop that applies `step` again and again."""
    return loop(x.size(trips), [x], lambda _, carried, __: ([step(*carried)], []))[0][0]


class _Rewrite:
    def verify(self, seed=0):
        return irfront.verify(self.before, self.after, seed=seed)

    def is_blamed_by(self, report):
        """Whether the report names the rule, and departs at or first names the rewritten node."""
        if report.departure is None or "mutation" not in report.departure.origin.rules:
            return False
        node, origin = report.departure.node, report.departure.origin
        return not self._names.isdisjoint([origin.nodes[0], node and node.name])

    def is_shown_by(self, feeds):
        return differ_in_ort(self.before, self.after, feeds)

    @property
    def _names(self):
        return {name for node in self.nodes for name in (node.name, *node.origin.nodes)}

    def _rewritten(self):
        names = {node.name for node in self.nodes}

        @irfront.rule(type(self.nodes[0].op))
        def mutation(b, node):
            if node.name not in names or "mutation" in node.origin.rules:
                return None
            return self.replacement(*(value and Term(b, value) for value in node.inputs)).value

        return irfront.rewrite(self.before, [mutation])


def differ_in_ort(before, after, feeds):
    """Whether ONNX Runtime gives other results for the two graphs, where the first has any."""
    expected = run_ort(irfront.to_onnx(before), feeds)
    try:
        results = run_ort(irfront.to_onnx(after), feeds)
    except irfront.Error:
        raise
    except Exception:  # ONNX Runtime's errors have no common base.
        return True
    return any(map(_differ, expected, results))


def _differ(a, b):
    if a.shape != b.shape or a.dtype.kind != "f":
        return not np.array_equal(a, b)
    rtol = {2: 5e-3, 4: 5e-5, 8: 5e-10}[a.itemsize]
    a, b = (x[~np.isnan(a)].astype(float) for x in (a, b))
    middle = np.median(np.abs(a)) if a.size else 0
    return not np.allclose(b, a, rtol=rtol, atol=rtol * middle)


@frozen(slots=False)
class Small(_Rewrite):
    """A graph of a few nodes. `replacement` takes the operands of the node that it replaces."""

    name: str
    inputs: str
    graph: object
    replacement: object
    witness: dict | None = None
    """Feeds that show a wrong rewrite in ONNX Runtime, if `verify` finds none that do."""

    @cached_property
    def before(self):
        b, terms = irfront.Builder("case"), []
        for name, dtype, sizes in re.findall(r"(\w+): (\w+)\[(.*?)]", self.inputs):
            shape = [int(size) if size.isdigit() else size for size in re.findall(r"\w+", sizes)]
            terms.append(Term(b, b.input(name, irfront.TensorType(DTYPES[dtype], shape))))
        result = self.graph(*terms)
        return irfront.load(irfront.to_onnx(b.finish([o.Identity(result).value])))

    @cached_property
    def nodes(self):
        marked = (node for node in self.before.walk() if node.outputs[0].name == "site")
        return [next(marked, self.before.outputs[0].producer.inputs[0].producer)]

    @cached_property
    def after(self):
        return self._rewritten()


@frozen(slots=False)
class Real(_Rewrite):
    """Some nodes of a real model are replaced, and the whole is then simplified."""

    name: str
    before: irfront.Graph
    nodes: list
    replacement: object
    witness: dict | None = None

    @cached_property
    def after(self):
        return irfront.simplify(self._rewritten())
