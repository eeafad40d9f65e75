"""Reads and writes model files and their external data."""
