"""What the operator families are built from: bases, checks, and routines for their kernels."""
