"""Windows: the rows that a classifier trains on and labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from mwrjax.data import limits
from mwrjax.data.account import account_of
from mwrjax.data.sources import Source, class_indices
from mwrjax.messages import UserError

_CHUNK = 256


class Windows(NamedTuple):
    x: Float[np.ndarray, "windows length channels"]  # float32, each about its own mean
    y: Int[np.ndarray, "windows"]
    source: np.ndarray  # each window's file name
    start: Int[np.ndarray, "windows"]  # its first sample in that file, or its row in a file of windows
    level: Float[np.ndarray, "windows channels"]  # the means that were taken off
    band: Float[np.ndarray, "windows"]  # the share of the Nyquist frequency that its recording reached

    def take(self, rows: np.ndarray) -> "Windows":
        return Windows(*(field[rows] for field in self))


def window_length(sources: Sequence[Source], configured: int) -> int:
    """Ready-cut windows keep their length; recordings are cut to the configured one."""
    length = next((source.samples.shape[1] for source in sources if not source.continuous), configured)
    limits.require_at_most(length, limits.WINDOW, "Samples in a window", "Use shorter windows.")
    if length < limits.SHORTEST_WINDOW:
        raise UserError(f"A window of {length} samples is too short: use at least {limits.SHORTEST_WINDOW}.")
    return length


def require_sliceable(source: Source, window: int) -> None:
    length = source.samples.shape[1]
    if source.continuous and length < window:
        raise UserError(
            f"{source.name} has {length} samples, fewer than one window of {window}: use a longer recording, "
            "or train with a shorter --config.data.window."
        )
    if not source.continuous and length != window:
        raise UserError(
            f"{source.name} has windows of {length} samples{'' if source.stretch == 1 else ' once resampled'} "
            f"where {window} are needed: cut them to that length."
        )


def account_for_tails(sources: Sequence[Source], window: int, hop: int) -> None:
    """Enters the samples of each recording that no window covers."""
    for source in (source for source in sources if source.continuous):
        length, step = source.samples.shape[1], hop or window
        covered = window + (length - window) // step * min(step, window)
        account_of(source.name).leave_out(round((length - covered) / source.stretch), "in no whole window")


def levelled(windows: Float[np.ndarray, "windows length channels"]) -> Float[np.ndarray, "windows length channels"]:
    """Float32 windows about their own means. The subtraction is in float64, where a large offset does no harm."""
    x = np.empty(windows.shape, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(windows), _CHUNK):
            chunk = windows[start : start + _CHUNK]
            x[start : start + _CHUNK] = chunk - chunk.mean(axis=1, dtype=np.float64, keepdims=True)
    return x


def has_signal(x: Float[np.ndarray, "windows length channels"]) -> Bool[np.ndarray, "windows"]:
    """False for a window with a missing sample, or that is flat in every channel."""
    with np.errstate(invalid="ignore"):
        spread = np.ptp(x, axis=1).sum(axis=1)
    return np.isfinite(spread) & (spread > 0)


def into_records(
    x: Float[np.ndarray, "samples ..."], size: int
) -> tuple[Int[np.ndarray, "records"], Float[np.ndarray, "records size ..."]]:
    """Equal records that cover `x`, and their starts. The last overlaps the one before."""
    size = min(size, len(x))
    starts = np.minimum(np.arange(0, len(x), size), len(x) - size)
    return starts, np.stack([x[start : start + size] for start in starts])


def from_records(
    starts: Int[np.ndarray, "records"], records: Float[np.ndarray, "records size ..."]
) -> Float[np.ndarray, "samples ..."]:
    return np.concatenate([*records[:-1], records[-1, (len(starts) - 1) * records.shape[1] - starts[-1] :]])


def slice_windows(sources: Sequence[Source], window: int, hop: int, classes: Sequence[str] | None) -> Windows:
    """Every window of the sources, in their order. Without `classes` the labels are ignored."""
    parts, size = [], 0
    for source in sources:
        require_sliceable(source, window)
        y = class_indices(source.labels if classes is not None else [""] * len(source.labels), classes or ())
        if source.continuous:
            cut = sliding_window_view(source.samples[0], window, axis=0)[::hop].transpose(0, 2, 1)
            start = np.round((source.start + hop * np.arange(len(cut))) / source.stretch).astype(np.int64)
        else:
            cut, start = source.samples, np.arange(len(source.samples))
        limits.require_loadable(size := size + 4 * cut.size, f"the windows of {source.name}")
        with np.errstate(invalid="ignore", over="ignore"):
            level = cut.mean(axis=1, dtype=np.float64)
        names, band = np.full(len(cut), source.name, object), np.full(len(cut), min(1 / source.stretch, 1), np.float32)
        parts.append(Windows(levelled(cut), np.broadcast_to(y, len(cut)), names, start, level, band))
    return parts[0] if len(parts) == 1 else Windows(*map(np.concatenate, zip(*parts, strict=True)))
