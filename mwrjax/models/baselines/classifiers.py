"""Encoders of the baselines in the MS-Informer paper's Table 4. The paper gives no sizes, so these are ours."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.components import Size, Sizes
from mwrjax.models.baselines.recurrent import LSTM
from mwrjax.models.layers import Conv1D

Window = Float[Array, "length channels"]


def _convolved(x: Window, widths: tuple[int, ...]) -> Float[Array, "tokens width"]:
    """Each layer is a convolution and a max-pool, and shortens the window fourfold."""
    for index, width in enumerate(widths):
        x = nn.relu(Conv1D(width, taps=16 if index == 0 else 6, stride=2)(x))
        x = jnp.pad(x, ((0, len(x) % 2), (0, 0))).reshape(-1, 2, width).max(1)
    return x


def _pooled(x: Float[Array, "tokens width"]) -> Float[Array, "embedding"]:
    return jnp.concatenate([x.mean(0), x.max(0)])


class CNN(nn.Module):
    """A plain convolutional encoder.

    Args:
        widths: The channels of each layer.
    """

    widths: Sizes = (16, 32, 64)

    @nn.compact
    def __call__(self, window: Window) -> Float[Array, "embedding"]:
        self.sow("intermediates", "tokens", x := _convolved(window, self.widths))
        return _pooled(x)


class StackedLSTM(nn.Module):
    """LSTM layers, pooled over time.

    Args:
        widths: The channels of each layer.
        stride: The samples in one step. An LSTM does not learn across a thousand steps.
    """

    widths: Sizes = (48, 48)
    stride: Size = 32

    @nn.compact
    def __call__(self, window: Window) -> Float[Array, "embedding"]:
        x = jnp.pad(window, ((0, -len(window) % self.stride), (0, 0))).reshape(-1, self.stride * window.shape[-1])
        for width in self.widths:
            x = LSTM(width)(x)
        return _pooled(x)


class HCAE(nn.Module):
    """A convolutional autoencoder. Its reconstruction error joins the class loss, on unlabelled windows too.

    Args:
        widths: The channels of each layer.
    """

    widths: Sizes = (16, 32, 64)

    @nn.compact
    def __call__(self, window: Window) -> tuple[Float[Array, "embedding"], Float[Array, ""]]:
        x = code = _convolved(window, self.widths)
        for index, width in enumerate((*self.widths[-2::-1], window.shape[-1])):
            x = Conv1D(4 * width, taps=3)(jax.nn.relu(x) if index else x).reshape(-1, width)
        return _pooled(code), jnp.mean((x[: len(window)] - window) ** 2)
