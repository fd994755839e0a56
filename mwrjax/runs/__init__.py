"""The run folder: its files, who may write to it, its logs and its checkpoints. See docs/architecture.md."""
