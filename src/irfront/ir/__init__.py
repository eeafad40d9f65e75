"""The graph IR: sizes, types, tensor data, the operator base, graphs and their builder."""
