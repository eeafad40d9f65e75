"""`to_integer`: quantised graphs in integer arithmetic."""
