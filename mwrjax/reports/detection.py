"""The report of `mwrjax detect`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mwrjax.data.account import account_lines
from mwrjax.data.cells import SECOND
from mwrjax.data.telemetry import time_texts
from mwrjax.detect.scoring import CloseUp, Detection, event_columns
from mwrjax.reports import page
from mwrjax.reports.figures import GREY, RED, draw_trace, figure, logarithmic
from mwrjax.reports.page import Block

_FIGURES = {
    "average_precision": "Average precision",
    "f1": "F1 at the stored threshold",
    "recall": "Share of faulty rows in alarm",
    "false_alarm_rate": "Share of healthy rows in alarm",
    "faults": "Known faults",
    "faults_found": "Faults in which an event starts",
    "false_events": "Events that start outside every fault",
    "false_alarms_per_hour": "False events per healthy hour",
    "median_delay_rows": "Median delay, rows",
    "median_delay_s": "Median delay, s",
    "top_channel_accuracy": "Share of faults with the right top channel",
}


def evaluation_blocks(summary: dict[str, Any]) -> list[Block]:
    if "faults" not in summary:
        return []
    return [
        page.heading("Against the known faults"),
        page.facts({title: summary[key] for key, title in _FIGURES.items()}),
    ]


def _label_times(axes: Any, found: Detection) -> None:
    """Rows are drawn evenly and labelled with their times, so an outage takes no room."""
    times = found.times
    assert times is not None

    def label(place: float, _: int) -> str:
        if found.clock == "none":
            return f"{place:.0f}"
        if not 0 <= place < len(times):
            return ""
        (text,) = time_texts(times[int(place)][None] // SECOND * SECOND, found.clock)
        return str(text).replace(" ", "\n").removesuffix(".0")

    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(label))
    axes.set_xlabel({"none": "row", "seconds": "time, s", "dates": "time"}[found.clock])


def _spans(axes: Any, spans: list[tuple[int, int]], bottom: float, height: float, colour: str, alpha: float) -> None:
    ranges = [(start, stop - start) for start, stop in spans]
    axes.broken_barh(
        ranges,
        (bottom, height),
        transform=axes.get_xaxis_transform(),
        color=colour,
        alpha=alpha,
        rasterized=len(spans) > 500,
    )


def _overview(blocks: list[Block], found: Detection) -> None:
    assert found.score is not None
    threshold = found.detector.threshold
    caption = (
        "The score, with the threshold as a line and the events shaded."
        + " Grey bars mark the known faults." * bool(found.faults)
    )
    with figure(blocks, caption, height=3.2) as (axes,):
        draw_trace(axes, np.maximum(found.score, threshold / 20))
        axes.axhline(threshold, color=RED)
        logarithmic(axes)
        _spans(axes, [(event.start, event.stop) for event in found.events], 0, 1, RED, 0.18)
        _spans(axes, [(fault.start, fault.stop) for fault in found.faults], 0, 0.03, GREY, 1)
        axes.set(ylabel="score", xlim=(0, len(found.score)))
        _label_times(axes, found)


def _close_up(blocks: list[Block], found: Detection, shown: CloseUp) -> None:
    event, channels = shown.event, found.detector.cleaning.channels
    suspects = event.suspects()
    blocks.append(
        page.heading(f"Rows {event.start_row} to {event.stop_row}: {', '.join(channels[index] for index in suspects)}")
    )
    with figure(
        blocks,
        "The suspect channels, with the event shaded.",
        len(suspects),
        height=0.8 + 1.1 * len(suspects),
        sharex=True,
    ) as axes:
        for each, channel, trace in zip(axes, suspects, shown.traces.T, strict=True):
            held = trace[np.maximum.accumulate(np.where(np.isnan(trace), 0, np.arange(len(trace))))]
            draw_trace(each, np.where(np.isfinite(held), held, np.nan), start=shown.first)
            _spans(each, [(event.start, event.stop)], 0, 1, RED, 0.12)
            each.set_title(channels[channel], loc="left")
        _label_times(axes[-1], found)
    if shown.error is None:
        return
    names, top = found.detector.config.frames.matrices, suspects[0]
    with figure(
        blocks,
        "The network's residual matrices near the peak: how far each pair of channels is from what it rebuilt.",
        1,
        3,
        2.7,
        sharey=True,
    ) as axes:
        for each, name, error in zip(axes, names, shown.error, strict=False):
            each.figure.colorbar(each.imshow(error, cmap="Reds", vmin=0, interpolation="none"), shrink=0.85)
            each.set(title=name, xticks=[top], xticklabels=[channels[top]], yticks=[top], yticklabels=[channels[top]])


def write_detection_report(folder: Path, found: Detection) -> tuple[str, str]:
    summary, events = found.summary, found.events
    columns = {
        name: np.asarray(column).tolist() for name, column in event_columns(found.detector, found.clock, events).items()
    }
    columns["channels"] = [names.replace(";", ", ") for names in columns["channels"]]
    conclusion, detail = f"{len(events):,} event(s) in {summary['rows']:,} rows", "No score rose above the threshold."
    if events:
        top = int(np.argmax(columns["peak_score"]))
        times = events[top].peak_score / found.detector.threshold
        detail = f"The strongest starts at row {events[top].start_row}, peaks at {times:.1f} times the threshold"
        detail += f", and points to {columns['channels'][top]}."
    if losses := summary["account"]["losses"]:
        conclusion, detail = f"Incomplete: {conclusion}", " ".join([*losses[:2], detail if events else ""]).strip()
    blocks: list[Block] = []
    if found.score is not None and not np.isnan(found.score).all():
        _overview(blocks, found)
    if events:
        header = [name for name in columns if found.clock != "none" or name not in ("start", "stop")]
        blocks += [
            page.heading("Events"),
            page.table(
                [name.replace("_", " ") for name in header], list(zip(*(columns[name] for name in header), strict=True))
            ),
        ]
    blocks += evaluation_blocks(summary)
    if 0 < len(found.close_ups) < len(events):
        blocks.append(page.paragraph(f"The {len(found.close_ups)} strongest events follow."))
    for shown in found.close_ups:
        _close_up(blocks, found, shown)
    notices = summary["notices"] + account_lines(summary["account"])
    notices += ["The detector was trained on simulated data."] * summary["simulated"]
    page.write_page(
        folder / "report.html",
        f"Anomaly detection: {found.source}",
        conclusion,
        detail,
        blocks,
        notices,
        "alarm" if events else "doubt" if losses else "plain",
    )
    return conclusion, detail
