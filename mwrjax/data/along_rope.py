"""A recording resampled to equal steps along the rope, block by block and in bounded memory.

Every row ends up in a step, or in a span that says why it could not. The one exception is a rope that stands still
before the pass begins or after it has ended.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mwrjax.data import limits
from mwrjax.data.account import account_of
from mwrjax.data.odometry import Stall, unwrapped
from mwrjax.data.recordings import SAME_RATE, Stream, require_similar
from mwrjax.messages import UserError
from mwrjax.signal.quality import runs

Samples = Float[np.ndarray, "rows channels"]
Positions = Float[np.ndarray, "rows"]

FINEST_STEP_M = 0.25e-3  # finer steps show no more of a flaw
_SLOWEST = 0.1  # of a step for each row: slower than this is a standstill
_FASTEST = 8.0  # steps for each row: faster than this leaves a flaw too few samples
_SETTING_OFF_M = 0.05
_PACE_M = 2.0  # over which a recording's own step is measured
_MOST_HELD = 1 << 18  # rows that wait for the position to advance
_STALLED_ROWS = 32  # fewer are an encoder's last count
_REFERENCE_ROWS = 1 << 13


class Span(NamedTuple):
    start: int
    stop: int
    reason: str


class Stretch(NamedTuple):
    """Step k of the whole pass lies at `origin_m + k * step_m`."""

    samples: Float[np.ndarray, "steps channels"]  # NaN where the recording has nothing to offer
    origin_m: float
    step_m: float  # negative where the position column counts down
    faults: Sequence[Span] = ()  # in steps of the whole pass; they may lie before its start or past its end


def _resampled(positions: Positions, samples: Samples, grid: Positions, fastest: float) -> Samples:
    """Interpolated, or averaged over each step where the rows are finer, so that they are not aliased."""
    values = np.stack([np.interp(grid, positions, channel) for channel in samples.T], axis=1)
    widths = np.diff(positions)
    if widths.min() >= 0.75 and widths.max() <= fastest:
        return values
    width = widths[np.searchsorted(positions, grid).clip(1, len(widths)) - 1, None]
    edges = np.append(grid - 0.5, grid[-1] + 0.5).clip(positions[0], positions[-1])

    def cell_sums(parts: Samples) -> Samples:
        totals = np.cumsum(np.pad(parts, ((1, 0), (0, 0))), axis=0, dtype=float)
        return np.diff([np.interp(edges, positions, total) for total in totals.T]).T

    areas = (samples[1:] + samples[:-1]) / 2 * widths[:, None]
    means = cell_sums(np.nan_to_num(areas)) / np.diff(edges)[:, None]
    # A flat or broken stretch keeps its own values: a sum's rounding would make it look alive.
    plain = (width >= 0.75) | (cell_sums(samples[1:] != samples[:-1]) == 0) | (cell_sums(np.isnan(areas)) > 0)
    return np.where(width > fastest, np.nan, np.where(plain, values, means))


def _own_step(metres: Positions) -> float:
    """The usual advance of a row, from the time that the rope takes for each of a few equal lengths."""
    travelled = np.maximum.accumulate(np.abs(metres - metres[0]))
    rows = np.searchsorted(travelled, np.linspace(0, min(travelled[-1], _PACE_M), 10)[1:])
    return max(float(f"{np.median(np.diff(travelled[rows]) / np.maximum(np.diff(rows), 1)):.3g}"), FINEST_STEP_M)


@dataclasses.dataclass
class _Travel:
    """The rows that have no step yet, and what is known of the stall that the pass is in."""

    source: str
    step_m: float  # 0 until it is measured
    fastest: float
    metres: Positions
    samples: Samples
    origin_m: float | None = None
    done: int = 0
    stall: Stall = dataclasses.field(default_factory=Stall)
    reference: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))  # the latest rows in motion
    usual_advance: float = 0.0  # steps between the position's counts

    def _set_off(self, ended: bool) -> bool:
        moved = np.abs(self.metres - self.metres[0])
        hurried = ended or self.step_m or len(moved) > _MOST_HELD
        if moved.max() < (_SETTING_OFF_M if hurried else _PACE_M):
            return False
        direction = self.metres[np.argmax(moved >= _SETTING_OFF_M)] - self.metres[0]
        self.origin_m = float(self.metres[0])
        self.step_m = float(np.copysign(self.step_m or _own_step(self.metres), direction))
        return True

    def _forget(self, kept: int) -> None:
        """Of a long stall, only what it says about the rope's motion is kept."""
        if len(self.metres) - kept > _MOST_HELD:
            self.stall.add(self.samples[kept:-1, 0])
            rows = np.r_[:kept, -1]
            self.metres, self.samples = self.metres[rows], self.samples[rows]
            self.metres[-1] = self.metres[-2]

    def _stall_span(self, start: int, stop: int, at_an_end: int) -> list[Span]:
        """`at_an_end` is -1 at the start of the pass, 1 at its end, and else 0."""
        stall, self.stall = self.stall, Stall()
        account_of(self.source).leave_out(stall.rows, "the position did not advance")
        if stall.rows >= _STALLED_ROWS and stall.shows_motion(self.reference):
            # The rope that passed meanwhile is listed at a step for each row, though its length is unknown.
            return [Span(start - stall.rows * (at_an_end < 0), stop + 1 + stall.rows * (at_an_end > 0), "no position")]
        return [] if at_an_end else [Span(start, stop + 1, "standstill")]

    def _faults(self, reached: Positions, counts: np.ndarray, stood: np.ndarray) -> list[Span]:
        advance, faults = np.diff(reached[counts]), []
        if len(advance) >= 8 or not self.usual_advance:
            self.usual_advance = float(np.median(advance[:64]))
        lost = (advance > max(_SETTING_OFF_M / abs(self.step_m), 3 * self.usual_advance)) & (np.diff(counts) > 1)
        for index in np.flatnonzero(lost):
            faults.append(Span(int(reached[counts[index]]), int(reached[counts[index + 1]]) + 1, "no position"))
        for first, last in counts[runs(stood)]:
            self.stall.add(self.samples[first + 1 : last, 0])
            start, stop = round(reached[first]), round(reached[last])
            faults += self._stall_span(start, stop, -int(stop * abs(self.step_m) < _SETTING_OFF_M))
        return faults

    def advance(self, ended: bool = False) -> Iterator[Stretch]:
        """Places the rows between the position's counts, and drops those taken while the rope stood or ran back."""
        if self.origin_m is None and not self._set_off(ended):
            if ended:
                raise UserError(f"{self.source}: the position column never advances: mend it, or pass --speed_m_s.")
            self._forget(1)
            return
        assert self.origin_m is not None
        reached = np.maximum.accumulate((self.metres - self.origin_m) / self.step_m)
        skipped, mend = reached[-1] - self.done - limits.RATE_RATIO * len(reached), "Mend that row."
        limits.require_at_most(skipped, limits.GAP_SAMPLES, f"Steps that the position in {self.source} jumps", mend)
        counts = np.flatnonzero(np.diff(reached, prepend=-np.inf) > 0)
        grid = np.arange(self.done, np.floor(reached[-1] - 0.5) + 1)
        if len(grid) and len(counts) > 1:
            rows, positions, moved = np.diff(counts), reached[: counts[-1] + 1], self.samples[: counts[-1] + 1]
            stood = (np.diff(reached[counts]) < _SLOWEST * rows) & (rows > 1)
            if self.stall.rows:  # its forgotten rows lay in the first gap between counts
                stood[np.argmax(rows > 1)] = True
            if len(counts) < len(positions):
                kept = np.append(np.repeat(~stood, rows), True)
                kept[counts] = True
                positions, moved = np.interp(np.flatnonzero(kept), counts, reached[counts]), moved[kept]
            self.reference = np.append(self.reference, moved[-_REFERENCE_ROWS:, 0])[-_REFERENCE_ROWS:]
            faults = self._faults(reached, counts, stood)
            yield Stretch(_resampled(positions, moved, grid, self.fastest), self.origin_m, self.step_m, faults)
            self.done += len(grid)
            again = max(np.searchsorted(positions, self.done - 0.5) - 1, 0)
            # The last count keeps its written position, or the next row at it might seem to advance.
            self.metres = np.append(self.origin_m + self.step_m * positions[again:-1], self.metres[counts[-1] :])
            self.samples = np.concatenate([moved[again:], self.samples[counts[-1] + 1 :]])
        last_count = int(np.argmax(self.metres * self.step_m)) + 1
        if ended:
            self.stall.add(self.samples[last_count:, 0])
            yield Stretch(self.samples[:0], self.origin_m, self.step_m, self._stall_span(self.done, self.done, 1))
        self._forget(last_count)


def _by_column(stream: Stream, step_m: float, metres_per_count: float, fastest: float) -> Iterator[Stretch]:
    travel, jumps = None, []
    for samples, metres, jumped in unwrapped(stream, metres_per_count):
        travel = travel or _Travel(stream.source, step_m, fastest, metres[:0], samples[:0])
        travel.metres, travel.samples = np.append(travel.metres, metres), np.concatenate([travel.samples, samples])
        jumps += jumped
        yield from travel.advance()
    if travel is None:
        raise UserError(f"{stream.source}: the position column is empty: mend it, or pass --speed_m_s.")
    for stretch in travel.advance(ended=True):
        places = [round((metres - stretch.origin_m) / stretch.step_m) for metres in jumps]
        yield stretch._replace(faults=[*stretch.faults, *(Span(at, at + 1, "position jump") for at in places)])
        jumps = []


def _by_speed(stream: Stream, step_m: float, speed_m_s: float, fastest: float) -> Iterator[Stretch]:
    if not stream.rate_hz:
        raise UserError(f"The sample rate of {stream.source} is unknown: pass --rate_hz.")
    own_m = speed_m_s / stream.rate_hz
    if step_m:
        require_similar(own_m / step_m, stream.source)
    ratio = own_m / (step_m := step_m or max(own_m, FINEST_STEP_M))
    if abs(ratio - 1) <= SAME_RATE:
        yield from (Stretch(piece.samples, 0.0, own_m) for piece in stream.pieces)
        return
    held: list[Samples] = []
    first = done = 0  # the row number of the first held row, and the steps so far
    for piece in stream.pieces:
        samples = np.concatenate([*held, piece.samples])
        positions = (first + np.arange(len(samples))) * ratio
        if len(samples) > 1 and len(grid := np.arange(done, np.floor(positions[-1] - 0.5) + 1)):
            yield Stretch(_resampled(positions, samples, grid, fastest), 0.0, step_m)
            done += len(grid)
        again = max(int(np.searchsorted(positions, done - 0.5)) - 1, 0)
        held, first = [samples[again:]], first + again


def along_rope(
    stream: Stream,
    step_m: float | None,
    speed_m_s: float | None,
    metres_per_count: float | None = None,
    fastest: float = _FASTEST,
) -> Iterator[Stretch]:
    """Position comes from the recording's distance or encoder column where its unit is known, and else from the speed.

    Without `step_m`, the steps are the recording's own. Where rows lie over `fastest` steps apart, the steps are NaN.
    """
    if stream.has_position and (metres_per_count := metres_per_count or stream.metres_per_count):
        return _by_column(stream, step_m or 0.0, metres_per_count, fastest)
    if speed_m_s:
        return _by_speed(stream, step_m or 0.0, speed_m_s, fastest)
    if stream.has_position:
        raise UserError(
            f"The unit of the position column in {stream.source} is unknown: pass --metres_per_count (1 for metres)."
        )
    raise UserError(f"{stream.source} has no distance or encoder column: pass --speed_m_s.")
