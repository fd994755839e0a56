"""A detector's figures against known faults. Every row counts as scored: there is no point adjustment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float

from mwrjax.data import cells, dates, tables
from mwrjax.data.names import folded
from mwrjax.data.options import ReadOptions
from mwrjax.data.telemetry import FAULTY, UNKNOWN, Feed, Rows
from mwrjax.messages import UserError
from mwrjax.signal.quality import runs
from mwrjax.tasks.detect.events import Event

_COLUMNS = {
    "start_row": (),
    "stop_row": ("end_row",),
    "start": ("start_time",),
    "stop": ("end", "stop_time", "end_time"),
    "channels": ("channel",),
}
_HOUR = 3600 * cells.SECOND


class Fault(NamedTuple):
    start: int  # places among the sorted rows; `stop` is excluded
    stop: int
    channels: frozenset[str] = frozenset()


def labelled_faults(labels: Bool[np.ndarray, "rows"]) -> list[Fault]:
    return [Fault(*edges) for edges in runs(labels).tolist()]


def read_faults(path: Path, rows: Rows, channels: Sequence[str], options: ReadOptions) -> list[Fault]:
    """An events table, by rows (`stop_row` excluded) or by times (`stop` included)."""
    records = tables.read_records(
        path, options, _COLUMNS, lambda keys: {"start_row", "stop_row"} <= keys or {"start", "stop"} <= keys
    )
    if records is None:
        raise UserError(
            f"{path} is not an events table: it needs the columns start_row and stop_row, or start and stop."
        )
    if not records:
        return []
    if "start_row" in records[0]:
        (starts, stops), key = (
            (tables.record_numbers(records, name, path, options) for name in ("start_row", "stop_row")),
            rows.numbers,
        )
    elif cells.is_number(records[0]["start"]):
        starts, stops = (
            tables.record_numbers(records, name, path, options) * cells.SECOND for name in ("start", "stop")
        )
        stops, key = stops + 1, rows.stamps
    else:
        spelled = pa.array([record[name] for name in ("start", "stop") for record in records])
        starts, stops = np.split(
            dates.times(spelled, options.date_order or dates.date_order([spelled], str(path)), str(path)), 2
        )
        stops, key = stops + 1, rows.stamps
    known, faults = {folded(name) for name in channels}, []
    for record, start, stop in zip(records, starts, stops, strict=True):
        if start == cells.NO_TIME or not len(inside := np.flatnonzero((key >= start) & (key < stop))):
            raise UserError(
                f"{path}: the event {', '.join(record.values())} covers no row of the input: mend or remove it."
            )
        named = record.get("channels", "")
        parts = (
            [named] if folded(named) in known else named.split(";" if ";" in named else "," if "," in named else None)
        )
        faults.append(Fault(int(inside[0]), int(inside[-1]) + 1, frozenset(map(folded, parts))))
    return faults


def known_faults(rows: Rows, feed: Feed, events: Path | None, options: ReadOptions) -> list[Fault] | None:
    if events and options.label_column:
        raise UserError("--events and --label_column both give the faults: pass one of them.")
    if events:
        return read_faults(events, rows, feed.channels, options)
    return labelled_faults(rows.labels == FAULTY) if options.label_column else None


def fault_rows(faults: Sequence[Fault], count: int) -> Bool[np.ndarray, "rows"]:
    truth = np.zeros(count, bool)
    for fault in faults:
        truth[fault.start : fault.stop] = True
    return truth


def average_precision(score: Float[np.ndarray, "rows"], truth: Bool[np.ndarray, "rows"]) -> float | None:
    """A row without a score ranks last, so leaving rows unscored gains nothing."""
    if not truth.any():
        return None
    score = np.nan_to_num(score, nan=-np.inf)
    faulty = np.sort(score[truth])
    score.sort()
    return float(
        np.mean((len(faulty) - np.searchsorted(faulty, faulty)) / (len(score) - np.searchsorted(score, faulty)))
    )


def _share(part: float | np.integer, whole: float | np.integer) -> float | None:
    return float(part / whole) if whole else None


def evaluate(
    score: Float[np.ndarray, "rows"],
    threshold: float,
    events: Sequence[Event],
    faults: Sequence[Fault],
    rows: Rows,
    channels: Sequence[str],
    longest_gap: int | None,
) -> dict[str, Any]:
    """A fault is found when an event starts inside it, and an event that starts outside all faults is false.

    Rows whose label is unknown count for nothing, and neither do events that start in them.

    `longest_gap` is None for rows without times, which have no hours or seconds.
    """
    known = rows.labels != UNKNOWN
    truth, alarm = fault_rows(faults, len(score)), (score > threshold) & known
    starts = np.array([event.start for event in events], int)
    inside = [np.flatnonzero((starts >= fault.start) & (starts < fault.stop)).tolist() for fault in faults]
    found = [(fault, [events[index] for index in own]) for fault, own in zip(faults, inside, strict=True) if len(own)]
    blamed = [
        folded(channels[np.sum([event.blame for event in own], axis=0).argmax()]) in fault.channels
        for fault, own in found
    ]
    false_events, named = int(np.count_nonzero((known & ~truth)[starts])), sum(bool(fault.channels) for fault in faults)
    gaps = np.diff(rows.times, append=rows.times[-1])
    healthy_hours = gaps.sum(where=known & ~truth & (gaps <= longest_gap)) / _HOUR if longest_gap else 0
    delays = [
        (own[0].start - fault.start, (rows.times[own[0].start] - rows.times[fault.start]) / cells.SECOND)
        for fault, own in found
    ]
    return {
        "average_precision": average_precision(score[known], truth[known]),
        "f1": _share(2 * np.count_nonzero(alarm & truth), alarm.sum() + truth.sum()),
        "precision": _share(np.count_nonzero(alarm & truth), alarm.sum()),
        "recall": _share(np.count_nonzero(alarm & truth), truth.sum()),
        "false_alarm_rate": _share(np.count_nonzero(alarm & ~truth), np.count_nonzero(known & ~truth)),
        "faulty_rows": int(truth.sum()),
        "unknown_rows": int(np.count_nonzero(~known)),
        "faults": len(faults),
        "faults_found": len(found),
        "false_events": false_events,
        "false_alarms_per_hour": _share(false_events, healthy_hours),
        "median_delay_rows": float(np.median([delay[0] for delay in delays])) if delays else None,
        "median_delay_s": float(np.median([delay[1] for delay in delays])) if delays and longest_gap else None,
        "top_channel_accuracy": _share(sum(blamed), named),
        "segment_shares": [float(alarm[fault.start : fault.stop].mean()) for fault in faults],  # the paper's measure
    }
