"""Running a detector over a file or a live stream, into an output folder."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from mwrjax.data import feeds, tables, telemetry
from mwrjax.data.options import ReadOptions
from mwrjax.data.telemetry import Feed
from mwrjax.data.text import STANDARD_INPUT
from mwrjax.files import atomic, csv_bytes, refuse_overwriting, write_csv, write_json
from mwrjax.messages import UserError, collected_notices, notice
from mwrjax.tasks.detect import evaluation, scoring
from mwrjax.tasks.detect.detector import Detector
from mwrjax.tasks.detect.scoring import Detection, event_columns

OUTPUTS = ("scores.csv", "events.csv", "summary.json", "report.html")


def _detect_live(detector: Detector, feed: Feed, output: Path, announce: Callable[[bytes], object]) -> Detection:
    log, arriving = scoring.event_log(detector), telemetry.live_rows(feed, detector.cleaning.reference)
    output.mkdir(parents=True, exist_ok=True)
    with (output / "scores.csv").open("wb", buffering=0) as growing:  # a stream cannot be read again: keep every row
        try:
            for index, (rows, scores) in enumerate(scoring.scored(detector, feed.clock, arriving, log)):
                columns = scoring.score_columns(detector, feed.clock, rows, scores)
                growing.write(csv_bytes(columns, header=not index))
                alarmed = pa.array(columns["alarm"] > 0)
                alarms = {name: pa.array(column).filter(alarmed) for name, column in columns.items()}
                announce(csv_bytes(alarms, header=not index))
        except KeyboardInterrupt:  # the usual way to end a live stream
            notice("Interrupted: the outputs cover the rows so far.")
    return Detection(detector, feed.source, feed.clock, log.events, scoring.summary_of(detector, log))


def _detect_stored(
    detector: Detector, feed: Feed, output: Path, events: Path | None, options: ReadOptions
) -> Detection:
    rows, _ = telemetry.load(feed, detector.cleaning.reference)
    faults = evaluation.known_faults(rows, feed, events, options)
    with atomic(output / "scores.csv") as file:
        found = scoring.detect_rows(detector, feed, rows, faults, file.write)
    return dataclasses.replace(found, close_ups=scoring.close_ups(found, rows))


def detect_file(
    detector: Detector,
    source: Path,
    output: Path,
    events: Path | None,
    options: ReadOptions,
    announce: Callable[[bytes], object] = lambda _: None,
) -> Detection:
    """Writes the scores, the events and the summary. A live stream's alarms go to `announce` as they happen, as CSV."""
    inputs = [source, events, *(tables.data_files(source) if source.is_dir() else ())]
    refuse_overwriting([output / name for name in OUTPUTS], inputs)
    live = source == STANDARD_INPUT
    if live and (events or options.label_column):
        raise UserError("A live stream cannot be evaluated: drop --events and --label_column, or pass a file.")
    with collected_notices() as notices:
        feed = feeds.open_feed(source, options, detector.cleaning.channels)
        if live:
            found = _detect_live(detector, feed, output, announce)
        else:
            found = _detect_stored(detector, feed, output, events, options)
    found.summary["notices"] = notices
    write_csv(output / "events.csv", event_columns(detector, feed.clock, found.events))
    write_json(output / "summary.json", found.summary)
    return found
