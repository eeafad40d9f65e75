"""Rewrites the Einsum nodes that ONNX's checker or ONNX Runtime would refuse."""

import string
from collections.abc import Sequence

from irfront import ops
from irfront.ops.terms.term import Term
from irfront.ops.type_rules.equations import read_equation
from irfront.passes.rewriter.rules import formula


@formula(ops.Einsum)
def explicit_einsum(op: ops.Einsum, *inputs: Term) -> Term | None:
    """An equation of letters only. Axes that broadcast are squeezed, as inference ignores that."""
    equation = read_equation(op.equation, [x.rank for x in inputs])
    operands = list(zip(inputs, equation.inputs, strict=True))
    wide = {name for x, names in operands for k, name in enumerate(names) if x.shape[k] != 1}
    broadcasts = any(
        x.shape[k] == 1 and name in wide for x, names in operands for k, name in enumerate(names)
    )
    if not broadcasts and not _is_refused(op.equation, inputs):
        return None
    letters = dict(zip(dict.fromkeys(sum(equation.inputs, ())), string.ascii_letters, strict=False))
    terms, squeezed = [], []
    for x, names in operands:
        axes = [k for k, name in enumerate(names) if x.shape[k] == 1 and name in wide]
        terms.append("".join(letters[name] for k, name in enumerate(names) if k not in axes))
        squeezed.append(x.squeeze(*axes) if axes else x)
    output = "".join(letters[name] for name in equation.output)
    return squeezed[0].apply(ops.Einsum(f"{','.join(terms)}->{output}"), *squeezed[1:])


def _is_refused(equation: str, inputs: Sequence[Term]) -> bool:
    """Whether ellipses differ in length or are summed over, or an implicit output has capitals."""
    left, arrow, output = equation.partition("->")
    pairs = zip(left.split(","), inputs, strict=True)
    ellipses = {x.rank - sum(map(str.isalpha, term)) for term, x in pairs if "." in term}
    if len(ellipses) > 1:
        return True
    return bool(ellipses) and "." not in output if arrow else left != left.lower()
