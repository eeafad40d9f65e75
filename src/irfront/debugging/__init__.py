"""Finds where numbers go wrong: in one run, between two graphs, or in a backend."""
