"""From rows to scores, events and what the report shows of them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float
from tqdm import tqdm

from mwrjax.data import sentinels, telemetry
from mwrjax.data.cells import SECOND
from mwrjax.data.cleaning import cleaned
from mwrjax.data.telemetry import Feed, Rows, time_texts
from mwrjax.detect import evaluation
from mwrjax.detect.datasets import Telemetry
from mwrjax.detect.detector import Detector, Scorer, Scores
from mwrjax.detect.evaluation import Fault
from mwrjax.detect.events import Coverage, Event, EventLog
from mwrjax.files import csv_bytes
from mwrjax.messages import UserError, listed, loss, notice

_SHOWN_EVENTS = 12


class CloseUp(NamedTuple):
    event: Event
    first: int  # the place of the first row shown
    traces: Float[np.ndarray, "rows suspects"]
    error: Float[np.ndarray, "matrices channels channels"] | None


@dataclasses.dataclass(frozen=True)
class Detection:
    """What the report draws. A live stream keeps no rows, so it has only its events."""

    detector: Detector
    source: str
    clock: str
    events: list[Event]
    summary: dict[str, Any]
    times: np.ndarray | None = None
    score: np.ndarray | None = None
    faults: Sequence[Fault] = ()
    close_ups: Sequence[CloseUp] = ()
    headline: tuple[str, str] = ("", "")  # of the report


def on_trained_clock(rows: Rows, clock: str, detector: Detector) -> Rows:
    """Where either side has no times, each row is one step."""
    cleaning = detector.cleaning
    if clock == "none":
        return rows._replace(times=rows.times // SECOND * cleaning.interval) if cleaning.interval != SECOND else rows
    return rows if cleaning.timed else rows._replace(times=rows.numbers.astype(np.int64) * cleaning.interval)


def _require_like_training(rows: Rows, feed: Feed, detector: Detector) -> None:
    if (feed.clock != "none") != detector.cleaning.timed:
        notice(
            "Only one of the input and the training data has times, "
            "so the input's rows are taken to be as far apart as the training data's."
        )
    elif len(rows.times) > 100 and not np.isnan(rows.values[:1000]).any():
        ratio = np.median(np.diff(rows.times[:1000])) / detector.cleaning.interval
        if ratio > 2.5:
            interval_s = ratio * detector.cleaning.interval / SECOND
            raise UserError(
                f"{feed.source} has a row every {interval_s:g} s, {ratio:.3g} times the training data's interval: "
                f"train with --config.data.interval_s={interval_s:g}."
            )


def without_sentinels(rows: Rows, feed: Feed, detector: Detector) -> Rows:
    fitted = detector.cleaning
    return telemetry.set_aside(rows, sentinels.among_new(rows.values, fitted.reference, fitted.low, fitted.span), feed)


def scored(detector: Detector, clock: str, parts: Iterator[Rows], log: EventLog) -> Iterator[tuple[Rows, Scores]]:
    scorer = Scorer(detector)
    for part in parts:
        clocked = on_trained_clock(part, clock, detector)
        for batch in scorer.cleaner.batches(clocked):
            scores = scorer(clocked.take(batch))
            log.add(part.take(batch), scores, clocked.times[batch])
            log.coverage.add(clocked.take(batch), scores, scorer.cleaner.down)
            yield part.take(batch), scores


def event_log(detector: Detector) -> EventLog:
    coverage = Coverage(len(detector.cleaning.channels), detector.cleaning.longest_gap)
    return EventLog(detector.threshold, max(detector.merge_steps, 1) * detector.cleaning.interval, coverage)


def score_columns(detector: Detector, clock: str, rows: Rows, scores: Scores) -> dict[str, Any]:
    top = pa.array(scores.blame.argmax(1), mask=np.isnan(scores.score))
    return {
        "row": rows.numbers,
        "timestamp": time_texts(rows.stamps, clock),
        "score": scores.score,
        "alarm": (scores.score > detector.threshold).astype(np.int8),
        "top_channel": pa.array(detector.cleaning.channels).take(top),
    }


def event_columns(detector: Detector, clock: str, events: Sequence[Event]) -> dict[str, Any]:
    def column(name: str) -> np.ndarray:
        return np.array([getattr(event, name) for event in events], np.int64)

    return {
        "start_row": column("start_row"),
        "stop_row": column("stop_row"),
        "start": time_texts(column("start_time"), clock),
        "stop": time_texts(column("stop_time"), clock),
        "peak_score": np.array([event.peak_score for event in events], np.float32),
        "channels": [";".join(detector.cleaning.channels[index] for index in event.suspects()) for event in events],
    }


def _close_up(detector: Detector, clock: str, rows: Rows, event: Event) -> CloseUp:
    margin = max(event.stop - event.start, 100)
    shown = slice(max(event.start - margin, 0), min(event.stop + margin, event.start + 100_000))
    traces = rows.values[shown][:, event.suspects()] + detector.cleaning.reference[event.suspects()]
    network, error = detector.network, None
    if network and network.framing.matrices:
        stop = min(max(event.peak, min(event.start + network.framing.window, event.stop - 1)) + 1, len(rows.times))
        before = on_trained_clock(rows.take(slice(max(stop - network.framing.span, 0), stop)), clock, detector)
        steps = cleaned(before, detector.cleaning).take(slice(-network.framing.span, None))
        error = network.last_error(
            detector.states["network"], steps._replace(age=np.minimum(steps.age, np.arange(len(steps.age))))
        )
    return CloseUp(event, shown.start, traces, error)


def detect_rows(
    detector: Detector,
    feed: Feed,
    rows: Rows,
    faults: Sequence[Fault] | None,
    write: Callable[[bytes], object] | None = None,
) -> Detection:
    """Scores loaded rows, and evaluates where the faults are known."""
    _require_like_training(rows, feed, detector)
    rows = without_sentinels(rows, feed, detector)
    log, score, done = event_log(detector), np.empty(len(rows.times), np.float32), 0
    with tqdm(total=len(score), unit="row", unit_scale=True, delay=3, mininterval=1) as bar:
        for part, scores in scored(detector, feed.clock, iter([rows]), log):
            if write:
                write(csv_bytes(score_columns(detector, feed.clock, part, scores), header=not done))
            score[done : (done := done + len(part.times))] = scores.score
            bar.update(len(part.times))
    if log.coverage.warm_up == len(score) and len(score) <= detector.history:
        raise UserError(f"No row of {feed.source} could be scored: the detector needs a longer stretch.")
    feed.account.report()
    summary = summary_of(detector, log)
    if faults is not None:
        longest_gap = detector.cleaning.longest_gap if feed.clock != "none" else None
        summary |= evaluation.evaluate(score, detector.threshold, log.events, faults, rows, feed.channels, longest_gap)
    return Detection(detector, feed.source, feed.clock, log.events, summary, rows.stamps, score, faults or ())


def score_table(detector: Detector, feed: Feed) -> pa.Table:
    rows, _ = telemetry.load(feed, detector.cleaning.reference)
    _require_like_training(rows, feed, detector)
    rows = without_sentinels(rows, feed, detector)
    parts = scored(detector, feed.clock, iter([rows]), event_log(detector))
    return pa.concat_tables(pa.table(score_columns(detector, feed.clock, *part)) for part in parts)


def summary_of(detector: Detector, log: EventLog) -> dict[str, Any]:
    """Also gives the losses: a result says nothing about rows without a score."""
    coverage, channels = log.coverage, detector.cleaning.channels
    down = {name: int(count) for name, count in zip(channels, coverage.down, strict=True) if count}
    if down:
        loss(f"{coverage.outage:,} of {log.rows:,} rows have no score, because {listed(down)} had no sound value.")
    if coverage.warm_up > max(log.rows / 2, detector.history) or coverage.warm_up == log.rows:
        loss(f"{coverage.warm_up:,} of {log.rows:,} rows have no score: too few unbroken rows come before them.")
    return {
        "rows": log.rows,
        "unscored_rows": coverage.outage + coverage.warm_up,
        "warm_up_rows": coverage.warm_up,
        "channels_down": down,
        "events": len(log.events),
        "threshold": detector.threshold,
        "simulated": detector.simulated,
    }


def close_ups(found: Detection, rows: Rows) -> list[CloseUp]:
    """Of the strongest events, in time order."""
    strongest = sorted(found.events, key=lambda event: -event.peak_score)[:_SHOWN_EVENTS]
    return [_close_up(found.detector, found.clock, rows, event) for event in sorted(strongest, key=lambda e: e.start)]


def assess(detector: Detector, healthy: Telemetry) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The figures of a `detector` fresh from its `healthy` rows and on their test, and the evidence for the report."""
    held_out = detector.held_out
    assert held_out is not None
    results = {
        "threshold": detector.threshold,
        "simulated": detector.simulated,
        "training_rows": len(healthy.rows.times),
        "cycle_steps": detector.period,
        "calibration_alarm_rate": float(np.mean(held_out > detector.threshold)),
    }
    tested = detect_rows(detector, *healthy.test).summary if healthy.test else {}
    return results | tested, {"held_out_scores": held_out[:: -(-len(held_out) // 20_000)]}
