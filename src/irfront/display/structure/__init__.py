"""Finds the blocks of a graph, by name scope and by structure."""
