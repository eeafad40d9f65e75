"""Converts a graph to other element types. `irfront.mixed_precision` adds what runs show.

- `dataflow.py` follows floats through nodes, subgraphs and formulas.
- `precision.py` decides from that which nodes stay wide, and `masking.py` finds the masks.
- `converter.py` emits the new graph, with `operands.py` for the types that ONNX allows and
  `constants.py` for the numbers.
"""
