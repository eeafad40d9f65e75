"""`lower`, and the decompositions that it chooses from."""
