"""The network of the 1D-CNN paper (its Table 3 and section 4.2)."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.components import Size, Sizes
from mwrjax.models.layers import narrow_conv_stack
from mwrjax.ops.convolution import Map
from mwrjax.ops.modules import any_batch
from mwrjax.signal.features import ten_features

_SUB_FRAMES = 20


def as_matrix(window: Float[Array, "length channels"], fold: int) -> Map:
    """1,000 samples become 200 x 5."""
    return jnp.pad(window, ((0, -len(window) % fold), (0, 0))).reshape(-1, fold, window.shape[-1])


def as_features(window: Float[Array, "length channels"], fold: int) -> Map:
    """The ten features of each sub-frame, compressed: they differ by orders of magnitude."""
    frames = as_matrix(window, max(len(window) // _SUB_FRAMES, 2)).astype(jnp.float32)
    return jnp.arcsinh(jax.vmap(jax.vmap(ten_features, 1, 1))(frames)).astype(window.dtype)


def average_pool(x: Map) -> Map:
    """Table 3's: 2 x 2, stride 2."""
    rows, columns = x.shape[0] // 2, x.shape[1] // 2
    return x[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2, -1).mean((1, 3))


def max_pool(x: Map) -> Map:
    """The text's: 2 x 2, stride 1."""
    pairs = jnp.maximum(x[:-1], x[1:])
    return jnp.maximum(pairs[:, :-1], pairs[:, 1:])


def mean_max(x: Map) -> Float[Array, "features"]:
    """Over time, so that it is the same wherever the flaw lies."""
    return jnp.concatenate([x.mean(0), x.max(0)]).ravel()


class CNN1D(nn.Module):
    """Maps a window (length x channels), or a batch of them, to an embedding. The defaults are the paper's.

    Args:
        input: samples, or features for the ten features of each of 20 sub-frames.
        fold: The columns of the matrix that the samples are folded into.
        widths: The channels of each 3 x 3 convolution.
        pool: average as in Table 3, or max as in the text.
        readout: flatten, or mean_max to pool over time.
        dense: The widths of the dense layers.
    """

    input: Literal["samples", "features"] = "samples"
    fold: Size = 5
    widths: Sizes = (8, 16, 32, 32)
    pool: Literal["average", "max"] = "average"
    readout: Literal["flatten", "mean_max"] = "flatten"
    dense: tuple[Size, ...] = (512, 128)

    @nn.compact
    @any_batch(ndim=2)
    def __call__(self, window: Float[Array, "length channels"]) -> Float[Array, "embedding"]:
        x = {"samples": as_matrix, "features": as_features}[self.input](window, self.fold)
        pool = {"average": average_pool, "max": max_pool}[self.pool]
        readout = mean_max if self.readout == "mean_max" else jnp.ravel
        unread = x.shape[1] % 2 if self.pool == "average" else 0
        x = narrow_conv_stack(
            x, self.widths, lambda x: readout(pool(x)), unread, self.readout == "flatten"
        )  # Eq. 17, 18
        for index, width in enumerate(self.dense):
            x = nn.relu(nn.Dense(width, name=f"dense_{index}")(x))
        return x
