"""A detector's figures against known faults. Every row counts as scored: there is no point adjustment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.data import cells
from mwrjax.data.names import folded
from mwrjax.data.telemetry import UNKNOWN, Rows
from mwrjax.detect.events import Event
from mwrjax.detect.metrics import row_figures, share
from mwrjax.signal.quality import runs

_HOUR = 3600 * cells.SECOND


class Fault(NamedTuple):
    start: int  # places among the sorted rows; `stop` is excluded
    stop: int
    channels: frozenset[str] = frozenset()


def labelled_faults(labels: Bool[np.ndarray, "rows"]) -> list[Fault]:
    return [Fault(*edges) for edges in runs(labels).tolist()]


def fault_rows(faults: Sequence[Fault], count: int) -> Bool[np.ndarray, "rows"]:
    truth = np.zeros(count, bool)
    for fault in faults:
        truth[fault.start : fault.stop] = True
    return truth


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
    return row_figures(score[known], alarm[known], truth[known]) | {
        "faulty_rows": int(truth.sum()),
        "unknown_rows": int(np.count_nonzero(~known)),
        "faults": len(faults),
        "faults_found": len(found),
        "false_events": false_events,
        "false_alarms_per_hour": share(false_events, healthy_hours),
        "median_delay_rows": float(np.median([delay[0] for delay in delays])) if delays else None,
        "median_delay_s": float(np.median([delay[1] for delay in delays])) if delays and longest_gap else None,
        "top_channel_accuracy": share(sum(blamed), named),
        "segment_shares": [float(alarm[fault.start : fault.stop].mean()) for fault in faults],  # the paper's measure
    }
