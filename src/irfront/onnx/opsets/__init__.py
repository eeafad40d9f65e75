"""All that differs between opsets. Each module has one family, and converts it both ways."""

# Importing a family adds its steps to the table.
from irfront.onnx.opsets import (  # noqa: F401
    elementwise,
    experimental,
    ml,
    nn,
    numerics,
    resampling,
    tensors,
)

CHEAP_RULES = (
    tensors.shape_then_slice,
    tensors.split_by_sizes,
    tensors.pad_on_all_axes,
    resampling.resize_on_all_axes,
)
"""Rules that add so few nodes that export prefers them to a later opset."""

RULES = (
    *CHEAP_RULES,
    tensors.reshape_copying_zeros,
    elementwise.floored_from_truncated,
    nn.without_dilations,
    nn.without_ceil_mode,
)
"""Rules for nodes that an older opset lacks. Export tries them before the decompositions."""
