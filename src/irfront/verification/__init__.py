"""Checks graphs by running them: `verify`, `verify_backend`, `trace` and `compare`.

All four are built from the same parts:

- `trials.py` completes the user's feeds and loops over the trials; `feeds/` generates the numbers.
- `run.py` runs one graph on one trial, and shows each node's results to an observer.
- `pairing.py` matches the inputs and values of two graphs.
- `tolerance.py` measures errors, and `judge.py` tells rounding noise from a fault.
"""
