"""Training windows from whole passes and a table of known flaw positions."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mwrjax.classify.conditioning import NetworkInput, fit_scale
from mwrjax.data import tables
from mwrjax.data.along_rope import along_rope
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import open_recording
from mwrjax.data.sources import Source, window_source
from mwrjax.data.windows import levelled
from mwrjax.messages import UserError, listed, notice
from mwrjax.ops.inference import map_rows
from mwrjax.signal.background import EVENT_SHARE

HEALTHY = "normal"
_COLUMNS = {"position_m": ("position", "position_(m)", "位置"), "label": ("class", "标签"), "file": ("source",)}


def _rest_labels(windows: Float[np.ndarray, "windows length channels"], rest: str) -> list[str]:
    """By default only the quieter half counts as healthy: the table may not list every flaw."""
    if rest != "quiet" or not len(windows):
        return [HEALTHY if rest == "healthy" else ""] * len(windows)
    x, smoothing = np.nan_to_num(levelled(windows)), max(windows.shape[1] // 64, 1)
    total = np.cumsum(map_rows(NetworkInput(3), fit_scale(x), x, 8), axis=1)
    peak = np.abs(total[:, smoothing:] - total[:, :-smoothing]).max((1, 2))
    return [HEALTHY if quiet else "" for quiet in peak <= np.median(peak)]


def _marked_windows(
    samples: np.ndarray, marks: np.ndarray, labels: list[str], window: int, rest_is: str
) -> tuple[np.ndarray, list[str]]:
    """In rope order and without overlap between a flaw's window and any other kind, so that a split leaks nothing."""
    reach = round(window * EVENT_SHARE / 2)
    starts: dict[int, str] = {}
    for index, (mark, label) in enumerate(zip(marks, labels, strict=True)):
        others = np.delete(marks, index)
        lowest = max(0, mark + reach - window, others[others <= mark].max(initial=-reach) + reach)
        highest = min(
            len(samples) - window,
            max(mark - reach, 0),
            others[others > mark].min(initial=len(samples) + reach) - reach - window,
        )
        if lowest <= highest:
            starts[int(np.clip(mark - window // 2, lowest, highest))] = label
    if len(starts) < len(marks):
        notice(
            f"{len(marks) - len(starts)} marked flaws lie too close to others for a window of their own, "
            "and are left out."
        )
    grid = np.arange(0, len(samples) - window + 1, window)
    rest = grid[[np.abs(marks - start - window / 2).min(initial=np.inf) > 1.5 * window for start in grid]]
    starts |= zip(rest.tolist(), _rest_labels(samples[rest[:, None] + np.arange(window)], rest_is), strict=True)
    ordered = np.array(sorted(starts), int)
    return samples[ordered[:, None] + np.arange(window)], [starts[start] for start in ordered]


def read_marked_passes(
    data: Path,
    table: Path,
    options: ReadOptions,
    window: int,
    rest: str,
    speed_m_s: float | None,
    rate_hz: float | None,
) -> list[Source]:
    records = tables.read_records(table, options, _COLUMNS, lambda keys: {"position_m", "label"} <= keys)
    if not records:
        raise UserError(
            f"{table} lists no flaws: it needs the columns position_m and label, and file for several passes."
        )
    files = [file for file in tables.data_files(data) if not file.samefile(table)] if data.is_dir() else [data]
    positions = tables.record_numbers(records, "position_m", table, options)
    names = np.array([record.get("file", "").replace("\\", "/").rpartition("/")[2].casefold() for record in records])
    if len(files) == 1:
        names = np.where(names == "", files[0].name.casefold(), names)
    if strangers := sorted(set(names) - {file.name.casefold() for file in files}):
        raise UserError(
            f"{table}: the file column must name a pass in {data}, "
            f"and {listed(map(repr, map(str, strangers)))} does not."
        )
    if not speed_m_s:
        raise UserError("Training from passes needs the nominal rope speed: set --config.data.speed_m_s.")
    sources: list[Source] = []
    for file in files:
        stream = open_recording(file, options, *((sources[0].channels, sources[0].samples.shape[2]) if sources else ()))
        stream = dataclasses.replace(stream, rate_hz=stream.rate_hz or rate_hz)
        rate_hz = sources[0].rate_hz if sources else stream.rate_hz
        if not rate_hz:
            raise UserError(f"{file} does not give its sample rate: set --config.data.rate_hz.")
        pieces = list(along_rope(stream, speed_m_s / rate_hz, None if stream.metres_per_count else speed_m_s))
        samples, own = np.concatenate([piece.samples for piece in pieces]), names == file.name.casefold()
        marks = (positions[own] - pieces[0].origin_m) / pieces[0].step_m
        if len(samples) < window or not ((marks >= 0) & (marks <= len(samples))).all():
            raise UserError(
                f"{table} has a position outside {file}, or the pass is shorter than a window: positions are in metres."
            )
        labels = [record["label"] for record, mine in zip(records, own, strict=True) if mine]
        x, labels = _marked_windows(samples, marks.round().astype(int), labels, window, rest)
        sources.append(
            window_source(str(file), x, labels, rate_hz=rate_hz, channels=stream.channels, unit=stream.unit, path=file)
        )
    return sources
