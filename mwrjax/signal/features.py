"""Z-scoring and the ten features of the 1D-CNN paper, sections 3.2 and 3.3."""

import jax.numpy as jnp
from jaxtyping import Array, Float

Samples = Float[Array, "length"]

FEATURE_NAMES = (
    "max",
    "min",
    "mean",
    "rms",
    "skewness",
    "kurtosis",
    "dynamic_range_db",
    "crest_factor_db",
    "duration",
    "autocorrelation_time",
)


def centred(x: Samples) -> Samples:
    """Minus its mean. Subtracting a sample first makes a constant exactly zero, at any offset."""
    x = x - x[0]
    return x - x.mean()


def z_score(x: Samples) -> Samples:
    """Eq. 11. A constant gives zeros."""
    x = centred(x)
    sigma = jnp.sqrt(jnp.mean(x**2))
    return x / jnp.where(sigma > 0, sigma, 1)


def autocorrelation(x: Samples) -> Samples:
    """Eq. 2, for every lag from 0. A constant gives zeros."""
    size = 1 << (2 * len(x) - 1).bit_length()
    spectrum = jnp.fft.rfft(z_score(x), size)
    return jnp.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[: len(x)] / len(x)


def _decibels(peak: Float[Array, ""], reference: Float[Array, ""]) -> Float[Array, ""]:
    defined = (peak > 0) & (reference > 0)
    return jnp.where(defined, 20 * (jnp.log10(peak) - jnp.log10(reference)), 0)


def ten_features(
    x: Samples, rate_hz: float | Float[Array, ""] = 1.0, level: float | Float[Array, ""] = 0.0
) -> Float[Array, "10"]:
    """The features in the order of `FEATURE_NAMES`; one that a constant leaves undefined is 0.

    The paper does not define the autocorrelation time. Here it is the first lag at which Eq. 2 falls below 1/e.
    A signal on a large offset keeps its precision if it is given as `x` about a `level`.
    """
    z, sigma = z_score(x), jnp.sqrt(jnp.mean(centred(x) ** 2))
    lag = jnp.argmax(autocorrelation(x) < 1 / jnp.e).astype(x.dtype)
    x += level
    magnitude = jnp.abs(x)
    peak = magnitude.max()
    return jnp.stack(
        [
            x.max(),
            x.min(),
            x.mean(),
            jnp.sqrt(jnp.mean(x**2)),
            jnp.mean(z**3),  # Eq. 12
            jnp.mean(z**4),  # Eq. 13
            _decibels(peak, jnp.where(magnitude > 0, magnitude, peak).min()),  # Eq. 14
            _decibels(peak, sigma),  # Eq. 15
            jnp.asarray(len(x) / rate_hz, x.dtype),
            lag / rate_hz,
        ]
    )
