"""Rules that express operators through simpler ones, a module for each family.

`table.py` lists them.
"""
