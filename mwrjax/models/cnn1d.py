"""The network of the 1D-CNN paper (its Table 3 and section 4.2)."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.messages import choose
from mwrjax.models.convolution import Map, narrow_conv2d
from mwrjax.models.sequential import one_at_a_time
from mwrjax.signal.features import ten_features

Layer = tuple[Float[Array, "3 3 _channels _features"], Float[Array, "_features"]]  # a kernel and its bias

_SUB_FRAMES = 20


class ConvWeights(nn.Module):
    channels: int
    features: int

    @nn.compact
    def __call__(self) -> Layer:
        kernel = self.param("kernel", nn.initializers.he_normal(), (3, 3, self.channels, self.features))
        return kernel, self.param("bias", nn.initializers.zeros, (self.features,))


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
        pool = choose("model.pool", self.pool, {"average": average_pool, "max": max_pool})
        readout = choose("model.readout", self.readout, READOUTS)

        def convolved(weights: list[Layer], x: Map) -> Array:
            columns = x.shape[1]
            unread = columns % 2 if pool is average_pool else 0
            for layer, (kernel, bias) in enumerate(weights, start=1):
                kept = columns - unread if layer == len(weights) else columns
                x = nn.relu(narrow_conv2d(x, kernel, kept) + bias[None, None])  # Eq. 17 and 18
            return readout(pool(x))

        sizes = itertools.pairwise((x.shape[2], *self.widths))
        weights = [ConvWeights(*size, name=f"conv_{index}")() for index, size in enumerate(sizes)]
        # The dense layer on a flattened map is too large to fetch for each window, so it needs a batch.
        x = (one_at_a_time(convolved) if self.readout == "flatten" else convolved)(weights, x)
        for index, width in enumerate(self.dense):
            x = nn.relu(nn.Dense(width, name=f"dense_{index}")(x))
        return x
