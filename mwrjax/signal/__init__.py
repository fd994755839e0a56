"""Pure array functions. Each is written for one window; `jax.vmap` makes a batch."""
