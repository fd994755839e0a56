"""From rows to scores, events and what the report shows of them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float
from tqdm import tqdm

from mwrjax.data import kinds, sentinels, telemetry
from mwrjax.data.cells import SECOND
from mwrjax.data.cleaning import Cleaner, cleaned
from mwrjax.data.telemetry import Feed, Rows, time_texts
from mwrjax.detect import evaluation
from mwrjax.detect.datasets import Telemetry
from mwrjax.detect.detector import Detector, Scorer, Scores, on_trained_clock
from mwrjax.detect.evaluation import Fault
from mwrjax.detect.events import Event, EventLog
from mwrjax.files import csv_bytes
from mwrjax.messages import UserError, listed, loss, notice
from mwrjax.signal.quality import runs

CHECKED_ROWS = 100  # show whether the input's rows are as far apart as the training data's

_SHOWN_EVENTS = 12


class CloseUp(NamedTuple):
    event: Event
    places: np.ndarray  # of the rows shown
    traces: Float[np.ndarray, "rows suspects"]
    expected: Float[np.ndarray, "rows suspects"] | None
    matrices: dict[str, Float[np.ndarray, "channels channels"]]


@dataclasses.dataclass(frozen=True)
class Detection:
    """What the report draws. A live stream keeps no rows, so it has only its events."""

    detector: Detector
    source: str
    clock: str
    log: EventLog
    summary: dict[str, Any]
    times: np.ndarray | None = None
    score: np.ndarray | None = None
    faults: Sequence[Fault] = ()
    close_ups: Sequence[CloseUp] = ()
    headline: tuple[str, str] = ("", "")  # of the report


def require_like_training(rows: Rows, feed: Feed, detector: Detector) -> None:
    if (feed.clock != "none") != detector.cleaning.timed:
        notice(
            "Only one of the input and the training data has times, "
            "so the input's rows are taken to be as far apart as the training data's."
        )
    elif len(rows.times) > CHECKED_ROWS and not np.isnan(rows.values[:1000]).any():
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


def scored(scorer: Scorer, clock: str, rows: Rows, log: EventLog) -> Iterator[tuple[Rows, Scores]]:
    detector, cleaning = scorer.detector, scorer.detector.cleaning
    clocked, gap = on_trained_clock(rows, clock, cleaning), max(detector.merge_steps, 1) * cleaning.interval
    for batch in scorer.cleaner.batches(clocked):
        scores = scorer(part := clocked.take(batch))
        log.add(part, scores, detector.threshold, gap, cleaning.longest_gap)
        yield rows.take(batch), scores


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
        "kind": [event.kind for event in events],
    }


def _network_errors(detector: Detector, rows: Rows, event: Event) -> dict[str, np.ndarray]:
    if not (network := detector.network) or not network.framing.matrices:
        return {}
    stop = min(max(event.peak, min(event.start + network.framing.window, event.stop - 1)) + 1, len(rows.times))
    steps = cleaned(rows.take(slice(max(stop - network.framing.span, 0), stop)), detector.cleaning)
    steps = steps.take(slice(-network.framing.span, None))
    steps = steps._replace(age=np.minimum(steps.age, np.arange(len(steps.age))))
    error = network.last_error(detector.states["network"], steps)
    return {} if error is None else dict(zip(network.framing.matrices, error, strict=True))


def _correlations(values: Float[np.ndarray, "rows channels"]) -> Float[np.ndarray, "channels channels"]:
    """A flat or unknown channel correlates with nothing."""
    x = np.nan_to_num(values - values[:1]).astype(float) * ~np.isnan(values).any(0)
    x -= x.mean(0)
    x /= np.linalg.norm(x, axis=0).clip(1e-30)
    return x.T @ x


def _close_up(detector: Detector, rows: Rows, event: Event) -> CloseUp:
    cleaning, suspects, margin = detector.cleaning, event.suspects(), max(event.stop - event.start, 100)
    shown = np.arange(max(event.start - margin, 0), min(event.stop + margin, event.start + 100_000, len(rows.times)))
    cleaner = Cleaner(cleaning, partial=True, change_only=True)
    steps, seen = cleaner(rows.take(shown))
    at, levels = (seen - 1).clip(0), cleaning.reference.copy()
    levels[cleaning.counters] = 0

    def in_units(scaled: np.ndarray) -> np.ndarray:
        unscaled = scaled[at] * cleaning.span[suspects] + cleaning.low[suspects] + levels[suspects]
        return np.where(seen[:, None] > 0, unscaled, np.nan)

    if not len(steps.age):
        return CloseUp(event, shown, np.full((len(shown), len(suspects)), np.nan), None, {})
    expected = (
        detector.rowwise.expected(detector.states.get("rowwise", {}), steps, suspects) if detector.rowwise else None
    )
    matrices, before = _network_errors(detector, rows, event), steps.values[at[shown < event.start]]
    if not matrices and min(len(before), event.stop - event.start) >= 10:
        during = steps.values[at[(shown >= event.start) & (shown < event.stop)]]
        matrices = {"before": _correlations(before), "during": _correlations(during)}
    traces = in_units(steps.values[:, suspects])
    return CloseUp(event, shown, traces, None if expected is None else in_units(expected), matrices)


def detect_rows(
    detector: Detector,
    feed: Feed,
    rows: Rows,
    faults: Sequence[Fault] | None,
    write: Callable[[bytes], object] | None = None,
) -> Detection:
    """Scores loaded rows, and evaluates where the faults are known."""
    require_like_training(rows, feed, detector)
    rows = without_sentinels(rows, feed, detector)
    scorer, log = Scorer(detector, feed.long_form), EventLog.empty(len(feed.channels))
    score, done = np.empty(len(rows.times), np.float32), 0
    with tqdm(total=len(score), unit="row", unit_scale=True, delay=3, mininterval=1) as bar:
        for part, scores in scored(scorer, feed.clock, rows, log):
            if write:
                write(csv_bytes(score_columns(detector, feed.clock, part, scores), header=not done))
            score[done : (done := done + len(part.times))] = scores.score
            bar.update(len(part.times))
    if log.warm_up == len(score) and len(score) <= detector.history:
        raise UserError(f"No row of {feed.source} could be scored: the detector needs a longer stretch.")
    feed.account.report()
    summary = summary_of(scorer, log)
    if faults is not None:
        longest_gap = detector.cleaning.longest_gap if feed.clock != "none" else None
        summary |= evaluation.evaluate(score, detector.threshold, log.events, faults, rows, feed.channels, longest_gap)
    return Detection(detector, feed.source, feed.clock, log, summary, rows.stamps, score, faults or ())


def score_table(detector: Detector, feed: Feed) -> pa.Table:
    rows, _ = telemetry.load(feed, detector.cleaning.reference)
    require_like_training(rows, feed, detector)
    rows = without_sentinels(rows, feed, detector)
    parts = scored(Scorer(detector, feed.long_form), feed.clock, rows, EventLog.empty(len(feed.channels)))
    return pa.concat_tables(pa.table(score_columns(detector, feed.clock, *part)) for part in parts)


def summary_of(scorer: Scorer, log: EventLog) -> dict[str, Any]:
    """Also gives the losses: a result says nothing about a sensor that is down, or about rows without a score."""
    detector = scorer.detector
    down = {name: int(count) for name, count in zip(detector.cleaning.channels, log.down, strict=True) if count}
    if down:
        rest = f"{log.outage:,} of {log.rows:,} rows have no score" if log.outage else "the other channels were scored"
        counts = listed(f"{name} for {count:,} row(s)" for name, count in down.items())
        loss(f"Down, with no sound value: {counts}; {rest}.")
    if log.warm_up > max(log.rows / 2, detector.history) or log.warm_up == log.rows:
        loss(f"{log.warm_up:,} of {log.rows:,} rows have no score: too few unbroken rows come before them.")
    return {
        "rows": log.rows,
        "unscored_rows": log.outage + log.warm_up,
        "warm_up_rows": log.warm_up,
        "channels_down": down,
        "events": len(log.events),
        "trends": scorer.trends(),
        "threshold": detector.threshold,
        "simulated": detector.simulated,
    }


def close_ups(found: Detection, rows: Rows) -> list[CloseUp]:
    """Of the strongest events, in time order."""
    strongest = sorted(found.log.events, key=lambda event: -event.peak_score)[:_SHOWN_EVENTS]
    rows = on_trained_clock(rows, found.clock, found.detector.cleaning)
    return [_close_up(found.detector, rows, event) for event in sorted(strongest, key=lambda event: event.start)]


def _suspect_stretches(suspect: np.ndarray, healthy: Telemetry) -> list[dict[str, Any]]:
    rows, clock = healthy.rows, "dates" if healthy.dated else "seconds" if healthy.timed else "none"
    stretches = [
        {"start_row": int(rows.numbers[start]), "stop_row": int(rows.numbers[stop - 1]) + 1}
        | dict(zip(("start", "stop"), time_texts(rows.stamps[[start, stop - 1]], clock).to_pylist(), strict=True))
        for start, stop in runs(suspect)
    ]
    if stretches:
        places = listed(f"{each['start_row']} to {each['stop_row']}" for each in stretches)
        notice(f"{suspect.sum():,} training rows look like faults and are set aside: rows {places}.")
    return stretches


def assess(detector: Detector, healthy: Telemetry) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The figures of a `detector` fresh from its `healthy` rows and on their test, and the evidence for the report."""
    held_out, found = detector.held_out, dict(zip(detector.cleaning.channels, detector.cleaning.kinds, strict=False))
    assert held_out is not None
    for kind, treatment in kinds.TREATMENTS.items():
        if names := [name for name in found if found[name] == kind]:
            notice(f"{treatment}: {listed(names)}.")
    results = {
        "threshold": detector.threshold,
        "simulated": detector.simulated,
        "training_rows": len(healthy.rows.times),
        "cycle_steps": detector.period,
        "calibration_alarm_rate": float(np.mean(held_out > detector.threshold)),
        "channel_kinds": found,
        "suspect_stretches": [] if detector.suspect is None else _suspect_stretches(detector.suspect, healthy),
    }
    tested = detect_rows(detector, *healthy.test).summary if healthy.test else {}
    return results | tested, {"held_out_scores": held_out[:: -(-len(held_out) // 20_000)]}
