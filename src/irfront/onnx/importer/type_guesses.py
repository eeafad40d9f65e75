"""Guesses the type of an opaque output from the standard nodes that use it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain, cycle

from onnx import NodeProto, TensorProto, TypeProto

from irfront import ir
from irfront.onnx.importer.toposort import subgraphs
from irfront.onnx.operators import Operator, Operators
from irfront.onnx.protos.strings import as_texts
from irfront.onnx.protos.tensors import DTYPES, dtype_to_onnx

_CODES = {code: f"tensor({TensorProto.DataType.Name(code).lower()})" for code in DTYPES}
_TYPES: dict[str, ir.Type] = {
    name: ir.TensorType(DTYPES[code], None) for code, name in _CODES.items()
}
_TYPES |= {f"seq({name})": ir.SequenceType(element) for name, element in _TYPES.items()}
"""Types by their names in schemas."""
_LITERALS = {"value_int": "tensor(int64)", "value_float": "tensor(float)"}


class TypeGuesser:
    """Solves the type constraints that schemas put on the names of one scope."""

    def __init__(
        self,
        nodes: Iterable[NodeProto],
        operators: Operators,
        values: Mapping[str, ir.Slot],
        declared: Mapping[str, TypeProto],
    ) -> None:
        self._values = values
        self._same_type: defaultdict[str, list[str]] = defaultdict(list)
        self._allowed: defaultdict[str, set[str]] = defaultdict(lambda: set(_TYPES))
        for name, proto in declared.items():
            self._fix(name, proto.tensor_type.elem_type)
        self._add_nodes(nodes, operators)

    def guess(
        self, name: str, inputs: Sequence[ir.Slot], guessed: Set[ir.Value]
    ) -> tuple[ir.Type, bool]:
        """A type that suits the users of `name`, and whether it is the only one that does.

        `inputs` are those of its node, and `guessed` has the values whose own type is uncertain.
        """
        allowed, group, seen = set(_TYPES), [name], {name}
        is_consistent = True
        for member in group:
            value = self._values.get(member)
            if value is not None and isinstance(value.type, ir.TensorType):
                return ir.TensorType(value.dtype, None), value not in guessed
            is_consistent &= bool(allowed & self._allowed[member])
            allowed = allowed & self._allowed[member] or allowed
            group += [other for other in self._same_type[member] if other not in seen]
            seen.update(self._same_type[member])
        usual = _CODES[dtype_to_onnx(_usual_dtype(inputs))]
        preferred = (usual, f"seq({usual})", "tensor(float)", "tensor(int64)", *_TYPES)
        first = next(_TYPES[type_] for type_ in preferred if type_ in allowed)
        return first, is_consistent and len(allowed) == 1

    def _add_nodes(self, nodes: Iterable[NodeProto], operators: Operators) -> None:
        for node, operator, _, outputs in operators.resolve(nodes):
            for graph in subgraphs(node):
                self._add_nodes(graph.node, operators)
            if not (isinstance(operator, Operator) and operator.schema and outputs):
                continue
            schema, first = operator.schema, dict[str, str]()
            for names, formals in (as_texts(node.input), schema.inputs), (outputs, schema.outputs):
                for name, formal in zip(names, chain(formals, cycle(formals[-1:])), strict=False):
                    if name and formal.is_homogeneous:
                        self._allowed[name] &= formal.types
                        other = first.setdefault(formal.type_str, name)
                        self._same_type[name].append(other)
                        self._same_type[other].append(name)
            # The result of Cast, Constant and ConstantOfShape has the type of an attribute.
            for attribute in node.attribute:
                self._fix(outputs[0], attribute.i if attribute.name == "to" else 0)
                self._fix(outputs[0], attribute.t.data_type if attribute.name == "value" else 0)
                if literal := _LITERALS.get(str(attribute.name).removesuffix("s")):
                    self._allowed[outputs[0]] = {literal}

    def _fix(self, name: str, code: int) -> None:
        if code in _CODES:
            self._allowed[name] = {_CODES[code]}


def _usual_dtype(inputs: Sequence[ir.Slot]) -> ir.DType:
    """Most operators give the element type of their first real-valued input."""
    dtypes = [v.dtype for v in inputs if v is not None and isinstance(v.type, ir.TensorType)]
    return next(filter(ir.is_float, dtypes), dtypes[0] if dtypes else ir.FLOAT32)
