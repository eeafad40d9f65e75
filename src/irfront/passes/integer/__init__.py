"""`to_integer`: quantized graphs in integer arithmetic."""
