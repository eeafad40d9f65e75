"""The rules and drivers behind `simplify`."""
