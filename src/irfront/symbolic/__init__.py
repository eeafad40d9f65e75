"""Symbolic sizes: their algebra, and what a graph knows and requires of them."""
