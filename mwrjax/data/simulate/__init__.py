"""Simulators. They follow physics as we understand it and have not been fitted to measurements."""
