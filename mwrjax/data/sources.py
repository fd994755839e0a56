"""Sources: labelled recordings and ready-cut windows, before they are split or sliced."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data import limits, tables
from mwrjax.data.names import folded, matches
from mwrjax.data.recordings import SAME_RATE, require_similar, resampled
from mwrjax.messages import UserError, notice

UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Source:
    """One continuous recording, or the ready-cut windows of one file."""

    name: str
    samples: Float[np.ndarray, "pieces length channels"]
    labels: Sequence[str]  # one for each piece; "" is unlabelled
    continuous: bool = True
    rate_hz: float | None = None
    speed_m_s: float | None = None
    channels: tuple[str, ...] = ()
    unit: str = ""
    group: str = ""
    split: str = ""
    start: int = 0  # of a stretch, in its recording
    stretch: float = 1.0  # samples here for each sample of the file
    class_order: tuple[str, ...] = ()
    path: Path | None = None
    step_m: float | None = None  # of rope for each sample, where a position column gave it


def window_source(name: str, x: np.ndarray, labels: Sequence[str] | None = None, **facts: Any) -> Source:
    if x.ndim not in (2, 3) or x.dtype.kind not in "fiu" or not x.size:
        raise UserError(f"{name}: x must be numbers shaped windows x samples (x channels), and its shape is {x.shape}.")
    if x.ndim == 3 and x.shape[1] < x.shape[2]:  # aeon and PyTorch put the channels first
        x = x.transpose(0, 2, 1)
    if labels is not None and len(labels) != len(x):
        raise UserError(f"{name} has {len(x)} windows and {len(labels)} labels: give one label for each window.")
    x = np.atleast_3d(x)
    limits.require_at_most(x.shape[2], limits.CHANNELS, f"Channels in {name}", "Keep fewer.")
    return Source(name, x, [""] * len(x) if labels is None else labels, continuous=False, **facts)


def class_names(sources: Sequence[Source]) -> tuple[str, ...]:
    """The labels in use, in a file's stated order or else in natural order. Letter case makes no new class."""
    used: dict[str, str] = {}
    for label in dict.fromkeys(label for source in sources for label in source.labels if label):
        used.setdefault(folded(label), label)
    limits.require_at_most(len(used), limits.CLASSES, "Classes", "Is the label column the right one?")
    stated = [folded(name) for source in sources for name in source.class_order]
    return tuple(used[key] for key in dict.fromkeys([*stated, *sorted(used, key=tables.natural)]) if key in used)


def class_indices(labels: Sequence[str], classes: Sequence[str]) -> Int[np.ndarray, "pieces"]:
    index = {label: matches(label, classes)[0] if label else UNLABELLED for label in set(labels)}
    return np.array([index[label] for label in labels], np.int32)


def conformed(source: Source, rate_hz: float | None, speed_m_s: float | None) -> Source:
    """Resampled to a model's rate and, where both speeds are known, to its samples per metre."""
    ratio = rate_hz / source.rate_hz if rate_hz and source.rate_hz else 1.0
    ratio *= source.speed_m_s / speed_m_s if speed_m_s and source.speed_m_s else 1.0
    if abs(ratio - 1) <= SAME_RATE:
        return source
    require_similar(ratio, source.name)
    limits.require_loadable(source.samples.nbytes * ratio, source.name)
    notice(f"{source.name} is resampled by a factor of {ratio:.4g} to match the model's sampling.")
    return dataclasses.replace(source, samples=resampled(source.samples, ratio), rate_hz=rate_hz, stretch=ratio)
