"""Convolutions with "same" padding, as patches times a matrix.

XLA's own CPU convolution is several times slower than its matrix product at these sizes, and its gradient
is far slower again inside a scan.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Map = Float[Array, "_rows _columns _channels"]
Kernel3x3 = Float[Array, "3 3 channels features"]
Layer = tuple[Float[Array, "3 3 _channels _features"], Float[Array, "_features"]]  # a kernel and its bias

_POINTS = (0, 1, -1, 0.5, -0.5, 2, -2)
_TOOM_COOK_CHANNELS = 16  # with fewer, its transforms cost more than it saves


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


def _banded(x: Map, kernel: Kernel3x3, kept: int) -> Map:
    """The columns fold into the channels and the kernel becomes a band matrix: more arithmetic, in one wide product."""
    rows, columns, _ = x.shape
    band = np.stack([np.eye(columns, kept, k=1 - tap) for tap in range(3)]).astype(x.dtype)
    folded = jnp.einsum("rtcf,tio->ricof", kernel, band).reshape(3, x[0].size, -1)
    return conv1d(x.reshape(rows, -1), folded).reshape(rows, kept, -1)


def _toom_cook(x: Map, kernel: Kernel3x3, kept: int) -> Map:
    """Across the columns, as a product of polynomials: `kept` + 2 products where the band matrix has `kept` squared."""
    rows, columns, _ = x.shape
    powers = np.vander(_POINTS[: kept + 2], increasing=True)
    spread = np.linalg.inv(powers).T[:, 1 : 1 + columns].astype(x.dtype)  # the padding's columns are zero
    at_points = spread @ jnp.pad(x.swapaxes(0, 1), ((0, 0), (1, 1), (0, 0))).reshape(columns, -1)
    at_points = at_points.reshape(kept + 2, rows + 2, -1)
    patches = jnp.concatenate([at_points[:, shift : shift + rows] for shift in range(3)], axis=-1)
    kernel = jnp.einsum("pt,rtcf->prcf", powers[:, :3].astype(x.dtype), kernel)
    products = patches @ kernel.reshape(kept + 2, -1, kernel.shape[-1])
    return (powers[:, :kept].T.astype(x.dtype) @ products.reshape(kept + 2, -1)).reshape(kept, rows, -1).swapaxes(0, 1)


def narrow_conv2d(x: Map, kernel: Kernel3x3, kept: int) -> Map:
    """The first `kept` columns of a 3 x 3 convolution of a map a few columns wide: all, or all but the last.

    Toom-Cook magnifies rounding, so it is only for a CPU's true float32.
    """
    banded, toom_cook = (functools.partial(method, kept=kept) for method in (_banded, _toom_cook))
    if x.dtype == jnp.bfloat16 or x.shape[2] < _TOOM_COOK_CHANNELS or kept + 2 > len(_POINTS):
        return banded(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=toom_cook, default=banded)


def narrow_relu_layers(layers: Sequence[Layer], x: Map, unread: int) -> Map:
    """3 x 3 convolutions with ReLU. The last of the `layers` skips the `unread` last columns of `x`."""
    columns = x.shape[1]
    for index, (kernel, bias) in enumerate(layers, start=1):
        x = jax.nn.relu(narrow_conv2d(x, kernel, columns - unread * (index == len(layers))) + bias[None, None])
    return x
