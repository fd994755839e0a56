"""Convolution layers with "same" padding, on the kernels in `ops`."""

import itertools
from collections.abc import Callable, Sequence

import flax.linen as nn
from jaxtyping import Array, Float

from mwrjax.ops.convolution import Layer, Map, conv1d, conv2d, narrow_relu_layers
from mwrjax.ops.sequential import one_at_a_time


class Conv1D(nn.Module):
    """To `features` channels, over `taps` samples, at every `stride`-th."""

    features: int
    taps: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "length channels"]) -> Float[Array, "tokens features"]:
        kernel = self.param("kernel", nn.initializers.he_normal(), (self.taps, x.shape[-1], self.features))
        return conv1d(x, kernel, self.stride) + self.param("bias", nn.initializers.zeros, (self.features,))[None]


class Conv2D(nn.Module):
    """To `features` channels, over `size` x `size` pixels, at every `stride`-th."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "images height width channels"]) -> Float[Array, "images rows columns features"]:
        shape = (self.size, self.size, x.shape[-1], self.features)
        y = conv2d(x, self.param("kernel", nn.initializers.lecun_normal(), shape), self.stride)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return (y.reshape(-1, self.features) + bias[None]).reshape(y.shape)  # as a matrix, XLA vectorises what follows


class _Weights3x3(nn.Module):
    channels: int
    features: int

    @nn.compact
    def __call__(self) -> Layer:
        kernel = self.param("kernel", nn.initializers.he_normal(), (3, 3, self.channels, self.features))
        return kernel, self.param("bias", nn.initializers.zeros, (self.features,))


def narrow_conv_stack(
    x: Map, widths: Sequence[int], then: Callable[[Map], Array], unread: int = 0, in_turn: bool = False
) -> Array:
    """3 x 3 convolutions with ReLU, as layers of the calling module.

    Args:
        x: A map that is a few columns wide.
        widths: Each layer's channels.
        then: Reduces the last layer's map.
        unread: The last columns, which `then` ignores and the last layer therefore skips.
        in_turn: Takes a batch's examples one by one on a CPU. For a model whose later layers need the whole batch.
    """

    def stack(layers: list[Layer], x: Map) -> Array:
        return then(narrow_relu_layers(layers, x, unread))

    sizes = itertools.pairwise((x.shape[2], *widths))
    layers = [_Weights3x3(*size, name=f"conv_{index}")() for index, size in enumerate(sizes)]
    return (one_at_a_time(stack) if in_turn else stack)(layers, x)
