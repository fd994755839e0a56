"""The four autoencoders that the C-CLA paper compares with in its section 5.2. They read the same MSCM frames."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.components import Size
from mwrjax.models.baselines.recurrent import LSTM
from mwrjax.models.ccla import Decoder, Encoder, Images, Levels, Reconstruction, matrix_error
from mwrjax.models.conv_lstm import ConvLSTM
from mwrjax.models.layers import Conv2D


def _summary(frames: Images, sequence: int, width: int) -> Float[Array, "sequences width"]:
    """An LSTM's last state over each sequence of flattened frames."""
    flat, count = nn.Dense(width)(frames.reshape(len(frames), -1)), len(frames) - sequence + 1
    return LSTM(width)(jnp.stack([flat[offset : offset + count] for offset in range(sequence)]))[-1]


def _shaped_like(x: Float[Array, "sequences width"], images: Images) -> Images:
    return nn.Dense(images[0].size)(x).reshape(-1, *images.shape[1:])


def _decoded(code: Images, frames: Images, widths: tuple[int, ...]) -> Reconstruction:
    return matrix_error(frames, Decoder(widths, frames.shape[1], frames.shape[-1])([*[None] * (len(widths) - 1), code]))


class CNNAutoencoder(nn.Module):
    """Convolutions over the last frame of each `sequence`.

    Args:
        widths: The channels of each convolution.
    """

    sequence: int
    widths: Levels = (16, 32, 32, 32)

    @nn.compact
    def __call__(self, frames: Images) -> Reconstruction:
        return _decoded(Encoder(self.widths)(frames[self.sequence - 1 :])[-1], frames, self.widths)


class LSTMAutoencoder(nn.Module):
    """An LSTM over each `sequence` of flattened frames.

    Args:
        width: The features of the LSTM.
    """

    sequence: int
    width: Size = 64

    @nn.compact
    def __call__(self, frames: Images) -> Reconstruction:
        return matrix_error(frames, _shaped_like(_summary(frames, self.sequence, self.width), frames))


class CNNLSTMAutoencoder(nn.Module):
    """An LSTM over each `sequence` of convolved frames.

    Args:
        widths: The channels of each convolution.
        width: The features of the LSTM.
    """

    sequence: int
    widths: Levels = (16, 32, 32, 32)
    width: Size = 64

    @nn.compact
    def __call__(self, frames: Images) -> Reconstruction:
        code = Encoder(self.widths)(frames)[-1]
        return _decoded(_shaped_like(_summary(code, self.sequence, self.width), code), frames, self.widths)


class ConvLSTMAutoencoder(nn.Module):
    """One ConvLSTM over each `sequence` of frames.

    Args:
        width: The features of the LSTM.
    """

    sequence: int
    width: Size = 16

    @nn.compact
    def __call__(self, frames: Images) -> Reconstruction:
        return matrix_error(frames, Conv2D(frames.shape[-1], 3)(ConvLSTM(self.width, self.sequence, size=3)(frames)))
