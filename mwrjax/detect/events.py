"""Alarms merged into events, each with the channels most to blame."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from mwrjax.data.telemetry import Rows
from mwrjax.detect.detector import Scores

_NAMED = 3
_NAMED_SHARE = 0.25  # of the top channel's blame


@dataclasses.dataclass
class Event:
    start: int  # places among the scored rows; `stop` is one past the last alarm
    stop: int
    start_row: int
    stop_row: int
    start_time: int
    stop_time: int
    peak: int
    peak_score: float
    blame: Float[np.ndarray, "channels"]

    def suspects(self) -> list[int]:
        ranked = np.argsort(-self.blame, kind="stable")[:_NAMED]
        return [int(channel) for channel in ranked if self.blame[channel] >= _NAMED_SHARE * self.blame[ranked[0]]]


class Coverage:
    """Why rows have no score. Takes scored rows in order; `patience` is how long a channel may take to first report."""

    def __init__(self, channels: int, patience: int) -> None:
        self.patience, self.start = patience, None
        self.reported = np.zeros(channels, bool)
        self.down = np.zeros(channels, np.int64)  # the rows that each channel was down for
        self.outage = self.warm_up = 0

    def add(self, rows: Rows, scores: Scores, down: Bool[np.ndarray, "rows channels"]) -> None:
        self.start = rows.times[0] if self.start is None else self.start
        if down.any() and not self.reported.all():
            reported = self.reported | np.logical_or.accumulate(~np.isnan(rows.values), axis=0)
            down = down & (reported | (rows.times - self.start > self.patience)[:, None])
        if not self.reported.all():
            self.reported |= ~np.isnan(rows.values).all(0)
        outage = np.count_nonzero(down.any(1)) if down.any() else 0
        self.down += down.sum(0) if outage else 0
        self.outage += int(outage)
        self.warm_up += int(np.count_nonzero(np.isnan(scores.score)) - outage)


class EventLog:
    """Takes scored rows in order. Alarms at most `gap` nanoseconds apart join one event."""

    def __init__(self, threshold: float, gap: int, coverage: Coverage) -> None:
        self.threshold, self.gap, self.coverage = threshold, gap, coverage
        self.events: list[Event] = []
        self.rows = self.last_alarm = 0

    def add(self, rows: Rows, scores: Scores, clock: Int[np.ndarray, "rows"]) -> None:
        """`clock` is the rows' times as the detector counts them."""
        alarms = np.flatnonzero(scores.score > self.threshold)
        for run in np.split(alarms, np.flatnonzero(np.diff(clock[alarms]) > self.gap) + 1) if len(alarms) else ():
            first, last, peak = run[0], run[-1], run[scores.score[run].argmax()]
            if not self.events or clock[first] - self.last_alarm > self.gap:
                nothing = np.zeros(scores.blame.shape[1])
                self.events.append(
                    Event(self.rows + first, 0, rows.numbers[first], 0, rows.stamps[first], 0, 0, -np.inf, nothing)
                )
            event, blame = self.events[-1], scores.blame[run].astype(np.float64)
            event.stop, event.stop_row, event.stop_time = (
                self.rows + last + 1,
                rows.numbers[last] + 1,
                rows.stamps[last],
            )
            self.last_alarm = clock[last]
            event.blame += (blame / np.maximum(blame.sum(1, keepdims=True), 1e-30)).sum(0)
            if scores.score[peak] > event.peak_score:
                event.peak, event.peak_score = self.rows + peak, float(scores.score[peak])
        self.rows += len(rows.times)
