"""The graph IR: types, tensor data, operators, graphs, their builder and terms.

The layers above write `ir.Value`. Modules in here import each other by their full names.
"""

from irfront.ir.attributes import Attributes, format_attribute, kind_of
from irfront.ir.builder import Builder
from irfront.ir.collector import collector_paused
from irfront.ir.composite import Composite
from irfront.ir.data import ArrayData, LazyData, TensorData, read_only, same_bits
from irfront.ir.domain import (
    Domain,
    built_in_class,
    domain_of,
    is_a,
    is_standard,
    operators_in,
    registry,
)
from irfront.ir.dtypes import (
    ALL,
    BFLOAT16,
    BOOL,
    COMPLEX,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INT8,
    INT32,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    NUMBERS,
    SIGNED,
    STRING,
    UINT8,
    UNSIGNED,
    WIDE_NUMBERS,
    Array,
    DType,
    as_dtype,
    dtype_name,
    epsilon,
    is_float,
    is_integer,
    value_range,
    widen,
    working_dtype,
)
from irfront.ir.fields import field_converters, field_types, is_dtype_field, per_class
from irfront.ir.formulas import call_with_terms, expand, expansion
from irfront.ir.graph import (
    Graph,
    Metadata,
    Note,
    all_symbols,
    facts_of,
    nodes_needed_for,
    require_graphs,
)
from irfront.ir.inference import Rejection, infer_types
from irfront.ir.inlining import Inliner, size_pairs
from irfront.ir.names import Names
from irfront.ir.node import Node, OpT, Origin, Properties, Slot, Value, set_fields
from irfront.ir.op import Op, Perm, StatedShape, as_results, call_kernel, has_formula, signature
from irfront.ir.op_names import (
    OpSelector,
    as_built_in,
    check_selector,
    classes_named,
    is_selected,
    short_name,
)
from irfront.ir.paths import PathCutter
from irfront.ir.pinning import pins_of, require_names, with_pins, with_shapes
from irfront.ir.printer import format_attributes, format_name, format_node, format_reasons
from irfront.ir.propagation.contents import (
    Entry,
    as_contents,
    as_entry,
    contents_of,
    has_long_text,
    is_small,
    whole_size,
)
from irfront.ir.propagation.ranges import fitted, require_unwrapped
from irfront.ir.propagation.ratios import Ratio
from irfront.ir.sizes import emit_sizes, reshape_literal
from irfront.ir.term import Term, concat
from irfront.ir.traits import Family, InputRole, Quantization, Trait
from irfront.ir.types import (
    MAX_RANK,
    MAX_SIZE,
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    as_shape,
    element_type,
    map_sizes,
    sizes_in,
    symbols_in,
)
