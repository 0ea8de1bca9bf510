"""Whole runs: from a request to a finished folder, and the commands that work across runs."""
