"""Rewrites: the driver, and the rules that lower, simplify and fuse."""
