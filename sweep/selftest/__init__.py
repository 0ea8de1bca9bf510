"""Planted faults, and finding out which of them a config catches."""
