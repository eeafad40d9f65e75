"""Writes graphs as StableHLO, in the text form of MLIR."""
