"""Sweeps, their statistics and their tables."""
