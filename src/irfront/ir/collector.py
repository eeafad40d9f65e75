"""Pauses the garbage collector while a graph is built or exported."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly all that such work allocates lives on, and scanning it repeatedly takes long."""
    # Only the thread that paused the collector resumes it, so it cannot stay paused.
    was_enabled = gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
