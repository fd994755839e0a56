"""The network of the 1D-CNN paper (its Table 3 and section 4.2)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mwrjax.messages import choose
from mwrjax.models.convolution import conv1d
from mwrjax.signal.features import ten_features

Map = Float[Array, "_rows _columns _channels"]

_SUB_FRAMES = 20


class FoldedConv(nn.Module):
    """A 3 x 3 convolution (Eq. 17) of a map a few columns wide.

    The columns fold into the channels and the kernel becomes a band matrix: more arithmetic, but one wide product.
    """

    features: int
    columns: int
    kept: int  # the columns of the output that are read

    @nn.compact
    def __call__(self, x: Float[Array, "rows folded"]) -> Float[Array, "rows folded_features"]:
        channels = x.shape[1] // self.columns
        kernel = self.param("kernel", nn.initializers.he_normal(), (3, 3, channels, self.features))
        band = np.stack([np.eye(self.columns, self.kept, k=1 - tap) for tap in range(3)]).astype(x.dtype)
        folded = jnp.einsum("rtcf,tio->ricof", kernel, band).reshape(3, x.shape[1], -1)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return conv1d(x, folded) + jnp.tile(bias, self.kept)[None]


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


READOUTS = {
    "flatten": jnp.ravel,
    "mean_max": lambda x: jnp.concatenate([x.mean(0), x.max(0)]).ravel(),  # the same wherever the flaw lies
}


class CNN1D(nn.Module):
    input: str = "samples"
    fold: int = 5
    widths: tuple[int, ...] = (8, 16, 32, 32)
    pool: str = "average"
    readout: str = "flatten"
    dense: tuple[int, ...] = (512, 128)

    @nn.compact
    def __call__(self, window: Float[Array, "length channels"]) -> Float[Array, "embedding"]:
        x = choose("model.input", self.input, {"samples": as_matrix, "features": as_features})(window, self.fold)
        (rows, columns, _), x = x.shape, x.reshape(len(x), -1)
        for index, width in enumerate(self.widths):
            unread = columns % 2 if index == len(self.widths) - 1 and self.pool == "average" else 0
            x = nn.relu(FoldedConv(width, columns, columns - unread, name=f"conv_{index}")(x))  # Eq. 18
        pool = choose("model.pool", self.pool, {"average": average_pool, "max": max_pool})
        x = pool(x.reshape(rows, -1, self.widths[-1]))
        x = choose("model.readout", self.readout, READOUTS)(x)
        for index, width in enumerate(self.dense):
            x = nn.relu(nn.Dense(width, name=f"dense_{index}")(x))
        return x
