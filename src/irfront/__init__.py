"""An ONNX front end for compilers."""

from irfront.errors import Error, ModelWarning

__all__ = ["Error", "ModelWarning"]
