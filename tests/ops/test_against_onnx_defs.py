"""The op classes against `onnx.defs`: a new onnx release shows up as a list of differences."""

import attrs
import numpy as np
import onnx.defs
import pytest
from onnx import helper

from irfront import ops
from irfront.ir.domain import is_standard, registry
from irfront.ir.fields import field_converters, field_types, is_dtype_field
from irfront.ir.op import signature
from irfront.onnx.opsets.table import upgrades_for
from irfront.onnx.versions import NEWEST_OPSETS

DOMAINS = ("", "ai.onnx.ml")
NEWEST = [schema for schema in onnx.defs.get_all_schemas() if schema.domain in DOMAINS]
HISTORY = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain in DOMAINS]


def test_every_operator_has_a_class_and_no_other_is_registered():
    built_in = {key for key, cls in registry.items() if is_standard(cls)}
    assert {key for key in built_in if key[0] in DOMAINS} == {(s.domain, s.name) for s in NEWEST}
    assert len(NEWEST) == 211 + 19
    assert all(getattr(ops, name) is registry[domain, name] for domain, name in built_in)


def test_the_classes_follow_the_newest_versions():
    for domain in DOMAINS:
        assert NEWEST_OPSETS[domain] == max(s.since_version for s in HISTORY if s.domain == domain)


def onnx_default(cls, name, attribute):
    if attribute.required:
        return attrs.NOTHING
    if not attribute.default_value.type:
        return None
    value = helper.get_attribute_value(attribute.default_value)
    if is_dtype_field(field_types(cls)[name]):
        return helper.tensor_dtype_to_np_dtype(value) if value else None
    decoded = [
        item.decode() if isinstance(item, bytes) else item
        for item in np.ravel(np.array(value, object))
    ]
    return tuple(decoded) if isinstance(value, list) else decoded[0]


@pytest.mark.parametrize("schema", NEWEST, ids=lambda schema: schema.name)
def test_attributes_defaults_and_inputs(schema):
    cls = registry[schema.domain, schema.name]
    defaults = {
        field.name: field.default
        if field.default is attrs.NOTHING
        else field_converters(cls)[field.name](field.default)
        for field in attrs.fields(cls)
        if field.name != "captures"
    }
    expected = {name: onnx_default(cls, name, each) for name, each in schema.attributes.items()}
    # An absent list or text may be spelled as an empty one.
    assert {k: None if v in ((), "") else v for k, v in defaults.items()} == expected
    takes = signature(cls)
    if not takes.variadic:
        assert (takes.required, len(takes.inputs)) == (schema.min_input, schema.max_input)
    assert cls.__doc__


def test_every_version_with_other_attributes_has_an_upgrade():
    def is_covered(schema):
        fields = {*field_types(registry[schema.domain, schema.name]), "consumed_inputs"}
        upgrades = upgrades_for(schema.name, schema.since_version)
        return schema.attributes.keys() <= fields or upgrades

    # The importer reads operators with subgraphs itself.
    assert [(s.name, s.since_version) for s in HISTORY if not is_covered(s)] == [("Scan", 8)]
