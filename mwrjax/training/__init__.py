"""The one training loop, its batching over devices, checkpoints and the run folder."""
