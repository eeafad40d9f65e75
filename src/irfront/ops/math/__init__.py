"""Arithmetic, logic, reductions, linear algebra, transforms and random numbers."""
