"""Keeping one part of a model out of the batch, where its other parts need the whole batch to be fast."""

from collections.abc import Callable

import jax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, PyTree

from mwrjax import runtime

Layers = Callable[[PyTree, Array], Array]  # of the weights and one example


def one_at_a_time(layers: Layers) -> Layers:
    """Under `vmap` on a CPU, runs the examples in turn, forwards and backwards, so that each stays in cache."""
    if not runtime.on_cpu():
        return layers
    forward = sequential_vmap(layers)
    backward = sequential_vmap(lambda inputs, cotangent: jax.vjp(layers, *inputs)[1](cotangent))
    in_turn = jax.custom_vjp(lambda weights, x: forward(weights, x))
    in_turn.defvjp(lambda *inputs: (forward(*inputs), inputs), backward)
    return in_turn
