"""Convolutions with "same" padding, as patches times a matrix.

XLA's own CPU convolution is several times slower than its matrix product at these sizes, and its gradient
is far slower again inside a scan.
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def conv1d(
    x: Float[Array, "length channels"], kernel: Float[Array, "taps channels features"], stride: int = 1
) -> Float[Array, "tokens features"]:
    """Folds each `stride` samples into the channels, so that patches are plain shifted copies."""
    (length, channels), taps = x.shape, len(kernel)
    tokens, shifts = -(-length // stride), -(-taps // stride)
    before = max(taps - stride, 0) // 2
    folded = jnp.pad(x, ((before, (tokens + shifts - 1) * stride - length - before), (0, 0)))
    folded = folded.reshape(-1, stride * channels)
    patches = jnp.concatenate([folded[shift : shift + tokens] for shift in range(shifts)], axis=-1)
    kernel = jnp.pad(kernel, ((0, shifts * stride - taps), (0, 0), (0, 0)))
    return patches @ kernel.reshape(-1, kernel.shape[-1])


def conv2d(
    x: Float[Array, "images height width channels"], kernel: Float[Array, "k k channels features"], stride: int = 1
) -> Float[Array, "images rows columns features"]:
    padding = jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], (stride, stride), "SAME")
    padded = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    height, width = x.shape[1:3]
    offsets = itertools.product(range(len(kernel)), repeat=2)
    patches = jnp.concatenate([padded[:, i : i + height : stride, j : j + width : stride] for i, j in offsets], axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*patches.shape[:3], -1)


class Conv1D(nn.Module):
    features: int
    taps: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "length channels"]) -> Float[Array, "tokens features"]:
        kernel = self.param("kernel", nn.initializers.he_normal(), (self.taps, x.shape[-1], self.features))
        return conv1d(x, kernel, self.stride) + self.param("bias", nn.initializers.zeros, (self.features,))[None]


class Conv2D(nn.Module):
    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "images height width channels"]) -> Float[Array, "images rows columns features"]:
        shape = (self.size, self.size, x.shape[-1], self.features)
        y = conv2d(x, self.param("kernel", nn.initializers.lecun_normal(), shape), self.stride)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return (y.reshape(-1, self.features) + bias[None]).reshape(y.shape)  # as a matrix, XLA vectorises what follows
