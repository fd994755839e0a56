"""The ConvLSTM of the C-CLA paper, section 3.3, over every sequence in a run of consecutive frames."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mwrjax.models.convolution import Conv2D, conv2d


def lstm_update(cell: Float[Array, "... width"], gates: Float[Array, "... gates"]) -> tuple[Array, Array]:
    """The next cell and hidden state. The gates are in the order input, forget, candidate, output."""
    admit, keep, candidate, emit = jnp.split(gates, 4, axis=-1)
    cell = _sigmoid(keep) * cell + _sigmoid(admit) * jnp.tanh(candidate)
    return cell, _sigmoid(emit) * jnp.tanh(cell)


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # through tanh, XLA fuses it into the update


class ConvLSTM(nn.Module):
    """Neighbouring sequences share all frames but one, so each frame's input convolution is done once."""

    features: int
    sequence: int
    size: int = 2

    @nn.compact
    def __call__(
        self, frames: Float[Array, "frames height width channels"]
    ) -> Float[Array, "sequences height width features"]:
        """Each sequence's last hidden state."""
        count = len(frames) - self.sequence + 1
        drives = Conv2D(4 * self.features, self.size, name="input")(frames)
        shape = (self.size, self.size, self.features, 4 * self.features)
        kernel = self.param("hidden_kernel", nn.initializers.lecun_normal(), shape)

        pixels, gates = math.prod(frames.shape[1:3]), 4 * self.features
        drives = drives.reshape(-1, gates)  # XLA vectorises the gates of a plain matrix, and not of images

        def step(state: tuple[Array, Array], offset: Array | np.ndarray) -> tuple[tuple[Array, Array], None]:
            drive = jax.lax.dynamic_slice_in_dim(drives, offset * pixels, count * pixels)
            recurrent = conv2d(state[1].reshape(count, *frames.shape[1:3], -1), kernel)
            return lstm_update(state[0], drive + recurrent.reshape(-1, gates)), None

        zero = jnp.zeros((1, self.features), drives.dtype)
        first = lstm_update(zero, drives[: count * pixels])  # a zero state needs no convolution
        hidden = jax.lax.scan(step, first, np.arange(1, self.sequence), unroll=True)[0][1]
        return hidden.reshape(count, *frames.shape[1:3], -1)
