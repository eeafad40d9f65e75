"""Recognizes high-level operators that an exporter decomposed."""
