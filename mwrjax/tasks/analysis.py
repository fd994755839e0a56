"""The signal analysis of the 1D-CNN paper's sections 2 and 3, for any recording."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mwrjax.data import limits
from mwrjax.data.account import account_lines, collected_account, exit_status
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import Stream, open_recording
from mwrjax.data.windows import from_records, into_records
from mwrjax.files import atomic, csv_bytes, refuse_overwriting, result_folder, write_csv, write_json
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.ops import transforms
from mwrjax.signal import quality, wavelets
from mwrjax.signal.features import FEATURE_NAMES

OUTPUTS = ("features.csv", "denoised.csv", "report.html", "summary.json")
REPORTED_CHANNELS = 4

Trace = Float[np.ndarray, "samples"]

_LINE_DB = 10  # above the neighbouring spectrum
_BROAD_LINE_DB = 6  # the strand wave's line is smeared by changes of speed
_LEAST_SHARE = 1e-4  # of the signal's spread: a weaker line is rounding
_STRAND_PERIODS_M = 0.005, 0.2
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
    unit: str


class Sampling(NamedTuple):
    rate_hz: float | None
    speed_m_s: float | None
    position: Trace | None  # of each sample, from the recording's own column
    position_unit: str  # "m", or "counts" where the column does not say

    @property
    def per_metre(self) -> float | None:
        """Samples in a metre of rope, on average."""
        if self.rate_hz and self.speed_m_s:
            return self.rate_hz / self.speed_m_s
        if self.position is None or self.position_unit != "m" or not (length := np.ptp(self.position)):
            return None
        return (len(self.position) - 1) / float(length)

    @property
    def rate(self) -> float:
        """Samples in one `unit`: spectra are against time or, without a rate, against distance."""
        return self.rate_hz or self.per_metre or 1

    @property
    def unit(self) -> str:
        return "s" if self.rate_hz else "m" if self.per_metre else "samples"

    def place(self, sample: int) -> str:
        if self.position is not None:
            return f"{self.position[sample]:,.3f} {self.position_unit}"
        return f"{sample / self.rate_hz:.3f} s" if self.rate_hz else f"sample {sample:,}"


class Analysis(NamedTuple):
    source: str
    sampling: Sampling
    denoising: Denoising
    channels: list[ChannelAnalysis]
    notices: list[str]
    exit_status: int
    headline: tuple[str, str] = ("", "")  # of the report


def _power_frames(x: Trace, size: int) -> Iterator[Float[np.ndarray, "frames frequencies"]]:
    """Periodograms of Hamming windows that overlap by half, per unit of normalised frequency."""
    taper = np.hamming(size + 1)[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(x, size)[:: size // 2]
    for part in np.array_split(frames, min(len(frames), _STFT_COLUMNS)):
        yield 2 * np.abs(np.fft.rfft((part - part.mean(1, keepdims=True)) * taper)) ** 2 / (taper @ taper)


def _frame_size(length: int, frames: int, longest: int) -> int:
    return int(np.clip(1 << (max(length // frames, 1).bit_length() - 1), 8, longest))


def _tones(psd: Float[np.ndarray, "frequencies"], least: float, sampling: Sampling, unit: str) -> list[str]:
    """Lines of the spectrum whose amplitude exceeds `least`."""
    import scipy.ndimage

    rate_hz, per_metre = sampling.rate_hz, sampling.per_metre
    if not rate_hz and not per_metre:
        return ["Mains hum and the strand wave cannot be looked for without the sample rate."]
    hz, level = np.linspace(0, sampling.rate / 2, len(psd)), 10 * np.log10(psd + 1e-300)
    excess = level - scipy.ndimage.median_filter(level, 41, mode="mirror")
    amplitude = np.sqrt(2 * np.convolve(psd, np.ones(7))[3:-3] * hz[1])
    is_peak = (level == scipy.ndimage.maximum_filter1d(level, 7)) & (excess >= _BROAD_LINE_DB) & (amplitude > least)
    peaks = np.flatnonzero(is_peak & (hz > 3 * hz[1]))
    findings, tolerance = [], max(hz[1], 0.5)

    def size(peak: int | np.integer) -> str:
        return f"with an amplitude of about {amplitude[peak]:.3g} {unit}".strip()

    for mains in (50, 60) if rate_hz else ():
        if hum := [peak for peak in peaks if abs(hz[peak] - mains) <= tolerance and excess[peak] >= _LINE_DB]:
            findings.append(f"Mains hum at {mains} Hz, {size(hum[0])}.")
            peaks = peaks[np.abs(hz[peaks] - mains * np.round(hz[peaks] / mains).clip(1)) > 2 * tolerance]
    speed = sampling.rate / per_metre if per_metre else None
    high, low = (speed / period for period in _STRAND_PERIODS_M) if speed else (200, 1)
    if len(peaks := peaks[(hz[peaks] >= low) & (hz[peaks] <= high)]):
        peak = peaks[level[peaks].argmax()]
        frequency = f" at {hz[peak]:.1f} Hz" if rate_hz else ""
        period = f", one period in {1000 * speed / hz[peak]:.1f} mm" if speed else ""
        findings.append(f"A steady wave{frequency}{period}, {size(peak)}. On a rope this is the strand wave.")
    return findings


def _faults(x: Trace, sampling: Sampling) -> list[str]:
    findings = []
    for name, mask in (("Clipping", quality.clipping(x)), ("Dropouts", quality.dropouts(x))):
        if len(spans := quality.runs(mask)):
            first = sampling.place(spans[0, 0])
            findings.append(f"{name} in {len(spans):,} place(s) and {mask.sum():,} samples, first at {first}.")
    return findings


def _described(
    name: str, x: Trace, filled: Trace, denoised: Trace, features: np.ndarray, sampling: Sampling, unit: str
) -> ChannelAnalysis:
    import scipy.fft

    centred = (filled - filled.mean()).astype(np.float32)
    lags = min(len(x) // 2, _MOST_LAGS)
    size = 2 * scipy.fft.next_fast_len((len(x) + lags + 1) // 2, real=True)
    spectrum = np.abs(scipy.fft.rfft(centred, size))
    covariance = scipy.fft.irfft((spectrum / len(x)) ** 2, size)[:lags]
    stft = np.array([part.mean(0) for part in _power_frames(centred, _frame_size(len(x), 32, 256))]).T / sampling.rate
    sums = [(part.sum(0), len(part)) for part in _power_frames(centred, _frame_size(len(x), 4, 4096))]
    psd = np.sum([total for total, _ in sums], axis=0) / sum(count for _, count in sums) / sampling.rate
    least = max(_LEAST_SHARE * float(centred.std()), 1e-12 * float(np.abs(filled).max()))
    findings = _faults(x, sampling) + _tones(psd, least, sampling, unit)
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
        unit,
    )


def _sampling(stream: Stream, position: Trace | None, speed_m_s: float | None) -> Sampling:
    if position is not None:
        position = quality.bridged(position, np.isnan(position)) * (stream.metres_per_count or 1)
    moves = position is not None and np.ptp(position) > 0
    return Sampling(
        stream.rate_hz, speed_m_s, position if moves else None, "m" if stream.metres_per_count else "counts"
    )


def _write_denoised(path: Path, traces: list[tuple[str, Trace]], sampling: Sampling) -> None:
    count = len(traces[0][1])
    if sampling.position is not None:
        traces = [*traces, (f"position_{sampling.position_unit}", sampling.position)]
    with atomic(path) as file:
        for start in range(0, count, 1 << 20):
            rows = np.arange(start, min(start + (1 << 20), count))
            time = ("time_s", rows / sampling.rate_hz) if sampling.rate_hz else ("sample", rows)
            file.write(csv_bytes([time, *((name, trace[rows]) for name, trace in traces)], header=not start))


def analyze_file(
    source: Path,
    output: Path,
    options: ReadOptions,
    denoising: Denoising,
    speed_m_s: float | None,
    report: Callable[[Path, Analysis], tuple[str, str]] = lambda *_: ("", ""),
) -> Analysis:
    """Writes the tables, the summary and what `report` writes, as one whole."""
    wavelets.require_orthonormal(denoising.wavelet)
    refuse_overwriting([output / name for name in OUTPUTS], [source])
    with collected_notices() as notices, collected_account() as account:
        stream = open_recording(source, dataclasses.replace(options, channel=options.channel or ("all",)))
        samples, position = stream.loaded()
        if np.count_nonzero(~np.isnan(samples), axis=0).min() < 2 * limits.SHORTEST_WINDOW:
            raise UserError(
                f"{source} has a channel of fewer than {2 * limits.SHORTEST_WINDOW} samples: use a longer recording."
            )
        sampling = _sampling(stream, position, speed_m_s)
        if sampling.unit == "samples":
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
    for name, x, unit in zip(names, samples.T, stream.units, strict=True):
        filled = quality.bridged(x, np.isnan(x))
        starts, records = into_records(filled, denoising.record)
        features = transforms.features(records, sampling.rate_hz or 1)
        denoised = from_records(starts, transforms.denoised(records, "denoised", denoising.wavelet, denoising.level))
        cleaned.append((name, np.where(np.isnan(x), np.nan, denoised)))
        tables.append(features)
        if len(channels) < REPORTED_CHANNELS:
            channels.append(_described(name, x, filled, cleaned[-1][1], features, sampling, unit))

    status = exit_status(account)
    analysis = Analysis(stream.source, sampling, denoising, channels, notices + account_lines(account), status)
    columns = {"channel": np.repeat(names, len(starts)).tolist(), "start": np.tile(starts, len(names))}
    summary = {"channels": names, "samples": len(samples), "rate_hz": sampling.rate_hz, "exit_status": status}
    with result_folder(output, OUTPUTS) as staged:
        write_csv(staged / "features.csv", columns | dict(zip(FEATURE_NAMES, np.concatenate(tables).T, strict=True)))
        _write_denoised(staged / "denoised.csv", cleaned, sampling)
        write_json(staged / "summary.json", summary | {"account": account, "notices": notices})
        return analysis._replace(headline=report(staged, analysis))
