"""Writers of MLIR text."""
