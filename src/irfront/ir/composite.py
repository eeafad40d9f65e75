"""Operators whose formula is written with a builder."""

import inspect
from typing import Any

from attrs import frozen

from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.formulas import call_with_terms
from irfront.ir.op import Op


@frozen
class Composite(Op):
    """An operator whose formula may be written with a builder, in `expand`.

    Its types, kernel, cost, lowering and ONNX function all follow from that, as from `Op.formula`.
    """

    _is_generic = True
    _formula_names = ("expand", "formula")

    def expand(self, b: Builder, *inputs: Any, **keywords: Any) -> Any:
        """Emit the formula with `b`, and return the output or a tuple of outputs.

        The parameters after `b` are the input `Value`s, as for `Op.infer`.
        """
        if type(self).formula is Op.formula:
            raise Error(f"{self.op_type} has no `expand`")
        results = call_with_terms(type(self).formula, self, b, inputs, **keywords) or []
        return results[0] if len(results) == 1 else tuple(results)

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        return cls._formula_parameters()
