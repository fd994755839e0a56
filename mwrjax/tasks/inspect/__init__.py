"""Inspecting a whole rope: from a pass to flaws, totals and a verdict."""
