"""Runs a graph with the NumPy kernels of its ops."""

from irfront.interpreter.execution import Execution, run
from irfront.interpreter.planning import schedule

__all__ = ["Execution", "run", "schedule"]
