"""Finds what each operator name means at the opsets of a model or of one of its functions."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import onnx.defs
from attrs import field, frozen
from onnx import FunctionProto, NodeProto, OperatorSetIdProto, TensorProto
from onnx.defs import OpSchema

from irfront import ir
from irfront.errors import ModelError, UnsupportedError, printable, quote
from irfront.onnx.composites import class_for
from irfront.onnx.files.reading import ModelFile
from irfront.onnx.opsets.experimental import experimental_schema
from irfront.onnx.opsets.table import Upgrade, upgrades_for
from irfront.onnx.protos.strings import as_text, as_texts, repaired
from irfront.onnx.versions import NEWER_ONNX, NEWEST_OPSETS
from irfront.ops.domains import STANDARD_DOMAINS

_Key = tuple[str, str, str]
"""The domain, name and overload of an operator."""


def normal_domain(domain: str) -> str:
    """The default domain has two names."""
    return "" if domain == "ai.onnx" else as_text(domain)


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. Where one is listed twice, the higher one holds."""
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = normal_domain(entry.domain)
        if not 0 <= entry.version < 2**31:
            raise ModelError(f"{entry.version} is no opset version of {quote(domain or 'ai.onnx')}")
        opsets[domain] = max(entry.version, opsets.get(domain, entry.version))
    return opsets


@frozen(eq=False)
class Operator:
    """An operator at one version. Without a class or upgrades, its schema's body is inlined."""

    cls: type[ir.Op] | None
    schema: OpSchema | None
    upgrades: Sequence[Upgrade] = ()
    takes_graphs: bool = False
    is_plain: bool = True
    """Whether its nodes have no subgraphs and no body to inline."""
    nonstandard: str = ""
    """The warning to give if the opset lacks the operator."""
    parsed: dict[tuple[bytes, ...], object] = field(factory=dict)
    """A cache of the op, or the attributes, that each serialized attribute list was read as."""


class Function:
    """A local function, or the body that a schema gives for an operator."""

    def __init__(self, proto: FunctionProto, outer: "Operators") -> None:
        self._proto = proto
        self._outer = outer
        self.namesake: Operator | None = None
        """The registered class of its name, which replaces calls that compute the same."""

    @cached_property
    def proto(self) -> FunctionProto:
        """The definition, with all its names as text."""
        return repaired(self._proto)

    @property
    def name(self) -> str:
        """The name with its domain, and its overload if it has one."""
        proto = self.proto
        overload = f":{proto.overload}" if proto.overload else ""
        return f"{proto.domain}.{proto.name}{overload}".removeprefix(".")

    @cached_property
    def operators(self) -> "Operators":
        """What the nodes of its body mean."""
        return self._outer.importing(read_opsets(self.proto.opset_import))


class ResolvedNode(NamedTuple):
    """A node with its operator. Its name and outputs are copied, since protobuf reads are slow."""

    proto: NodeProto
    operator: Operator | Function | None
    name: str
    outputs: list[str]


class Operators:
    """The operators and local functions of a model, at some opsets."""

    def __init__(
        self, file: ModelFile, opsets: Mapping[str, int], functions: Mapping[_Key, Function]
    ) -> None:
        self.file = file
        self.opsets = opsets
        self._functions = functions
        self._found: dict[_Key, Operator | Function | None] = {}
        self._variants: dict[frozenset[tuple[str, int]], Operators] = {}

    @classmethod
    def of_model(cls, file: ModelFile, opsets: Mapping[str, int]) -> "Operators":
        """The operators of a model's main graph."""
        functions: dict[_Key, Function] = {}
        operators = cls(file, opsets, functions)
        for proto in file.proto.functions:
            function = Function(proto, operators)
            key = (normal_domain(proto.domain), as_text(proto.name), as_text(proto.overload))
            first = functions.setdefault(key, function)
            if first is not function and first.proto != function.proto:
                raise ModelError(f"the function {quote(function.name)} is defined twice")
        return operators

    def importing(self, opsets: Mapping[str, int]) -> "Operators":
        """The operators within a function that imports `opsets`."""
        merged = {**self.opsets, **opsets}
        key = frozenset(merged.items())
        if key not in self._variants:
            self._variants[key] = Operators(_SharingFile(self.file), merged, self._functions)
        return self._variants[key]

    def find(self, node: NodeProto) -> Operator | Function | None:
        """What `node` applies, or `None` if that is unsupported."""
        key = (node.domain, node.op_type, node.overload)
        if key not in self._found:
            domain, op_type, overload = normal_domain(key[0]), *map(as_text, key[1:])
            function = self._functions.get((domain, op_type, overload))
            operator = None if overload and function else self._look_up(domain, op_type)
            if function and operator and operator.schema is None:
                function.namesake, operator = operator, None
            self._found[key] = operator or function or self._experimental(domain, op_type)
        return self._found[key]

    def resolve(self, nodes: Iterable[NodeProto]) -> list[ResolvedNode]:
        """`nodes` with their operators."""
        return [ResolvedNode(n, self.find(n), as_text(n.name), as_texts(n.output)) for n in nodes]

    def describe_missing(self, node: NodeProto) -> str:
        """An unsupported operator, as messages show it."""
        domain, op_type = normal_domain(node.domain), as_text(node.op_type)
        overload = as_text(node.overload)
        name = printable(f"{domain or 'ai.onnx'}.{op_type}:{overload}".removesuffix(":"))
        remark = ""
        if domain.endswith(".training"):
            remark = ", a training operator"
        elif domain in NEWEST_OPSETS and domain in self.opsets and onnx.defs.has(op_type, domain):
            remark = ", but it came in a later one"
        return f"{name} (version {self.opsets.get(domain, 'not declared')}{remark})"

    def may_be_cut_off(self, node: NodeProto) -> bool:
        """Whether truncation, which loses opsets and functions, could explain an unknown node."""
        domain = normal_domain(node.domain)
        is_vendors = not domain or domain.startswith(("ai.onnx.", "com.microsoft"))
        return domain not in self.opsets or not is_vendors

    def _look_up(self, domain: str, op_type: str) -> Operator | None:
        cls = ir.registry.get((domain, op_type)) or class_for(domain, op_type)
        if cls is not None and not (ir.is_standard(cls) and domain in NEWEST_OPSETS):
            return Operator(cls, None)
        if domain not in NEWEST_OPSETS or domain not in self.opsets:
            return None
        opset = self.opsets[domain]
        _check_opset(domain, opset)
        if opset < 1 or not onnx.defs.has(op_type, opset, domain):
            return None
        upgrades = upgrades_for(op_type, opset)
        schema = onnx.defs.get_schema(op_type, opset, domain)
        if not (cls or upgrades or _has_body(schema)):
            return None
        takes_graphs = any(a.type == OpSchema.AttrType.GRAPH for a in schema.attributes.values())
        is_plain = bool(cls or upgrades) and not takes_graphs
        return Operator(cls, schema, upgrades, takes_graphs, is_plain)

    def _experimental(self, domain: str, op_type: str) -> Operator | None:
        opset = self.opsets.get(domain, 0)
        schema = experimental_schema(op_type, opset) if opset and not domain else None
        if schema is None:
            return None
        cls, upgrades = ir.registry.get(("", op_type)), upgrades_for(op_type, opset)
        return Operator(cls, schema, upgrades, nonstandard=f"is not part of opset {opset}")


def _check_opset(domain: str, opset: int) -> None:
    uses = f"the model uses opset {opset} of {domain or 'ai.onnx'}"
    if opset > (known := STANDARD_DOMAINS[domain].version):
        raise UnsupportedError(
            f"{uses}, but irfront knows only up to {known}: export it at an older opset, or "
            "update irfront"
        )
    if opset > NEWEST_OPSETS[domain]:
        raise UnsupportedError(f"{uses}, which needs {NEWER_ONNX}")


def _has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


class _SharingFile(ModelFile):
    """Reads each tensor once, however often the function that holds it is inlined."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file.proto)
        self._file = file
        self._tensors: dict[bytes, ir.TensorData] = {}

    def tensor(self, proto: TensorProto) -> ir.TensorData:
        key = proto.SerializeToString()
        if key not in self._tensors:
            self._tensors[key] = self._file.tensor(proto)
        return self._tensors[key]

    def is_inline(self, proto: TensorProto) -> bool:
        return self._file.is_inline(proto)
