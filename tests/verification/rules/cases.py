"""A rule with its author's obvious example, and what the rules of these tests share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from attrs import evolve

import irfront
from irfront import ops
from tests.support import model, normal, run_ort


@dataclass
class Case:
    rule: object
    text: str
    weights: dict
    report: str | None = None
    """The public bug report that a wrong rule is modelled on, as `owner/repository#number`."""
    guard: object = None
    """The condition on the node that a wrong rule lacks, if one makes it right."""

    @property
    def name(self):
        return self.rule.name if isinstance(self.rule, irfront.Rule) else self.rule.__name__

    @cached_property
    def example(self):
        return irfront.load(model(self.text, **self.weights))

    def apply(self, graph):
        is_rule = isinstance(self.rule, irfront.Rule)
        return irfront.rewrite(graph, self.rule) if is_rule else self.rule(graph)

    @property
    def mended(self):
        function = lambda b, node: self.rule(b, node) if self.guard(node) else None  # noqa: E731
        return evolve(self.rule, function=function)

    def is_shown_by(self, reproducer):
        """Whether the rule raises on the printed graph, or ONNX Runtime sees it change a result."""
        graph = irfront.load(reproducer.text.encode())
        try:
            after = self.apply(graph)
        except Exception:
            return True
        feeds = dict(reproducer.feeds)
        expected = run_ort(irfront.to_onnx(graph), feeds)
        try:
            results = run_ort(irfront.to_onnx(after), feeds)
        except Exception:
            return True
        return not all(map(_is_same, expected, results))


def _is_same(a, b):
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True)


def collector(cases):
    """A decorator that adds a rule to `cases`. A tuple as a weight is the shape of a random one."""

    def case(text, report=None, guard=None, **weights):
        def add(rule):
            arrays = {name: _weight(name, each) for name, each in weights.items()}
            cases.append(Case(rule, text, arrays, report, guard))
            return rule

        return add

    return case


def _weight(name, each):
    if isinstance(each, tuple):
        array = normal(*each, seed=sum(name.encode()))
        return abs(array) + 0.5 if name == "var" else array
    array = np.asarray(each)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def made_by(value, *classes):
    """The node that computes `value`, if it has one of these operators."""
    return value.producer if value.producer and isinstance(value.producer.op, classes) else None


def constants(*values):
    """The array of each value, or `None` unless all are constants."""
    arrays = [value and value.constant for value in values]
    return None if any(array is None for array in arrays) else arrays


def is_all(value, number):
    return value.constant is not None and bool(np.all(value.constant == number))


def is_float(node):
    return node.outputs[0].dtype.kind == "f"


def keeps_shape(node):
    return node.inputs[0].shape == node.outputs[0].shape


def reshaped(b, x, shape):
    return b.emit(ops.Reshape(), x, b.constant(shape, "int64"))
