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
from tests.ops.microsoft.checks import contrib_model, load
from tests.support import ints, normal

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
    assert irfront.lower(graph, ["com.microsoft.Gelu"]).nodes[0].op == Gelu()


@pytest.mark.parametrize("attributes", [{"scale": 2.0}, {"invented_later": 1}])
def test_without_strict_an_unsupported_mode_stays_opaque(attributes):
    inputs = normal(2, 3, 6), ints(0), normal(7, 3), normal(7, 3)
    proto, _ = contrib_model("RotaryEmbedding", *inputs, **attributes)
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    with pytest.warns(irfront.ModelWarning, match=f"left opaque.*{next(iter(attributes))}"):
        graph = irfront.load(proto, strict=False)
    assert irfront.to_onnx(graph).graph.node[0].attribute == proto.graph.node[0].attribute
