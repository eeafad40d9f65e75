"""Decides which nodes share a box, by name scope and by structure, and what to call it."""
