"""Operands, the float64 reference, rounding bounds and verdicts. NumPy only."""
