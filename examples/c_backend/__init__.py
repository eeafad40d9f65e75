"""A small compiler from ONNX to C, written against irfront's public API alone.

`target` declares what it supports, `kernels` has the loops for each operator, `function` collects
them into one C function, and `runtime` compiles and calls that.
"""

from examples.c_backend.runtime import Executable
from examples.c_backend.target import KEEP

__all__ = ["KEEP", "Executable"]
