"""Splits a graph between a backend and whatever runs the rest."""
