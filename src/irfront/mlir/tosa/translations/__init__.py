"""What each operator is in TOSA, a module for each family. Importing one registers it."""

from irfront.mlir.tosa.translations import (
    elementwise,
    floats,
    indexing,
    layout,
    products,
    reductions,
    rescale,
    windows,
)

__all__ = [
    "elementwise",
    "floats",
    "indexing",
    "layout",
    "products",
    "reductions",
    "rescale",
    "windows",
]
