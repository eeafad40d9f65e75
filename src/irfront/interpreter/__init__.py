"""Runs a graph with the NumPy kernels of its ops."""

from irfront.interpreter.execution import Execution, Hook, Kernel, run

__all__ = ["Execution", "Hook", "Kernel", "run"]
