"""Questions about a graph: its cost, its parts, its differences from another."""
