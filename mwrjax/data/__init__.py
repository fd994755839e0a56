"""Readers, cleaning, splits and simulators."""
