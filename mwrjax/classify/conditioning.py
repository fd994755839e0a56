"""What happens to a signal before the network sees it. Training and prediction share every step."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from mwrjax.classify.config import Signal
from mwrjax.data.sources import UNLABELLED, Source
from mwrjax.data.windows import Windows, from_records, into_records, levelled, require_sliceable, slice_windows
from mwrjax.ops.inference import map_rows
from mwrjax.ops.transforms import note_fewer_levels
from mwrjax.signal import wavelets
from mwrjax.signal.background import SHORTEST_WINDOW, background, event_share
from mwrjax.signal.features import z_score

Window = Float[Array, "length channels"]

_EVENT_SHARE = 0.8  # ropes with a flaw score above 0.9, and steady vibration below 0.6
_JUDGED_PER_CLASS = 64


def _per_channel(function: Callable[[Array], Array], x: Window) -> Array:
    return jax.vmap(function, 1, -1)(x)


@dataclasses.dataclass(frozen=True)
class RecordCleaner:
    """The 1D-CNN paper's denoising and z-scoring of one record."""

    signal: Signal

    def __call__(self, _: None, record: Window) -> Window:
        def clean(x: Array) -> Array:
            if self.signal.denoising != "none":
                x = wavelets.denoising_output(x, self.signal.denoising, self.signal.wavelet, self.signal.level)
            return z_score(x) if self.signal.z_score else x

        return _per_channel(clean, record)


def _cleaned(source: Source, signal: Signal) -> Source:
    """A recording is cleaned in records. A ready-cut window is one record."""
    starts, records = into_records(source.samples[0], signal.record) if source.continuous else (None, source.samples)
    if signal.denoising != "none":
        note_fewer_levels(records.shape[1], signal.wavelet, signal.level)
    cleaned = map_rows(RecordCleaner(signal), None, levelled(records), max(8192 // records.shape[1], 1))
    return dataclasses.replace(source, samples=cleaned if starts is None else from_records(starts, cleaned)[None])


def cut_windows(
    sources: Sequence[Source], signal: Signal, window: int, hop: int, classes: Sequence[str] | None
) -> Windows:
    for source in sources:
        require_sliceable(source, window)
    if signal.cleans:
        sources = [_cleaned(source, signal) for source in sources]
    return slice_windows(sources, window, hop or window, classes)


def fit_scale(x: Float[np.ndarray, "windows length channels"]) -> Float[np.ndarray, "channels"]:
    """One scale for each channel, since amplitude carries the wire count. A few wild windows do not move it."""
    power = np.einsum("wlc,wlc->wc", x, x, dtype=np.float64) / x.shape[1]
    scale = np.sqrt(np.minimum(power, np.quantile(power, 0.99, axis=0)).mean(0))
    return np.where(scale > 0, scale, 1).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class NetworkInput:
    """Scales a window and takes its background off, unless `tones` is None."""

    tones: int | None

    def __call__(self, scale: Float[Array, "channels"], window: Window) -> Window:
        x, tones = window / scale[None], self.tones
        return x if tones is None else x - _per_channel(lambda channel: background(channel, tones), x)


@dataclasses.dataclass(frozen=True)
class EventShare:
    tones: int

    def __call__(self, scale: Float[Array, "channels"], window: Window) -> Float[Array, ""]:
        return _per_channel(lambda channel: event_share(channel, self.tones), window / scale[None]).max()


def has_events(train: Windows, scale: Float[np.ndarray, "channels"], tones: int) -> bool:
    """Whether some class looks like one short event on a background of `tones`."""
    labels = np.unique(train.y[train.y != UNLABELLED]).tolist() or [UNLABELLED]
    rows = [np.flatnonzero(train.y == label)[:_JUDGED_PER_CLASS] for label in labels]
    shares = map_rows(EventShare(tones), scale, train.x[np.concatenate(rows)], 8)
    by_class = np.split(shares, np.cumsum([len(part) for part in rows])[:-1])
    return bool(train.x.shape[1] >= SHORTEST_WINDOW and max(map(np.median, by_class)) > _EVENT_SHARE)
