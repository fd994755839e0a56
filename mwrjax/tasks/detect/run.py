"""Training a detector into a run folder, and running one over a file or a live stream."""

import dataclasses
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float
from tqdm import tqdm

from mwrjax.config import Settings
from mwrjax.data import tables, telemetry
from mwrjax.data.cells import SECOND
from mwrjax.data.cleaning import cleaned
from mwrjax.data.options import ReadOptions
from mwrjax.data.simulate.shearer import simulate_shearer
from mwrjax.data.telemetry import Feed, Rows, time_texts
from mwrjax.files import atomic, csv_bytes, refuse_overwriting, write_csv, write_json
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.tasks.detect import evaluation
from mwrjax.tasks.detect.detector import Detector, Scorer, Scores, fit_detector
from mwrjax.tasks.detect.evaluation import Fault
from mwrjax.tasks.detect.events import Event, EventLog
from mwrjax.tasks.inputs import Inputs
from mwrjax.training import run_folder
from mwrjax.training.journal import FolderJournal

OUTPUTS = ("scores.csv", "events.csv", "summary.json", "report.html")
_SHOWN_EVENTS = 12
_SIMULATED_FAULTS = 12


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


def array_feed(source: str, channels: Sequence[str], values: Float[np.ndarray, "rows channels"], clock: str) -> Feed:
    """Rows one second apart."""
    numbers = np.arange(len(values))
    return Feed(
        source,
        tuple(channels),
        clock,
        False,
        iter([Rows(numbers * SECOND, values, numbers, np.zeros(len(values), bool))]),
    )


def _on_trained_clock(rows: Rows, clock: str, detector: Detector) -> Rows:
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


def scored(detector: Detector, clock: str, parts: Iterator[Rows], log: EventLog) -> Iterator[tuple[Rows, Scores]]:
    scorer = Scorer(detector)
    for part in parts:
        clocked = _on_trained_clock(part, clock, detector)
        for batch in scorer.cleaner.batches(clocked):
            scores = scorer(clocked.take(batch))
            log.add(part.take(batch), scores, clocked.times[batch])
            yield part.take(batch), scores


def event_log(detector: Detector) -> EventLog:
    return EventLog(detector.threshold, max(detector.merge_steps, 1) * detector.cleaning.interval)


def _score_columns(detector: Detector, clock: str, rows: Rows, scores: Scores) -> dict[str, Any]:
    top = pa.array(scores.blame.argmax(1), mask=np.isnan(scores.score))
    return {
        "row": rows.numbers,
        "timestamp": time_texts(rows.times, clock),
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
        before = _on_trained_clock(rows.take(slice(max(stop - network.framing.span, 0), stop)), clock, detector)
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
    log, score, done = event_log(detector), np.empty(len(rows.times), np.float32), 0
    with tqdm(total=len(score), unit="row", unit_scale=True, delay=3, mininterval=1) as bar:
        for part, scores in scored(detector, feed.clock, iter([rows]), log):
            if write:
                write(csv_bytes(_score_columns(detector, feed.clock, part, scores), header=not done))
            score[done : (done := done + len(part.times))] = scores.score
            bar.update(len(part.times))
    unscored = int(np.isnan(score).sum())
    if unscored == len(score):
        raise UserError(
            f"No row of {feed.source} could be scored: the detector needs a longer stretch with a value for every "
            "channel."
        )
    if unscored > max(0.05 * len(score), detector.history):
        notice(
            f"{unscored:,} of {len(score):,} rows have no score: they lie in or just after an outage, "
            "or lack a channel."
        )
    summary = _summary(detector, log) | {"unscored_rows": unscored}
    if faults is not None:
        longest_gap = detector.cleaning.longest_gap if feed.clock != "none" else None
        summary |= evaluation.evaluate(score, detector.threshold, log.events, faults, rows, feed.channels, longest_gap)
    return Detection(detector, feed.source, feed.clock, log.events, summary, rows.times, score, faults or ())


def score_table(detector: Detector, feed: Feed) -> pa.Table:
    rows, _ = telemetry.load(feed, detector.cleaning.reference)
    _require_like_training(rows, feed, detector)
    parts = scored(detector, feed.clock, iter([rows]), event_log(detector))
    return pa.concat_tables(pa.table(_score_columns(detector, feed.clock, *part)) for part in parts)


def _summary(detector: Detector, log: EventLog) -> dict[str, Any]:
    return {
        "rows": log.rows,
        "events": len(log.events),
        "threshold": detector.threshold,
        "simulated": detector.simulated,
    }


def _known_faults(rows: Rows, feed: Feed, events: Path | None, options: ReadOptions) -> list[Fault] | None:
    if events and options.label_column:
        raise UserError("--events and --label_column both give the faults: pass one of them.")
    if events:
        return evaluation.read_faults(events, rows, feed.channels, options)
    return evaluation.labelled_faults(rows.labels) if options.label_column else None


def _detect_live(detector: Detector, feed: Feed, write: Callable[[bytes], object]) -> Detection:
    log = event_log(detector)
    try:
        for index, (rows, scores) in enumerate(
            scored(detector, feed.clock, telemetry.live_rows(feed, detector.cleaning.reference), log)
        ):
            columns = _score_columns(detector, feed.clock, rows, scores)
            write(csv_bytes(columns, header=not index))
            alarms = pa.array(columns["alarm"] > 0)
            sys.stdout.buffer.write(
                csv_bytes({name: pa.array(column).filter(alarms) for name, column in columns.items()}, header=not index)
            )
            sys.stdout.buffer.flush()
    except KeyboardInterrupt:  # the usual way to end a live stream
        notice("Interrupted: the outputs cover the rows so far.")
    return Detection(detector, feed.source, feed.clock, log.events, _summary(detector, log))


def detect_file(detector: Detector, source: Path, output: Path, events: Path | None, options: ReadOptions) -> Detection:
    """Writes the scores, the events and the summary. Standard input also prints each alarm as it happens."""
    refuse_overwriting(
        [output / name for name in OUTPUTS], [source, events, *(tables.data_files(source) if source.is_dir() else ())]
    )
    live = str(source) == "-"
    if live and (events or options.label_column):
        raise UserError("A live stream cannot be evaluated: drop --events and --label_column, or pass a file.")
    with collected_notices() as notices:
        feed = telemetry.open_feed(source, options, detector.cleaning.channels)
        if live:
            output.mkdir(parents=True, exist_ok=True)
            with (output / "scores.csv").open(
                "wb", buffering=0
            ) as growing:  # a stream cannot be read again: keep every row
                found = _detect_live(detector, feed, growing.write)
        else:
            rows, _ = telemetry.load(feed, detector.cleaning.reference)
            faults = _known_faults(rows, feed, events, options)
            with atomic(output / "scores.csv") as file:
                found = detect_rows(detector, feed, rows, faults, file.write)
            strongest = sorted(
                sorted(found.events, key=lambda event: -event.peak_score)[:_SHOWN_EVENTS], key=lambda event: event.start
            )
            found = dataclasses.replace(
                found, close_ups=[_close_up(detector, feed.clock, rows, event) for event in strongest]
            )
    found.summary["notices"] = notices
    write_csv(output / "events.csv", event_columns(detector, feed.clock, found.events))
    write_json(output / "summary.json", found.summary)
    return found


def _simulated_feed(config: Settings, faulty: bool) -> tuple[Feed, list[Fault]]:
    plan = config.simulator
    channels, truth = simulate_shearer(plan.rows, _SIMULATED_FAULTS * faulty, plan.seed + faulty, plan.face)
    faults = [Fault(fault.start_row, fault.stop_row, frozenset([fault.channel])) for fault in truth]
    return array_feed("the simulated shearer", list(channels), np.array(list(channels.values())).T, "seconds"), faults


def _test_figures(detector: Detector, inputs: Inputs) -> dict[str, Any]:
    if inputs.test_data:
        feed = telemetry.open_feed(inputs.test_data, inputs.options, detector.cleaning.channels)
        rows, _ = telemetry.load(feed, detector.cleaning.reference)
        return detect_rows(detector, feed, rows, _known_faults(rows, feed, inputs.events, inputs.options)).summary
    if inputs.data:
        return {}
    feed, faults = _simulated_feed(detector.config, faulty=True)
    return detect_rows(detector, feed, telemetry.load(feed, detector.cleaning.reference)[0], faults).summary


def training_feed(config: Settings, inputs: Inputs) -> Feed:
    if inputs.flaws or inputs.pretrained or (inputs.events and not inputs.test_data):
        raise UserError(
            "--flaws and --pretrained are for classifiers, and --events describes --test_data: drop the flag."
        )
    if inputs.data is None:
        notice(f"No --data was given: the data is simulated (a shearer on the {config.simulator.face} face).")
        return _simulated_feed(config, faulty=False)[0]
    options = inputs.options
    if (
        inputs.test_data
        and options.label_column
        and not telemetry.has_column(inputs.data, options, options.label_column)
    ):
        options = dataclasses.replace(options, label_column="")  # healthy rows need no labels
    return telemetry.open_feed(inputs.data, options)


def assess(
    detector: Detector, rows: Rows, held_out: Float[np.ndarray, "steps"]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The figures of the calibration, and the evidence that the report draws."""
    held_out = held_out[~np.isnan(held_out)]
    results = {"threshold": detector.threshold, "simulated": detector.simulated, "training_rows": len(rows.times)}
    results["calibration_alarm_rate"] = float(np.mean(held_out > detector.threshold))
    return results, {"held_out_scores": held_out[:: -(-len(held_out) // 20_000)]}


def train_detector(config: Settings, inputs: Inputs, journal: FolderJournal) -> dict[str, Any]:
    started = time.perf_counter()
    with collected_notices() as notices:
        feed = training_feed(config, inputs)
        rows, reference = telemetry.load(feed)
        if rows.labels.any():
            notice(f"{rows.labels.sum():,} training rows are labelled anomalous and are left out.")
            rows.values[rows.labels] = telemetry.BAD
    with run_folder.claimed(
        journal.folder, config, run_folder.fingerprint([feed.channels, reference, rows.times, rows.values])
    ):
        detector, held_out = fit_detector(config, rows, feed.channels, reference, feed.clock != "none", journal)
        detector = dataclasses.replace(detector, simulated=inputs.data is None)
        if not journal.writes:
            return {}
        detector.save(journal.folder)
        results, evidence = assess(detector, rows, held_out)
        results |= _test_figures(detector, inputs) | {"seconds": time.perf_counter() - started, "notices": notices}
        return run_folder.save_results(journal.folder, results, evidence)
