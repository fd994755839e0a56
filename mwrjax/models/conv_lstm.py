"""The ConvLSTM of the C-CLA paper, section 3.3, over every sequence in a run of consecutive frames."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.models.layers import Conv2D
from mwrjax.ops.convolution import conv2d


def lstm_update(cell: Float[Array, "... width"], gates: Float[Array, "... gates"]) -> tuple[Array, Array]:
    """The next cell and hidden state. The gates are in the order input, forget, candidate, output."""
    admit, keep, candidate, emit = jnp.split(gates, 4, axis=-1)
    cell = _sigmoid(keep) * cell + _sigmoid(admit) * jnp.tanh(candidate)
    return cell, _sigmoid(emit) * jnp.tanh(cell)


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # through tanh, XLA fuses it into the update


class ConvLSTM(nn.Module):
    """Neighbouring sequences share all frames but one, so each frame's input convolution is done once.

    It has `features` channels and a kernel of `size`, and reads `sequence` frames. For each of those steps it sows
    the `cell` and `hidden` states of every sequence.
    """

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

        images, cell = (count, *frames.shape[1:3], -1), jnp.zeros((1, self.features), drives.dtype)
        hidden = None  # a zero state needs no convolution
        for step in range(self.sequence):
            drive = drives[step * pixels : (step + count) * pixels]
            recurrent = drive if hidden is None else drive + conv2d(hidden, kernel).reshape(-1, gates)
            cell, flat = lstm_update(cell, recurrent)
            hidden = flat.reshape(images)
            self.sow("intermediates", "cell", cell.reshape(images))
            self.sow("intermediates", "hidden", hidden)
        return flat.reshape(images)
