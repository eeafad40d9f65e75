"""`to_tosa`: TOSA 1.0 as MLIR text."""
