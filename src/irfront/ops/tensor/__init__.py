"""Operators that make, convert, select and move elements."""
