"""The formulas from which rules for pools and convolutions are put together."""
