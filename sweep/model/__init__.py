"""What every other part speaks of: cases, statuses, rows. Standard library and NumPy only."""
