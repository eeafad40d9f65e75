"""Checks with the interpreter that two graphs compute the same, and says where they part."""
