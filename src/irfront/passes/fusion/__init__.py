"""Recognises high-level operators that an exporter decomposed."""
