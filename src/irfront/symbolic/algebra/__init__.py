"""Integer polynomials with floors and extrema: their canonical form, and proofs about them."""
