"""Configs as users write them: files, shipped names and overrides, resolved into each task's dataclass."""
