"""Wavelet denoising with the SURE threshold (the 1D-CNN paper, section 3.1).

The transform equals PyWavelets' in its default, symmetric mode, and takes its filters from there.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pywt
from jaxtyping import Array, Float

from mwrjax.messages import UserError, choose, unknown

Samples = Float[Array, "length"]
Coefficients = Float[Array, "_coefficients"]

_MEDIAN_TO_SIGMA = 0.6745


def _filters(wavelet: str) -> pywt.Wavelet:
    if wavelet not in (names := pywt.wavelist(kind="discrete")):
        raise unknown("wavelet", wavelet, names)
    return pywt.Wavelet(wavelet)


def require_orthonormal(wavelet: str) -> None:
    """SURE takes white noise to stay white, and of one size, at every level. Other wavelets can amplify it."""
    filters = _filters(wavelet)
    if not np.allclose(filters.rec_lo, filters.dec_lo[::-1]):
        raise UserError(f"The wavelet {wavelet} is not orthonormal, as denoising needs: use haar, dbN, symN or coifN.")


def usable_level(length: int, wavelet: str, level: int) -> int:
    return min(level, pywt.dwt_max_level(length, _filters(wavelet).dec_len))


def _weighted(taps: Sequence[float], shifted: Sequence[Array]) -> Array:
    return sum((tap * part for tap, part in zip(taps[1:], shifted[1:], strict=True)), taps[0] * shifted[0])


def analyse(x: Samples, wavelet: str) -> tuple[Coefficients, Coefficients]:
    """One level of Eq. 5: the approximation and the detail."""
    filters = _filters(wavelet)
    taps = filters.dec_len
    count = (len(x) + taps - 1) // 2
    padded = jnp.pad(x, (taps - 2, 2 * count - len(x)), mode="symmetric")
    shifted = [padded[tap : tap + 2 * count - 1 : 2] for tap in reversed(range(taps))]
    return _weighted(filters.dec_lo, shifted), _weighted(filters.dec_hi, shifted)


def synthesise(approximation: Coefficients, detail: Coefficients, wavelet: str) -> Samples:
    filters = _filters(wavelet)
    half = filters.rec_len // 2
    count = len(detail) - half + 1
    shifted = [part[shift : shift + count] for part in (approximation, detail) for shift in reversed(range(half))]
    phases = [_weighted(filters.rec_lo[phase::2] + filters.rec_hi[phase::2], shifted) for phase in (0, 1)]
    return jnp.stack(phases, axis=-1).ravel()


def sorted_magnitudes(x: Coefficients) -> Coefficients:
    """Eq. 6 before squaring. Non-negative floats order as their bits do, and integers sort much faster on a CPU."""
    bits = jax.lax.bitcast_convert_type(jnp.abs(x), jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jax.lax.bitcast_convert_type(jnp.sort(bits, stable=False), x.dtype)


def sure_threshold(magnitudes: Coefficients, sigma: Float[Array, ""]) -> Float[Array, ""]:
    """Eq. 8 to 10 on sorted magnitudes, with f(k) where the paper prints f(N - k).

    The risk is multiplied through by N sigma^2, so a signal without noise divides nothing by zero.
    """
    energy = magnitudes**2
    k = jnp.arange(1, len(energy) + 1, dtype=energy.dtype)
    risk = jnp.cumsum(energy - 2 * sigma**2) + (len(energy) - k) * energy
    return jnp.where(sigma > 0, magnitudes[jnp.argmin(risk)], 0)


def denoise(x: Samples, wavelet: str = "haar", level: int = 12) -> Samples:
    """Soft-thresholds each level's details. A short signal gets fewer levels: see `usable_level`."""
    approximation, details, lengths = x, [], []
    for _ in range(usable_level(len(x), wavelet, level)):
        lengths.append(len(approximation))
        approximation, detail = analyse(approximation, wavelet)
        details.append(detail)
    if not details:
        return x
    magnitudes = [sorted_magnitudes(detail) for detail in details]
    finest = magnitudes[0]
    sigma = (finest[(len(finest) - 1) // 2] + finest[len(finest) // 2]) / 2 / _MEDIAN_TO_SIGMA
    sigma = jnp.where(sigma > jnp.finfo(x.dtype).eps * jnp.abs(x).max(), sigma, 0)  # rounding is no noise
    for detail, ordered, length in reversed(list(zip(details, magnitudes, lengths, strict=True))):
        threshold = sure_threshold(ordered, sigma)
        approximation = synthesise(approximation, detail - jnp.clip(detail, -threshold, threshold), wavelet)[:length]
    return approximation


OUTPUTS = {
    "denoised": lambda original, denoised: denoised,
    "residual": lambda original, denoised: original - denoised,
    "derivative": lambda original, denoised: jnp.diff(denoised, prepend=denoised[:1]),
}


def denoising_output(x: Samples, output: str, wavelet: str = "haar", level: int = 12) -> Samples:
    """One of the three readings of the paper's "differentiated operations"."""
    return choose("wavelet output", output, OUTPUTS)(x, denoise(x, wavelet, level))
