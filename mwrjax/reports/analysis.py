"""The report of `mwrjax analyze`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from mwrjax.reports import page
from mwrjax.reports.figures import BLUE, GREY, RED, draw_trace, figure, logarithmic
from mwrjax.reports.page import Block
from mwrjax.signal.features import FEATURE_NAMES
from mwrjax.tasks.analysis import Analysis, ChannelAnalysis, Sampling

_CLOSE_UP_SAMPLES = 2000
_SWING = 16  # samples: wider than a spike


def _label_positions(axes: Any, sampling: Sampling, shown: slice = slice(None)) -> None:
    """Samples are drawn evenly and labelled with their positions, so a standstill shows as one."""
    if sampling.position is None:
        axes.set_xlabel(f"time, {sampling.unit}")
        return
    position = sampling.position[shown]
    sign = 1 if position[-1] >= position[0] else -1
    reached = np.maximum.accumulate(sign * position)
    ticks = [
        tick
        for tick in MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(reached[0], reached[-1])
        if reached[0] <= tick <= reached[-1]
    ]
    places = ((shown.start or 0) + np.searchsorted(reached, ticks)) / sampling.rate
    axes.set_xticks(places, [f"{sign * tick + 0:.10g}" for tick in ticks])
    axes.set_xlabel(f"position, {sampling.position_unit}")


def _channel(blocks: list[Block], analysis: Analysis, channel: ChannelAnalysis) -> None:
    sampling, unit = analysis.sampling, channel.unit or "recorded units"
    rate, hertz = sampling.rate, {"s": "Hz", "m": "cycles per m", "samples": "cycles per sample"}[sampling.unit]
    frequency, trace = f"frequency, {hertz}", channel.trace
    blocks += [
        page.heading(f"Channel {channel.name}"),
        page.bullets(channel.findings or ["No mains hum, strand wave, clipping or dropout was found."]),
    ]

    swing = np.nan_to_num(channel.denoised - np.nanmean(channel.denoised))
    strongest = _SWING * int(np.abs(swing[: len(swing) // _SWING * _SWING].reshape(-1, _SWING).mean(1)).argmax())
    start = max(min(strongest - _CLOSE_UP_SAMPLES // 2, len(trace) - _CLOSE_UP_SAMPLES), 0)
    caption = f"The trace in grey, denoised ({analysis.denoising.wavelet}, SURE) in blue; below, its largest swing."
    with figure(blocks, caption, rows=2, height=4.4) as axes:
        for each, shown in zip(axes, (slice(0, None), slice(start, start + _CLOSE_UP_SAMPLES)), strict=True):
            for values, colour in ((trace, GREY), (channel.denoised, BLUE)):
                draw_trace(each, values[shown], 1 / rate, shown.start / rate, colour)
            each.set_ylabel(unit)
            _label_positions(each, sampling, shown)

    with figure(
        blocks, "The spectrum, the autocorrelation and the amplitude distribution with its normal fit.", 2, 2, 5.4
    ) as (fft, welch, lags, spread):
        edges = np.unique(np.linspace(0, len(channel.amplitudes), 1500, endpoint=False).astype(int))
        fft.plot(
            edges * rate / 2 / (len(channel.amplitudes) - 1), np.maximum.reduceat(channel.amplitudes, edges), color=BLUE
        )
        fft.set(title="FFT", xlabel=frequency, ylabel=f"amplitude, {unit}")
        welch.plot(np.linspace(0, rate / 2, len(channel.psd))[1:], 10 * np.log10(channel.psd[1:] + 1e-30), color=BLUE)
        welch.set(title="Welch PSD", xlabel=frequency, ylabel=f"dB re 1 ({unit})²/({hertz})")
        logarithmic(welch, "x")
        lags.plot(np.arange(len(channel.autocorrelation)) / rate, channel.autocorrelation, color=BLUE)
        lags.set(title="Autocorrelation", xlabel=f"lag, {sampling.unit}", ylabel="coefficient")
        known = trace[~np.isnan(trace)]
        density, bins = np.histogram(known, 80, density=True)
        spread.stairs(density, bins, fill=True, color=BLUE)
        if sigma := known.std():
            levels = np.linspace(bins[0], bins[-1], 400)
            spread.plot(
                levels, np.exp(-0.5 * ((levels - known.mean()) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi)), color=RED
            )
        spread.set(
            title=f"Mean {known.mean():.5g}, standard deviation {sigma:.3g}", xlabel=unit, ylabel=f"density, 1/({unit})"
        )

    with figure(blocks, "The short-time Fourier transform: Hamming windows that overlap by half.", height=3) as (axes,):
        image = axes.imshow(
            channel.stft_db,
            origin="lower",
            aspect="auto",
            extent=(0, len(trace) / rate, 0, rate / 2),
            vmin=np.quantile(channel.stft_db, 0.1),
            interpolation="none",
        )
        axes.figure.colorbar(image, label=f"dB re 1 ({unit})²/({hertz})")
        axes.set_ylabel(frequency)
        _label_positions(axes, sampling)

    units = [unit] * 4 + ["", "", "dB", "dB"] + ["s" if sampling.rate_hz else "samples"] * 2
    rows = [
        [name.removesuffix("_db").replace("_", " "), float(value), own]
        for name, value, own in zip(FEATURE_NAMES, channel.features, units, strict=True)
    ]
    blocks.append(
        page.table(["feature", "value", "unit"], rows, "The ten features: medians over the records of the raw signal.")
    )


def write_analysis_report(folder: Path, analysis: Analysis) -> tuple[str, str]:
    samples, first = len(analysis.channels[0].trace), analysis.channels[0]
    sampling = analysis.sampling
    conclusion = (
        f"{samples / sampling.rate_hz:,.1f} s at {sampling.rate_hz:g} Hz"
        if sampling.rate_hz
        else f"{samples:,} samples"
    )
    if sampling.position is not None:
        conclusion += f" over {np.ptp(sampling.position):,.1f} {sampling.position_unit}"
    if analysis.exit_status:
        conclusion = f"Incomplete: {conclusion}"
    faulty = [
        channel.name
        for channel in analysis.channels
        if any(text.startswith(("Clipping", "Dropouts")) for text in channel.findings)
    ]
    conclusion += ", with clipping or dropouts" if faulty else ", without clipping or dropouts"
    detail = " ".join(next((channel for channel in analysis.channels if channel.name in faulty), first).findings)
    blocks: list[Block] = []
    for channel in analysis.channels:
        _channel(blocks, analysis, channel)
    page.write_page(
        folder / "report.html",
        f"Signal analysis: {analysis.source}",
        conclusion,
        detail,
        blocks,
        analysis.notices,
        "doubt" if faulty or analysis.exit_status else "plain",
    )
    return conclusion, detail
