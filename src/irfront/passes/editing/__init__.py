"""Edits of a whole graph: its input sizes, its names and its extent."""
