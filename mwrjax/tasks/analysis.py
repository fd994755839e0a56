"""The signal analysis of the 1D-CNN paper's sections 2 and 3, for any recording."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mwrjax.data import limits
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import open_recording
from mwrjax.data.windows import from_records, into_records
from mwrjax.files import atomic, csv_bytes, refuse_overwriting, write_csv
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.signal import quality
from mwrjax.signal.features import FEATURE_NAMES
from mwrjax.tasks import transforms

OUTPUTS = ("features.csv", "denoised.csv", "report.html")
REPORTED_CHANNELS = 4

Trace = Float[np.ndarray, "samples"]

_LINE_DB = 10  # above the neighbouring spectrum
_BROAD_LINE_DB = 6  # the strand wave's line is smeared by changes of speed
_MOST_LAGS = 4000
_STFT_COLUMNS = 600


@dataclasses.dataclass(frozen=True)
class Denoising:
    wavelet: str = "haar"
    level: int = 12
    record: int = 8000


class ChannelAnalysis(NamedTuple):
    name: str
    trace: Trace
    denoised: Trace
    features: Float[np.ndarray, "10"]  # the median over the records
    amplitudes: Float[np.ndarray, "bins"]  # Eq. 1, from 0 to the Nyquist frequency
    autocorrelation: Float[np.ndarray, "lags"]  # Eq. 2
    stft_db: Float[np.ndarray, "frequencies times"]  # Eq. 3
    psd: Float[np.ndarray, "frequencies"]  # Eq. 4, by Welch's method
    findings: list[str]


class Analysis(NamedTuple):
    source: str
    unit: str
    rate_hz: float | None
    denoising: Denoising
    channels: list[ChannelAnalysis]
    notices: list[str]


def _power_frames(x: Trace, size: int) -> Iterator[Float[np.ndarray, "frames frequencies"]]:
    """Periodograms of Hamming windows that overlap by half, per unit of normalised frequency."""
    taper = np.hamming(size + 1)[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(x, size)[:: size // 2]
    for part in np.array_split(frames, min(len(frames), _STFT_COLUMNS)):
        yield 2 * np.abs(np.fft.rfft((part - part.mean(1, keepdims=True)) * taper)) ** 2 / (taper @ taper)


def _frame_size(length: int, frames: int, longest: int) -> int:
    return int(np.clip(1 << (max(length // frames, 1).bit_length() - 1), 8, longest))


def _tones(
    psd: Float[np.ndarray, "frequencies"], rate_hz: float | None, speed_m_s: float | None, unit: str
) -> list[str]:
    import scipy.ndimage

    if not rate_hz:
        return ["Mains hum and the strand wave cannot be looked for without the sample rate."]
    hz, level = np.linspace(0, rate_hz / 2, len(psd)), 10 * np.log10(psd + 1e-300)
    excess = level - scipy.ndimage.median_filter(level, 41, mode="mirror")
    peaks = np.flatnonzero(
        (level == scipy.ndimage.maximum_filter1d(level, 7)) & (excess >= _BROAD_LINE_DB) & (hz > 3 * hz[1])
    )
    findings, tolerance = [], max(hz[1], 0.5)

    def amplitude(peak: int | np.integer) -> str:
        return f"{np.sqrt(2 * psd[max(peak - 3, 0) : peak + 4].sum() * hz[1]):.3g} {unit}".strip()

    for mains in (50, 60):
        if hum := [peak for peak in peaks if abs(hz[peak] - mains) <= tolerance and excess[peak] >= _LINE_DB]:
            findings.append(f"Mains hum at {mains} Hz, with an amplitude of about {amplitude(hum[0])}.")
            peaks = peaks[np.abs(hz[peaks] - mains * np.round(hz[peaks] / mains).clip(1)) > 2 * tolerance]
    low, high = (speed_m_s / 0.2, speed_m_s / 0.005) if speed_m_s else (1, 200)  # strands lie 5 to 200 mm apart
    if len(peaks := peaks[(hz[peaks] >= low) & (hz[peaks] <= high)]):
        peak = peaks[level[peaks].argmax()]
        period = f", one period in {1000 * speed_m_s / hz[peak]:.1f} mm" if speed_m_s else ""
        findings.append(
            f"A steady wave at {hz[peak]:.1f} Hz{period}, with an amplitude of about {amplitude(peak)}. "
            "On a rope this is the strand wave."
        )
    return findings


def _faults(x: Trace, rate_hz: float | None) -> list[str]:
    findings = []
    for name, mask in (("Clipping", quality.clipping(x)), ("Dropouts", quality.dropouts(x))):
        if len(spans := quality.runs(mask)):
            first = f"{spans[0, 0] / rate_hz:.3f} s" if rate_hz else f"sample {spans[0, 0]:,}"
            findings.append(f"{name} in {len(spans):,} place(s) and {mask.sum():,} samples, first at {first}.")
    return findings


def _described(
    name: str,
    x: Trace,
    filled: Trace,
    denoised: Trace,
    features: np.ndarray,
    rate_hz: float | None,
    speed_m_s: float | None,
    unit: str,
) -> ChannelAnalysis:
    import scipy.fft

    centred = (filled - filled.mean()).astype(np.float32)
    lags = min(len(x) // 2, _MOST_LAGS)
    size = 2 * scipy.fft.next_fast_len((len(x) + lags + 1) // 2, real=True)
    spectrum = np.abs(scipy.fft.rfft(centred, size))
    covariance = scipy.fft.irfft((spectrum / len(x)) ** 2, size)[:lags]
    stft = np.array([part.mean(0) for part in _power_frames(centred, _frame_size(len(x), 32, 256))]).T / (rate_hz or 1)
    sums = [(part.sum(0), len(part)) for part in _power_frames(centred, _frame_size(len(x), 4, 4096))]
    psd = np.sum([total for total, _ in sums], axis=0) / sum(count for _, count in sums) / (rate_hz or 1)
    findings = _faults(x, rate_hz) + _tones(psd, rate_hz, speed_m_s, unit)
    autocorrelation = covariance / (covariance[0] or 1)
    return ChannelAnalysis(
        name,
        x,
        denoised,
        np.median(features, axis=0),
        2 * spectrum / len(x),
        autocorrelation,
        10 * np.log10(stft + 1e-30),
        psd,
        findings,
    )


def analyze_file(
    source: Path, output: Path, options: ReadOptions, denoising: Denoising, speed_m_s: float | None
) -> Analysis:
    refuse_overwriting([output / name for name in OUTPUTS], [source])
    with collected_notices() as notices:
        stream = open_recording(source, dataclasses.replace(options, channel=options.channel or ("all",)))
        samples, rate_hz = stream.whole(), stream.rate_hz
        if np.count_nonzero(~np.isnan(samples), axis=0).min() < 2 * limits.SHORTEST_WINDOW:
            raise UserError(
                f"{source} has a channel of fewer than {2 * limits.SHORTEST_WINDOW} samples: use a longer recording."
            )
        if not rate_hz:
            notice(f"{source} does not give its sample rate, so times are in samples: pass --rate_hz for seconds.")
        transforms.note_fewer_levels(min(denoising.record, len(samples)), denoising.wavelet, denoising.level)
        if samples.shape[1] > REPORTED_CHANNELS:
            notice(
                f"The report draws the first {REPORTED_CHANNELS} channels; the tables hold all. "
                "Choose others with --channel."
            )
    names = stream.channels or [str(index) for index in range(samples.shape[1])]
    channels: list[ChannelAnalysis] = []
    cleaned, tables = [], []
    for name, x in zip(names, samples.T, strict=True):
        filled = quality.bridged(x, np.isnan(x))
        starts, records = into_records(filled, denoising.record)
        features = transforms.features(records, rate_hz or 1)
        denoised = from_records(starts, transforms.denoised(records, "denoised", denoising.wavelet, denoising.level))
        cleaned.append(np.where(np.isnan(x), np.nan, denoised))
        tables.append(features)
        if len(channels) < REPORTED_CHANNELS:
            channels.append(_described(name, x, filled, cleaned[-1], features, rate_hz, speed_m_s, stream.unit))

    columns = {"channel": np.repeat(names, len(starts)).tolist(), "start": np.tile(starts, len(names))}
    write_csv(output / "features.csv", columns | dict(zip(FEATURE_NAMES, np.concatenate(tables).T, strict=True)))
    with atomic(output / "denoised.csv") as file:
        for start in range(0, len(samples), 1 << 20):
            rows = np.arange(start, min(start + (1 << 20), len(samples)))
            time = ("time_s", rows / rate_hz) if rate_hz else ("sample", rows)
            file.write(
                csv_bytes(
                    [time, *((name, trace[rows]) for name, trace in zip(names, cleaned, strict=True))], header=not start
                )
            )
    return Analysis(stream.source, stream.unit, rate_hz, denoising, channels, notices)
