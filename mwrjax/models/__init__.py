"""Flax linen modules, each written for one example, and their losses."""
