"""Rewrites a graph into nodes that the target opsets have."""
