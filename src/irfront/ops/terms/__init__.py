"""Writes nodes as formulas, for rules and composite operators."""
