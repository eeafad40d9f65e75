"""Checks a backend against the interpreter, and reduces a failure to a small reproducer."""
