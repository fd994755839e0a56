"""The faults of a position column: empty cells, wraps and glitches, and stalls in which the rope may have moved on."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from mwrjax.data.account import account_of
from mwrjax.data.recordings import Stream

Rows = Float[np.ndarray, "rows"]

_JUMP_M = 0.5  # no rope moves that far between two rows
_MOST_EARLY_ROWS = 1 << 20
_BLOCK = 1024
_MOVING = 0.3  # of the strand wave's usual power


def unwrapped(stream: Stream, metres_per_count: float) -> Iterator[tuple[np.ndarray, Rows, list[float]]]:
    """Samples, their positions in metres, and the positions at which the column jumped back.

    An empty cell holds the last position. After a jump against the direction of travel, the count goes on from where
    it was. Rows before the first position are given that position.
    """
    last, offset, travelled = np.nan, 0.0, 0.0
    early: list[np.ndarray] = []
    for samples, counts in stream.pieces:
        assert counts is not None
        metres = counts * metres_per_count
        if np.isnan(last):
            if np.isnan(metres).all():
                early.append(samples)
                if sum(map(len, early)) > _MOST_EARLY_ROWS:
                    account_of(stream.source).leave_out(len(early.pop(0)), "they have no position", lost=True)
                continue
            last = metres[~np.isnan(metres)][0]
            yield from ((rows, np.full(len(rows), last), []) for rows in early)
        raw = _held(np.append(last, metres))
        steps, jumps = np.diff(raw), []
        if (far := np.abs(steps) > _JUMP_M).any():
            glitch = far[:-1] & far[1:] & (np.abs(steps[:-1] + steps[1:]) <= _JUMP_M)
            raw[1:-1][glitch] = np.nan
            steps = np.diff(raw := _held(raw))
            far = np.abs(steps) > _JUMP_M
        metres = raw[1:] + offset
        if far.any():
            progress = travelled + np.cumsum(np.where(far, 0, steps))
            back = far & (steps * progress < 0)
            corrections = np.cumsum(np.where(back, -steps, 0))
            metres, offset = metres + corrections, offset + corrections[-1]
            jumps = metres[back][:100].tolist()
        last, travelled = raw[-1], travelled + steps[~far].sum()
        yield samples, metres, jumps


def _held(values: Rows) -> Rows:
    empty = np.isnan(values)
    return values[np.maximum.accumulate(np.where(empty, 0, np.arange(len(values))))] if empty.any() else values


def _band_powers(x: Rows) -> Float[np.ndarray, "blocks bins"]:
    """For each block of rows and each frequency, the variance within an octave of it."""
    size = min(len(x), _BLOCK)
    starts = np.minimum(np.arange(0, len(x), size), len(x) - size)
    blocks = x[starts[:, None] + np.arange(size)]
    blocks = np.nan_to_num(blocks - np.nan_to_num(blocks).sum(1, keepdims=True) / size)
    total = np.cumsum(np.abs(np.fft.rfft(blocks, _BLOCK)) ** 2, axis=1) * 2 / (size * _BLOCK)
    bins = np.arange(total.shape[1])
    return total[:, np.minimum(bins * 3 // 2 + 1, bins[-1])] - total[:, bins // 2]


@dataclasses.dataclass
class Stall:
    """Rows in which the position did not advance. A rope that stands still shows no strand wave."""

    rows: int = 0
    strongest: Float[np.ndarray, "bins"] | float = 0.0

    def add(self, x: Rows) -> None:
        self.rows += len(x)
        if len(x):
            self.strongest = np.maximum(self.strongest, _band_powers(x).max(0))

    def shows_motion(self, moving: Rows) -> bool:
        """Beside rows that were taken in motion. If those show no wave to go by, motion must be assumed."""
        if len(moving) < _BLOCK:
            return True
        blocks = np.nan_to_num(moving[: len(moving) // _BLOCK * _BLOCK].reshape(-1, _BLOCK) - np.nanmedian(moving))
        power = np.median(np.abs(np.fft.rfft(blocks * np.hanning(_BLOCK))) ** 2, axis=0)
        wave = 4 + int(np.argmax(power[4:]))
        return bool(np.asarray(self.strongest)[wave] >= _MOVING * np.median(_band_powers(moving)[:, wave]))
