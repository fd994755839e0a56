"""C-CLA, the convolutional and ConvLSTM autoencoder of its paper's section 3.3, with MSCRED's layer sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.models.conv_lstm import ConvLSTM
from mwrjax.models.convolution import Conv2D

Images = Float[Array, "_images _height _width _channels"]

KERNELS = (3, 3, 2, 2)
STRIDES = (1, 2, 2, 2)


class Reconstruction(NamedTuple):
    """What every anomaly network returns, with a row for each sequence in its run of frames."""

    error: Float[Array, "sequences ... channels"]
    loss: Float[Array, "sequences"]


def matrix_error(frames: Images, rebuilt: Images) -> Reconstruction:
    """The absolute error of each sequence's last frame, with the matrices first, and its mean as the loss."""
    error = jnp.abs(rebuilt - frames[-len(rebuilt) :]).transpose(0, 3, 1, 2)
    return Reconstruction(error, error.mean((1, 2, 3)))


class Encoder(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Images) -> list[Images]:
        levels = []
        for index, (width, size, stride) in enumerate(zip(self.widths, KERNELS, STRIDES, strict=False)):
            levels.append(x := nn.selu(Conv2D(width, size, stride, name=f"conv_{index}")(x)))
        return levels


class Deconv(nn.Module):
    """A transposed convolution: an ordinary one that gives stride x stride pixels for each of its own."""

    features: int
    size: int
    stride: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        images, height, width, _ = x.shape
        y = Conv2D(self.stride**2 * self.features, -(-self.size // self.stride), name="conv")(x)
        y = y.reshape(images, height, width, self.stride, self.stride, -1).transpose(0, 1, 3, 2, 4, 5)
        return y.reshape(images, height * self.stride, width * self.stride, -1)


class Decoder(nn.Module):
    """Mirrors the encoder. A level that is given joins the level below it on the way up."""

    widths: tuple[int, ...]
    side: int
    matrices: int

    @nn.compact
    def __call__(self, levels: Sequence[Images | None]) -> Images:
        x = levels[-1]
        assert x is not None
        for index in range(len(levels) - 1, 0, -1):
            side = -(-self.side // 2 ** (index - 1))
            x = Deconv(self.widths[index - 1], KERNELS[index], STRIDES[index], name=f"deconv_{index}")(x)
            x = nn.selu(x[:, :side, :side])  # an odd side was rounded up on the way down
            x = x if (level := levels[index - 1]) is None else jnp.concatenate([x, level], axis=-1)
        return Conv2D(self.matrices, KERNELS[0], name="output")(x)  # linear, since correlations reach -1


class CCLA(nn.Module):
    sequence: int
    widths: tuple[int, ...] = (32, 64, 128, 256)
    dropout: float = 0.5

    @nn.compact
    def __call__(self, frames: Float[Array, "frames side side matrices"]) -> Reconstruction:
        dropout = nn.Dropout(self.dropout, deterministic=not self.has_rng("example"), rng_collection="example")
        levels = Encoder(self.widths, name="encoder")(frames)
        hidden = [
            dropout(ConvLSTM(x.shape[-1], self.sequence, name=f"lstm_{index}")(x)) for index, x in enumerate(levels)
        ]
        return matrix_error(frames, Decoder(self.widths, frames.shape[1], frames.shape[-1], name="decoder")(hidden))
