"""A small compiler from ONNX to C, written against irfront's public API alone.

`kernels` has the operators that it keeps and their loops, `function` collects those into one C
function, and `runtime` compiles and calls that.
"""

from examples.c_backend.kernels import KEEP
from examples.c_backend.runtime import Executable

__all__ = ["KEEP", "Executable"]
