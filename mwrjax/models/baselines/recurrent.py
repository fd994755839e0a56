"""A dense LSTM over one sequence."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.models.conv_lstm import lstm_update


class LSTM(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "steps ... features"]) -> Float[Array, "steps ... width"]:
        drives = nn.Dense(4 * self.width)(x)
        kernel = self.param("hidden_kernel", nn.initializers.lecun_normal(), (self.width, 4 * self.width))

        def step(state: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Array]:
            cell, hidden = lstm_update(state[0], drive + state[1] @ kernel)
            return (cell, hidden), hidden

        zero = jnp.zeros((*x.shape[1:-1], self.width), drives.dtype)
        return jax.lax.scan(step, (zero, zero), drives)[1]
