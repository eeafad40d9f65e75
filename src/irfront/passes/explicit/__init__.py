"""`make_explicit`, the last pass before code generation."""
