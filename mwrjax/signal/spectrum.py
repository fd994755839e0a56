"""Spectra: a coarse one that tells one kind of signal from another, and a finer one that tells classes apart."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_BANDS = 7
_LONGEST_SEGMENT = 128
_FLOOR = 1e-4  # 40 dB below the mean: what lies deeper says more about the recorder than the machine


def band_levels(x: Float[Array, "length channels"]) -> Float[Array, "levels"]:
    """The log power of each channel in octaves down from the Nyquist frequency. The lowest band takes what is left."""
    spectrum = jnp.fft.rfft(x, axis=0)[1:]
    bins = len(spectrum)
    lowest = int(np.clip(np.log2(bins) - 2, 0, _BANDS - 1))
    band = np.minimum(np.log2(bins / np.arange(1, bins + 1)).astype(int), lowest)
    members = (band[None] == np.unique(band)[:, None]).astype(np.float32)
    power = jnp.matmul(members, spectrum.real**2 + spectrum.imag**2, precision="highest") / len(x) ** 2
    return jnp.log(power + 1e-8).ravel()


def log_spectrum(x: Float[Array, "length channels"]) -> Float[Array, "bins"]:
    """Welch's estimate for each channel of a scaled window. More channels get fewer bins each."""
    length, channels = x.shape
    segment = min(max(min(length // 4, _LONGEST_SEGMENT, 4 * _LONGEST_SEGMENT // channels), 4), length)
    starts = np.arange(0, length - segment + 1, max(segment // 4, 1))
    segments = x.T[:, starts[:, None] + np.arange(segment)]
    taper = np.hanning(segment + 1)[:-1].astype(np.float32)
    spectra = jnp.fft.rfft((segments - segments.mean(2, keepdims=True)) * taper[None, None])
    density = 2 * jnp.mean(spectra.real**2 + spectra.imag**2, axis=1) / np.sum(taper**2)
    return jnp.log(density + _FLOOR).ravel()
