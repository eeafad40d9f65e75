"""Checks each rewrite where it happens.

A *site* is a changed region of a graph, between values that both versions share. `changes.py` finds
the changes, `cutting.py` makes small graphs of them, and `checking.py` runs those. A site that
fails is tried again with its neighbors, and on the operands that `survey.py` finds plausible.
"""
