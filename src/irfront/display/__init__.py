"""Summaries, HTML and drawings. Nothing here reads a weight."""
