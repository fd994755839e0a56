"""The four other detectors of the C-CLA paper's section 5.2. Each reads one window of rows, and no matrices."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mwrjax.components import Size
from mwrjax.models.baselines.recurrent import LSTM
from mwrjax.models.ccla import Reconstruction
from mwrjax.models.layers import Conv1D
from mwrjax.models.ms_informer import InformerLayer

Window = Float[Array, "rows channels"]
Scalar = Float[Array, ""]


class WindowDetector(nn.Module):
    """Subclasses define `reconstruct` for one window: each channel's error, and the loss."""

    sequence: int
    epoch: float | Scalar = 1.0

    def reconstruct(self, x: Window) -> tuple[Float[Array, "channels"], Scalar]:
        raise NotImplementedError

    def noise(self, shape: tuple[int, ...], like: Array) -> Array:
        """Standard normal in training, and zero in evaluation."""
        if not self.has_rng("dropout"):
            return jnp.zeros(shape, like.dtype)
        return jax.random.normal(self.make_rng("dropout"), shape, like.dtype)

    def __call__(self, frames: Float[Array, "frames rows channels"]) -> Reconstruction:
        each = nn.vmap(
            type(self).reconstruct, variable_axes={"params": None}, split_rngs={"params": False, "dropout": True}
        )
        return Reconstruction(*each(self, frames[self.sequence - 1 :]))


def _hidden(x: Array, *widths: int) -> Array:
    for width in widths:
        x = nn.relu(nn.Dense(width)(x))
    return x


def _gaussian(x: Array, size: int) -> tuple[Array, Array]:
    return nn.Dense(size)(x), nn.softplus(nn.Dense(size)(x)) + 1e-2


class Donut(WindowDetector):
    """A dense VAE on the flattened window, scored by the likelihood of its last row."""

    @nn.compact
    def reconstruct(self, x: Window) -> tuple[Array, Scalar]:
        mean, spread = _gaussian(_hidden(x.ravel(), 100, 100), 8)
        latent = mean + spread * self.noise((8,), x)
        level, scale = (part.reshape(x.shape) for part in _gaussian(_hidden(latent, 100, 100), x.size))
        surprise = 0.5 * ((x - level) / scale) ** 2 + jnp.log(scale / 1e-2)
        return surprise[-1], (surprise.sum() + jnp.sum(0.5 * (mean**2 + spread**2 - 1) - jnp.log(spread))) / x.size


def _encoded(x: Window, width: int) -> Float[Array, "codes width"]:
    return Conv1D(width, 4, stride=2)(nn.relu(Conv1D(32, 4, stride=2)(x)))


def _decoded(code: Float[Array, "codes width"], like: Window) -> Window:
    x = nn.relu(Conv1D(2 * 32, 3)(code)).reshape(-1, 32)
    return Conv1D(2 * like.shape[1], 3)(x).reshape(-1, like.shape[1])[: len(like)]


class CAEM(WindowDetector):
    """A convolutional autoencoder whose code and error are predicted by an attention Bi-LSTM and a linear model."""

    @nn.compact
    def reconstruct(self, x: Window) -> tuple[Array, Scalar]:
        code = _encoded(x, 8)
        error = (_decoded(code, x) - x) ** 2
        by_code = jnp.pad(error.mean(1), (0, 4 * len(code) - len(x))).reshape(-1, 4).mean(1, keepdims=True)
        features = jnp.concatenate([code, by_code], axis=1)
        past, last = features[:-1], features[-1]
        states = jnp.concatenate([LSTM(32)(past), LSTM(32)(past[::-1])[::-1]], axis=1)
        attended = nn.softmax(nn.Dense(1)(jnp.tanh(nn.Dense(32)(states)))[:, 0]) @ states
        missed = sum(jnp.mean((nn.Dense(len(last))(given) - last) ** 2) for given in (attended, past.ravel())) / 2

        def kernel(a: Array, b: Array) -> Scalar:
            return jnp.exp(-jnp.mean((a[:, None] - b[None]) ** 2, axis=-1)).mean()

        target = self.noise(code.shape, x)
        discrepancy = kernel(code, code) + kernel(target, target) - 2 * kernel(code, target)
        return error.mean(0) + missed, error.mean() + 1e-4 * discrepancy + missed


class AMSL(WindowDetector):
    """Seven versions of the window share an encoder and a global memory; each has its own memory and decoder."""

    @nn.compact
    def reconstruct(self, x: Window) -> tuple[Array, Scalar]:
        smooth = (jnp.concatenate([x[:1], x[:-1]]) + x + jnp.concatenate([x[1:], x[-1:]])) / 3
        shuffled = x[np.concatenate([np.array_split(np.arange(len(x)), 4)[part] for part in (2, 0, 3, 1)])]
        fixed_noise = np.random.RandomState(0).normal(size=x.shape).astype(x.dtype)
        noisy = x + 0.05 * (self.noise(x.shape, x) if self.has_rng("dropout") else fixed_noise)
        versions = jnp.stack([x, noisy, -x, x[::-1], shuffled, 1.5 * x, smooth])
        codes = nn.vmap(_Coder, variable_axes={"params": None}, split_rngs={"params": False})()(versions)
        named = nn.log_softmax(nn.Dense(len(versions))(nn.relu(codes).reshape(len(versions), -1)))
        common = _recalled(codes, self.param("memory", nn.initializers.normal(1.0), (50, codes.shape[-1])))
        decoders = nn.vmap(_VersionDecoder, variable_axes={"params": 0}, split_rngs={"params": True})()
        error = (decoders(codes, common, versions) - versions) ** 2
        return error.mean((0, 1)), error.mean() - 0.01 * jnp.diagonal(named).mean()


def _recalled(code: Array, memory: Float[Array, "slots width"]) -> Array:
    return nn.softmax(code @ memory.T / np.sqrt(memory.shape[1]).item()) @ memory


class _Coder(nn.Module):
    @nn.compact
    def __call__(self, x: Window) -> Float[Array, "codes width"]:
        return _encoded(x, 16)


class _VersionDecoder(nn.Module):
    @nn.compact
    def __call__(self, code: Array, common: Array, like: Window) -> Window:
        own = _recalled(code, self.param("memory", nn.initializers.normal(1.0), (50, code.shape[-1])))
        blend = nn.sigmoid(self.param("blend", nn.initializers.zeros, (2,)))
        return _decoded(blend[0] * common + blend[1] * own, like)


class TranAD(WindowDetector):
    """Two passes through a transformer. The second is told where the first went wrong.

    Args:
        width: The features of a token.
    """

    width: Size = 32

    @nn.compact
    def reconstruct(self, x: Window) -> tuple[Array, Scalar]:
        embed, encoder = nn.Dense(self.width), InformerLayer(feed_forward=16, sparse=False)
        position = self.param("position", nn.initializers.normal(0.1), (len(x), self.width))
        focus, errors = jnp.zeros_like(x), []
        for _ in range(2):
            memory = encoder(embed(jnp.concatenate([x, focus], axis=1)) + position)
            query = nn.Dense(self.width)(x[-1:])
            y = nn.LayerNorm()(query + nn.MultiHeadDotProductAttention(4)(query, memory))
            y = nn.LayerNorm()(y + nn.Dense(self.width)(_hidden(y, 16)))
            focus = (nn.sigmoid(nn.Dense(x.shape[1])(y)) - x) ** 2
            errors.append(focus[-1])
        return (errors[0] + errors[1]) / 2, (errors[0] / self.epoch + errors[1] * (1 - 1 / self.epoch)).mean()
