"""Running a detector over a file or a live stream, into an output folder."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from mwrjax.data import feeds, telemetry
from mwrjax.data.account import collected_account, exit_status
from mwrjax.data.options import ReadOptions
from mwrjax.data.telemetry import Feed
from mwrjax.data.text import STANDARD_INPUT
from mwrjax.detect import scoring
from mwrjax.detect.detector import Detector
from mwrjax.detect.scoring import Detection, event_columns
from mwrjax.files import atomic, clear_results, csv_bytes, refuse_overwriting, result_folder, write_csv, write_json
from mwrjax.messages import UserError, collected_notices, loss, notice
from mwrjax.tasks.telemetry import known_faults

OUTPUTS = ("scores.csv", "events.csv", "report.html", "summary.json")


def _detect_live(
    detector: Detector, feed: Feed, output: Path, announce: Callable[[bytes], object]
) -> tuple[Detection, UserError | None]:
    """Also returns the mistake that ended the stream, so that the rows before it keep their result."""
    log, mistake = scoring.event_log(detector), None
    arriving = telemetry.live_rows(feed, detector.cleaning.reference)
    sound = (scoring.without_sentinels(rows, feed, detector) for rows in arriving)
    clear_results(output, OUTPUTS, keep=True)
    with (output / "scores.csv").open("wb", buffering=0) as growing:  # a stream cannot be read again: keep every row
        try:
            for index, (rows, scores) in enumerate(scoring.scored(detector, feed.clock, sound, log)):
                columns = scoring.score_columns(detector, feed.clock, rows, scores)
                growing.write(csv_bytes(columns, header=not index))
                alarmed = pa.array(columns["alarm"] > 0)
                alarms = {name: pa.array(column).filter(alarmed) for name, column in columns.items()}
                announce(csv_bytes(alarms, header=not index))
        except KeyboardInterrupt:  # the usual way to end a live stream
            notice("Interrupted: the outputs cover the rows so far.")
        except UserError as error:
            loss(f"The stream was not read to its end. {(mistake := error)}")
    feed.account.report()
    return Detection(detector, feed.source, feed.clock, log.events, scoring.summary_of(detector, log)), mistake


def _detect_stored(
    detector: Detector, feed: Feed, output: Path, events: Path | None, options: ReadOptions
) -> Detection:
    rows, _ = telemetry.load(feed, detector.cleaning.reference)
    faults = known_faults(rows, feed, events, options)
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
    report: Callable[[Path, Detection], tuple[str, str]] = lambda *_: ("", ""),
    more_outputs: tuple[str, ...] = (),
) -> Detection:
    """Writes the scores, the events, the summary and what `report` writes, as one whole.

    A live stream's alarms go to `announce` as they happen, as CSV. `more_outputs` names what `report` writes
    besides its page.
    """
    refuse_overwriting([output / name for name in OUTPUTS], [source, events])
    live, mistake = source == STANDARD_INPUT, None
    if live and (events or options.label_column):
        raise UserError("A live stream cannot be evaluated: drop --events and --label_column, or pass a file.")
    with result_folder(output, (*(OUTPUTS[1:] if live else OUTPUTS), *more_outputs)) as staged:
        with collected_notices() as notices, collected_account() as account:
            feed = feeds.open_feed(source, options, detector.cleaning.channels, besides=events)
            refuse_overwriting([output / name for name in OUTPUTS], feed.files)
            if live:
                found, mistake = _detect_live(detector, feed, output, announce)
            else:
                found = _detect_stored(detector, feed, staged, events, options)
        found.summary.update(exit_status=exit_status(account), account=account, notices=notices)
        write_csv(staged / "events.csv", event_columns(detector, feed.clock, found.events))
        write_json(staged / "summary.json", found.summary)
        found = dataclasses.replace(found, headline=report(staged, found))
    if mistake:
        raise mistake
    return found
