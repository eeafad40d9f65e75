"""What one version of an operator accepts."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx.defs
from attrs import frozen
from onnx import AttributeProto
from onnx.defs import OpSchema

from irfront import ir
from irfront.errors import NotApplicable
from irfront.onnx.protos.types import type_string


@frozen
class Parameter:
    """An input or output of a schema."""

    name: str
    types: frozenset[str]
    variable: str | None
    """Operands with the same type variable must have the same type."""
    is_optional: bool


@frozen
class Schema:
    """An `OpSchema` as plain data, since each access to one of its fields copies it."""

    since: int
    is_deprecated: bool
    kinds: Mapping[str, str]
    defaults: Mapping[str, AttributeProto]
    required: frozenset[str]
    inputs: Sequence[Parameter]
    outputs: Sequence[Parameter]
    input_counts: range
    output_counts: range

    def check(self, inputs: Sequence[ir.Slot], outputs: Sequence[ir.Slot]) -> None:
        """Raise `NotApplicable` unless a node may have these inputs and outputs."""
        if len(inputs) not in self.input_counts:
            raise NotApplicable(f"it can have only {self.input_counts[-1]} input(s)")
        if len(outputs) not in self.output_counts:
            raise NotApplicable(f"it can have only {self.output_counts[-1]} output(s)")
        for formal, value in paired(self.inputs, inputs):
            if value is None and not formal.is_optional:
                raise NotApplicable(f"it needs the input {formal.name}")
        bound: dict[str, tuple[str, str]] = {}
        for formal, value in (*paired(self.inputs, inputs), *paired(self.outputs, outputs)):
            if value is None:
                continue
            text = type_string(value.type)
            if text not in formal.types:
                raise NotApplicable(f"{formal.name} cannot be a {text}")
            if formal.variable is not None:
                other, expected = bound.setdefault(formal.variable, (formal.name, text))
                if text != expected:
                    raise NotApplicable(f"{other} and {formal.name} must have the same type")

    def implies(self, attribute: AttributeProto, value: Any) -> bool:
        """Whether leaving `attribute` out means the same."""
        if attribute.name not in self.defaults:
            return value == () and attribute.name not in self.required
        # The checker fails to infer MeanVarianceNormalization unless its default list is written.
        return attribute == self.defaults[attribute.name] and not isinstance(value, tuple)


@cache
def schema_at(domain: str, op_type: str, opset: int) -> Schema | None:
    """The version of an operator that an opset has, if it has one."""
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    declared: dict[str, Any] = schema.attributes  # onnx's type stubs lack the kinds' names
    defaults = {name: each.default_value for name, each in declared.items()}
    return Schema(
        since=schema.since_version,
        is_deprecated=schema.deprecated,
        kinds={name: each.type.name for name, each in declared.items()},
        defaults={name: default for name, default in defaults.items() if default.type},
        required=frozenset(name for name, each in declared.items() if each.required),
        inputs=[_parameter(each) for each in schema.inputs],
        outputs=[_parameter(each) for each in schema.outputs],
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
    )


def paired(
    formals: Sequence[Parameter], values: Sequence[ir.Slot]
) -> list[tuple[Parameter, ir.Slot]]:
    """Each value with its parameter. The last parameter may be variadic."""
    return [(formals[min(k, len(formals) - 1)], value) for k, value in enumerate(values)]


def _parameter(formal: OpSchema.FormalParameter) -> Parameter:
    types = frozenset(text.replace(" ", "") for text in formal.types)
    variable = formal.type_str if formal.is_homogeneous else None
    is_optional = formal.option == OpSchema.FormalParameterOption.Optional
    return Parameter(formal.name, types, variable, is_optional)
