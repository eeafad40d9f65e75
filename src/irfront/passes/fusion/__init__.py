"""Recognises high-level operators that an exporter spelled out."""
