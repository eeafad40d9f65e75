"""What each operator is in StableHLO, a module for each family. Importing one registers it."""

from irfront.mlir.stablehlo.translations import (
    control,
    elementwise,
    indexing,
    layout,
    products,
    reductions,
    windows,
)

__all__ = ["control", "elementwise", "indexing", "layout", "products", "reductions", "windows"]
