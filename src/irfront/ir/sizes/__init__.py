"""The machinery under `dims` and `facts`. Each module builds only on those before it.

The algebra: `memo`, `polynomials`, `evaluation`, `views`, `intervals`, `samples`, `prover`,
`algebra`, `text`.
Reasoning from requirements: `names`, `conditions`, `shortening`, `knowledge`, `demands`.
"""
