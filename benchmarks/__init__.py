"""Measures irfront beside its peers. Run it with `make bench`; see docs/project/performance.md."""
