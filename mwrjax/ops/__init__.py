"""The tuned kernels, and the batching that makes the models fast."""
