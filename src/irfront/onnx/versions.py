"""The versions of ONNX that can be read and written: those that both irfront and onnx know."""

import onnx
import onnx.defs

from irfront.ops.domains import STANDARD_DOMAINS

KNOWN_IR_VERSION = 14
"""The newest IR version that irfront knows. The installed onnx may know fewer."""

_SCHEMA_RANGES = onnx.defs.C.schema_version_map()

NEWEST_OPSETS = {
    name: min(domain.version, _SCHEMA_RANGES.get(name, (0, 0))[1])
    for name, domain in STANDARD_DOMAINS.items()
}
"""For each domain. Past its own newest opset, onnx would hand out an older operator's schema."""

ONNX_IS_OLDER = onnx.IR_VERSION < KNOWN_IR_VERSION or any(
    NEWEST_OPSETS[name] < domain.version for name, domain in STANDARD_DOMAINS.items()
)

NEWER_ONNX = f"a newer onnx package than {onnx.__version__} (pip install --upgrade onnx)"
"""Ends a message that says what a model needs."""
