"""The classes against ONNX Runtime's own schemas."""

import attrs
import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import irfront
from irfront import ops
from irfront.ir.domain import domain_of, registry
from irfront.ir.op import signature
from tests.ops.microsoft.checks import load
from tests.support import normal

CLASSES = domain_of(ops.microsoft.Gelu).operators
SCHEMAS = {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_inputs_attributes_and_defaults(cls):
    schema, takes = SCHEMAS[cls.domain, cls.__name__], signature(cls)
    assert len(takes.inputs) + bool(takes.variadic) == len(schema.inputs)
    for position, formal in enumerate(schema.inputs):
        assert formal.option.name != "Optional" or takes.may_omit(position), formal.name
    fields = attrs.fields_dict(cls)
    assert fields.keys() == schema.attributes.keys()
    for name, attribute in schema.attributes.items():
        assert (fields[name].default is attrs.NOTHING) == attribute.required, name
        default = onnx.AttributeProto.FromString(attribute._default_value)
        if default.type:
            value = onnx.helper.get_attribute_value(default)
            if isinstance(value, bytes):
                assert fields[name].default == value.decode()
            elif name != "stash_type":
                assert np.float32(fields[name].default) == value, name


def test_a_users_class_wins(monkeypatch):
    monkeypatch.setitem(registry, ("com.microsoft", "Gelu"), ops.microsoft.Gelu)

    @irfront.register
    @attrs.frozen
    class Gelu(irfront.Op):
        domain = "com.microsoft"

        def infer(self, x):
            return x.type

    graph = load("Gelu", normal(3))
    assert type(graph.nodes[0].op) is Gelu
    assert irfront.lower(graph, ["Gelu"]).nodes[0].op == Gelu()
