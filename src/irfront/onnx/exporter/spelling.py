"""Spells a node as one version of its operator does, or says what that version lacks."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import attrs
import onnx.defs
from attrs import frozen
from onnx import AttributeProto
from onnx.defs import OpSchema

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.fields import per_class
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Slot, Value
from irfront.ir.op import Op
from irfront.onnx.exporter.downgrades import downgrades_for
from irfront.onnx.importer.upgrades.table import Call
from irfront.onnx.operators import NEWEST_OPSETS
from irfront.onnx.protos.attributes import attribute_proto, kind_for
from irfront.onnx.protos.types import type_string
from irfront.ops.control.flow import WithBodies

_OPTIONAL = OpSchema.FormalParameterOption.Optional


@frozen
class Spelling:
    """A node as ONNX has it, but for its names and subgraphs."""

    op_type: str
    attributes: Sequence[AttributeProto]
    inputs: Sequence[Slot] | None
    """The operands, unless they are the node's own."""
    required: Sequence[bool]
    """For each output to write, whether it needs a name even if nothing reads it."""


@frozen
class _Formal:
    name: str
    types: frozenset[str]
    variable: str | None
    """Operands with the same variable must have the same type."""
    is_optional: bool


@frozen
class Version:
    """What a schema demands, read once since each access to a schema copies it."""

    since: int
    is_deprecated: bool
    kinds: Mapping[str, str]
    defaults: Mapping[str, AttributeProto]
    required: frozenset[str]
    inputs: Sequence[_Formal]
    outputs: Sequence[_Formal]
    input_counts: range
    output_counts: range


@cache
def version_of(domain: str, op_type: str, opset: int) -> Version | None:
    """The version of an operator that an opset has, if it has one."""
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    declared = schema.attributes
    defaults = {name: each.default_value for name, each in declared.items()}
    return Version(
        since=schema.since_version,
        is_deprecated=schema.deprecated,
        kinds={name: each.type.name for name, each in declared.items()},  # type: ignore[attr-defined]
        defaults={name: default for name, default in defaults.items() if default.type},
        required=frozenset(name for name, each in declared.items() if each.required),
        inputs=[_formal(each) for each in schema.inputs],
        outputs=[_formal(each) for each in schema.outputs],
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
    )


def _formal(parameter: OpSchema.FormalParameter) -> _Formal:
    types = frozenset(text.replace(" ", "") for text in parameter.types)
    variable = parameter.type_str if parameter.is_homogeneous else None
    return _Formal(parameter.name, types, variable, parameter.option == _OPTIONAL)


def is_built_in(op: Op) -> bool:
    """Whether `op` is one of ONNX's own operators, and not opaque or a user's."""
    is_ours = type(op).__module__.startswith("irfront.")
    return is_ours and not isinstance(op, ops.Opaque | ops.InvalidBranch)


def own_inputs(node: Node) -> Sequence[Slot]:
    """The operands of `node` without those that its subgraphs read from outside."""
    return node.op.own(node.inputs) if isinstance(node.op, WithBodies) else node.inputs


def spell_custom(node: Node) -> Spelling:
    """A node of a user's operator, whose fields are its attributes."""
    fields = _fields(node.op).items()
    attributes = [attribute_proto(name, kind_for(name, value), value) for name, value in fields]
    return Spelling(node.op.op_type, attributes, None, [False] * len(node.outputs))


class Speller:
    """Spells the nodes of ONNX's own operators. It remembers, since models repeat themselves."""

    def __init__(self) -> None:
        self._of_node: dict[tuple[Node, int], Spelling | str] = {}
        self._of_kind: dict[tuple[Any, ...], tuple[Op, Spelling | str]] = {}

    def spell(self, node: Node, opset: int) -> Spelling | str:
        """`node` at `opset` of its domain, or the reason why that has no such node."""
        found = self._of_node.get((node, opset))
        if found is None:
            found = self._of_node[node, opset] = self._look_up(node, opset)
        return found

    def _look_up(self, node: Node, opset: int) -> Spelling | str:
        if downgrades_for(node.op.op_type, opset):
            return _spell(node, opset)
        types = [value and type_string(value.type) for value in (*node.inputs, *node.outputs)]
        # Equal ops may differ in the sign of a zero. The entry keeps the id in use.
        identity = node.op if _is_discrete(type(node.op)) else id(node.op)
        kind = (identity, opset, len(node.inputs), *types)
        if kind not in self._of_kind:
            self._of_kind[kind] = node.op, _spell(node, opset)
        return self._of_kind[kind][1]


@per_class
def _is_discrete(cls: type[Op]) -> bool:
    """Whether all attributes of an operator are integers or text."""
    version = version_of(cls.domain, cls.__name__, NEWEST_OPSETS[cls.domain])
    return version is not None and set(version.kinds.values()) <= {"INT", "INTS", "STRING"}


def _spell(node: Node, opset: int) -> Spelling | str:
    op, own = node.op, tuple(own_inputs(node))
    call = Call(op.op_type, _fields(op), own, _output_count(node))
    try:
        for step in downgrades_for(op.op_type, opset):
            call = step(call, node)
        version = version_of(op.domain, call.op_type, opset)
        if version is None or version.is_deprecated:
            return "the opset has no such operator"
        inputs = _checked_inputs(call.inputs, version)
        count = max(call.outputs, version.output_counts.start)
        if count not in version.output_counts:
            return f"it can have only {version.output_counts[-1]} output(s)"
        formals = _formals(version.outputs, count)
        _check_types(
            (*_formals(version.inputs, len(inputs)), *formals), (*inputs, *node.outputs[:count])
        )
        attributes = _attributes(call, op.domain, version)
    except NotApplicable as lack:
        return str(lack)
    required = [
        not formal.is_optional or position >= len(node.outputs) or call.outputs > len(node.outputs)
        for position, formal in enumerate(formals)
    ]
    return Spelling(call.op_type, attributes, None if inputs == own else inputs, required)


def _fields(op: Op) -> dict[str, Any]:
    """The attributes of `op` that are set, but for subgraphs."""
    values = {field.name: getattr(op, field.name) for field in attrs.fields(type(op))}
    if isinstance(op, WithBodies):
        del values["captures"]
    return {k: v for k, v in values.items() if v is not None and not isinstance(v, Graph)}


def _output_count(node: Node) -> int:
    """A node may leave out its last outputs, but ONNX wants one for each result of a body."""
    match node.op:
        case ops.If():
            return len(node.op.then_branch.outputs)
        case ops.Loop():
            return len(node.op.body.outputs) - 1
        case ops.Scan() | ops.SequenceMap():
            return len(node.op.body.outputs)
    return len(node.outputs)


def _checked_inputs(inputs: tuple[Slot, ...], version: Version) -> tuple[Slot, ...]:
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    inputs += (None,) * (version.input_counts.start - len(inputs))
    if len(inputs) not in version.input_counts:
        raise NotApplicable(f"it can have only {version.input_counts[-1]} input(s)")
    for formal, value in zip(_formals(version.inputs, len(inputs)), inputs, strict=True):
        if value is None and not formal.is_optional:
            raise NotApplicable(f"it needs the input {formal.name}")
    return inputs


def _formals(declared: Sequence[_Formal], count: int) -> list[_Formal]:
    return [declared[min(position, len(declared) - 1)] for position in range(count)]


def _check_types(formals: Sequence[_Formal], values: Sequence[Value | None]) -> None:
    bound: dict[str, tuple[str, str]] = {}
    for formal, value in zip(formals, values, strict=False):
        if value is None:
            continue
        text = type_string(value.type)
        if text not in formal.types:
            raise NotApplicable(f"{formal.name} cannot be a {text}")
        if formal.variable is not None:
            other, expected = bound.setdefault(formal.variable, (formal.name, text))
            if text != expected:
                raise NotApplicable(f"{other} and {formal.name} must have the same type")


def _attributes(call: Call, domain: str, version: Version) -> list[AttributeProto]:
    """Those that differ from their defaults."""
    newest = version_of(domain, call.op_type, NEWEST_OPSETS[domain]) or version
    protos = []
    for name, value in call.attributes.items():
        source = version if name in version.kinds else newest
        proto = attribute_proto(name, source.kinds[name], value)
        if _goes_without_saying(proto, value, source):
            continue
        if source is not version:
            raise NotApplicable(f"it has no attribute {name}, which is {value!r} here")
        protos.append(proto)
    return protos


def _goes_without_saying(proto: AttributeProto, value: Any, version: Version) -> bool:
    if proto.name not in version.defaults:
        return value == () and proto.name not in version.required
    # The checker fails to infer MeanVarianceNormalization unless its default list is written.
    return proto == version.defaults[proto.name] and not isinstance(value, tuple)
