"""Finds what each operator name means at a model's opsets, and emits its nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx.defs
from attrs import frozen
from onnx import NodeProto, OperatorSetIdProto
from onnx.defs import OpSchema

import irfront.ops  # noqa: F401  (registers the built-in operators)
from irfront.errors import Error, ModelError, UnsupportedError, printable, quote
from irfront.ir.builder import Builder
from irfront.ir.facts import using
from irfront.ir.node import Value
from irfront.ir.op import Op, registry
from irfront.onnx.attributes import make_op, read_attributes
from irfront.onnx.reading import ModelFile
from irfront.onnx.upgrades.table import Call, Upgrade, upgrades_for

NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1}
"""The versions that the op classes follow. A newer onnx package does not change them."""


def normal_domain(domain: str) -> str:
    """The default domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. Where one is listed twice, the higher one holds."""
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = normal_domain(entry.domain)
        opsets[domain] = max(entry.version, opsets.get(domain, entry.version))
    return opsets


@frozen
class Operator:
    """An operator at one version."""

    cls: type[Op] | None
    schema: OpSchema | None
    upgrades: Sequence[Upgrade]


class Operators:
    """The operators of a model, at its opsets."""

    def __init__(self, opsets: Mapping[str, int], file: ModelFile) -> None:
        self._opsets = opsets
        self._file = file
        self._found: dict[tuple[str, str], Operator | None] = {}
        self._made: dict[tuple[Any, ...], Op] = {}

    def find(self, domain: str, op_type: str) -> Operator | None:
        """The operator with this name, or `None` if it is unsupported."""
        key = (domain, op_type)
        if key not in self._found:
            self._found[key] = self._look_up(normal_domain(domain), op_type)
        return self._found[key]

    def require_supported(self, nodes: Iterable[NodeProto]) -> None:
        """Raise one error that lists every unsupported operator."""
        counts: Counter[tuple[str, str]] = Counter()
        examples: dict[tuple[str, str], str] = {}
        for node in nodes:
            if self.find(node.domain, node.op_type) is None:
                key = (normal_domain(node.domain), node.op_type)
                counts[key] += 1
                examples.setdefault(key, node.name or next(iter(node.output), ""))
        if counts:
            lines = [
                f"{printable(domain or 'ai.onnx')}.{printable(op_type)} "
                f"(version {self._opsets.get(domain, 'not declared')}): {count} node(s), "
                f"such as {quote(examples[domain, op_type])}"
                for (domain, op_type), count in counts.most_common()
            ]
            cure = "Register a class for each, or load with strict=False to keep them opaque."
            raise UnsupportedError("\n  ".join(["unsupported operators:", *lines]) + f"\n{cure}")

    def emit(
        self,
        b: Builder,
        operator: Operator,
        node: NodeProto,
        inputs: tuple[Value | None, ...],
        name: str,
    ) -> Sequence[Value | None]:
        """Emit `node` with its newest meaning, and return a value for each of its outputs."""
        names = [output or None for output in node.output]
        try:
            converted = self._convert(b, operator, node, inputs)
        except Error as error:
            raise ModelError(f"{printable(node.op_type)} {quote(name)}: {error}") from None
        if isinstance(converted, tuple):
            op, inputs = converted
            return b.emit_many(op, *inputs, outputs=names, name=name)
        if any(names[len(converted) :]):
            raise ModelError(f"{printable(node.op_type)} {quote(name)} has too many outputs")
        return [_named(b, v, inputs, n) for v, n in zip(converted, names, strict=False)]

    def _convert(
        self, b: Builder, operator: Operator, node: NodeProto, inputs: tuple[Value | None, ...]
    ) -> tuple[Op, tuple[Value | None, ...]] | list[Value | None]:
        """An op to emit with its inputs, or the values of the nodes that an upgrade emitted."""
        if operator.cls is not None and not operator.upgrades:
            # Models repeat few distinct ops many times.
            key = (operator.cls, *[attribute.SerializeToString() for attribute in node.attribute])
            if key not in self._made:
                self._made[key] = make_op(operator.cls, self._attributes(operator, node))
            return self._made[key], inputs
        if operator.schema is not None:
            _check_inputs(operator.schema, inputs)
        call = Call(node.op_type, self._attributes(operator, node), inputs, len(node.output))
        with using(b.facts):
            for step in operator.upgrades:
                result = step(b, call)
                if not isinstance(result, Call):
                    return [result] if isinstance(result, Value) else list(result)
                call = result
        cls = registry[normal_domain(node.domain), call.op_type]
        return make_op(cls, call.attributes), call.inputs

    def _attributes(self, operator: Operator, node: NodeProto) -> dict[str, Any]:
        attributes = read_attributes(node.attribute, operator.schema, self._file)
        if operator.schema is not None:
            attributes.pop("consumed_inputs", None)  # an in-place hint of opset 1
        return attributes

    def _look_up(self, domain: str, op_type: str) -> Operator | None:
        cls = registry.get((domain, op_type))
        if cls is not None and not cls.__module__.startswith("irfront."):
            return Operator(cls, None, ())
        if domain not in NEWEST_OPSETS or domain not in self._opsets:
            return None
        opset = self._opsets[domain]
        if opset > NEWEST_OPSETS[domain]:
            raise UnsupportedError(
                f"the model uses opset {opset} of {domain or 'ai.onnx'}, but irfront knows only "
                f"up to {NEWEST_OPSETS[domain]}: export it at an older opset, or update irfront"
            )
        if opset < 1 or not onnx.defs.has(op_type, opset, domain):
            return None
        upgrades = upgrades_for(op_type, opset)
        schema = onnx.defs.get_schema(op_type, opset, domain)
        return Operator(cls, schema, upgrades) if cls or upgrades else None


def _check_inputs(schema: OpSchema, inputs: Sequence[Value | None]) -> None:
    """Upgrades rely on the inputs that their version demands."""
    if any(inputs[schema.max_input :]):
        raise Error(f"it takes at most {schema.max_input} input(s), not {len(inputs)}")
    for position, formal in enumerate(schema.inputs[: schema.min_input]):
        optional = formal.option == OpSchema.FormalParameterOption.Optional
        if position >= len(inputs) or (inputs[position] is None and not optional):
            raise Error(f"the input {formal.name} is missing")


def _named(
    b: Builder, value: Value | None, inputs: Sequence[Value | None], name: str | None
) -> Value | None:
    if value is None or name is None:
        return None
    if value in inputs:
        return b.emit(irfront.ops.Identity(), value, name=name)
    return b.rename(value, name)
