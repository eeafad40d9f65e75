"""The ways to lower an operator other than by its own formula. `table.py` gives their order."""
