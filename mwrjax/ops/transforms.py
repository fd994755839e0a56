"""The signal functions over whole batches of host rows. A row's offset is taken off in float64 first."""

import dataclasses

import numpy as np
from jaxtyping import Array, Float

from mwrjax.messages import notice
from mwrjax.ops.inference import map_rows
from mwrjax.signal import wavelets
from mwrjax.signal.correlation import mscm
from mwrjax.signal.features import ten_features

Batch = Float[np.ndarray, "windows samples"]

_WINDOWS_AT_ONCE = 4096


def _about_level(x: Batch) -> tuple[Batch, Float[np.ndarray, "windows"]]:
    level = x.mean(1, dtype=np.float64).astype(x.dtype)
    return np.subtract(x, level[:, None], out=np.empty(x.shape, np.float32)), level


def _chunk(x: Batch) -> int:
    return max(8192 // x.shape[1], 1)


@dataclasses.dataclass(frozen=True)
class Denoiser:
    output: str
    wavelet: str
    level: int

    def __call__(self, _: None, x: Float[Array, "samples"]) -> Float[Array, "samples"]:
        return wavelets.denoising_output(x, self.output, self.wavelet, self.level)


def note_fewer_levels(size: int, wavelet: str, level: int) -> None:
    if (usable := wavelets.usable_level(size, wavelet, level)) < level:
        notice(f"Records of {size} samples allow {usable} wavelet levels, not {level}.")


def denoised(x: Batch, output: str = "denoised", wavelet: str = "haar", level: int = 12) -> Batch:
    wavelets.require_orthonormal(wavelet)
    centred, offset = _about_level(x)
    result = map_rows(Denoiser(output, wavelet, level), None, centred, _chunk(x))
    return result + offset[:, None] if output == "denoised" else result


def _features(rate_hz: Float[Array, ""], row: tuple[Float[Array, "samples"], Float[Array, ""]]) -> Float[Array, "10"]:
    return ten_features(row[0], rate_hz, row[1])


def features(x: Batch, rate_hz: float = 1.0) -> Float[np.ndarray, "windows 10"]:
    centred, level = _about_level(x)
    return map_rows(_features, np.float32(rate_hz), (centred, level.astype(np.float32)), _chunk(x))


@dataclasses.dataclass(frozen=True)
class _Matrices:
    names: tuple[str, ...]

    def __call__(self, level: Float[Array, "channels"], window: Float[Array, "rows channels"]) -> Float[Array, "cells"]:
        return mscm(window, self.names, level).ravel()


def trailing_matrices(
    x: Float[np.ndarray, "rows channels"], window: int, hop: int, names: tuple[str, ...]
) -> Float[np.ndarray, "rows cells"]:
    centred, ends = (x - x[0]).astype(np.float32), np.arange(0, len(x), hop)
    parts = np.split(ends, np.arange(_WINDOWS_AT_ONCE, len(ends), _WINDOWS_AT_ONCE))
    windows = (centred.take(part[:, None] + np.arange(1 - window, 1), axis=0, mode="clip") for part in parts)
    matrices = np.concatenate([map_rows(_Matrices(names), x[0].astype(np.float32), each, 1) for each in windows])
    return matrices[np.arange(len(x)) // hop]
