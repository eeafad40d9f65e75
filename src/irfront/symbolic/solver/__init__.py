"""Reasoning from a graph's requirements: what follows from them, and their plainest form."""
