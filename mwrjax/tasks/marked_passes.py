"""Training windows from whole passes and a table of known flaw positions."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mwrjax.data import limits, tables
from mwrjax.data.along_rope import along_rope
from mwrjax.data.options import ReadOptions
from mwrjax.data.passes import FLAW_COLUMNS, open_pass
from mwrjax.data.sources import Source, window_source
from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError, listed, notice
from mwrjax.rope import search
from mwrjax.rope.wires import UNCOUNTED, label_for
from mwrjax.signal.background import EVENT_SHARE

HEALTHY = "normal"


def _rest_labels(windows: Float[np.ndarray, "windows length channels"], rest: str) -> list[str]:
    """By default only the quieter half counts as healthy: the table may not list every flaw."""
    if rest != "quiet" or not len(windows):
        return [HEALTHY if rest == "healthy" else ""] * len(windows)
    peak = search.strongest_scores(np.nan_to_num(windows.mean(2)))
    return [HEALTHY if quiet else "" for quiet in peak <= np.median(peak)]


def _marked_windows(
    samples: np.ndarray, marks: np.ndarray, labels: list[str], window: int, rest: str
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
    between = grid[[np.abs(marks - start - window / 2).min(initial=np.inf) > 1.5 * window for start in grid]]
    starts |= zip(between.tolist(), _rest_labels(samples[between[:, None] + np.arange(window)], rest), strict=True)
    ordered = np.array(sorted(starts), int)
    return samples[ordered[:, None] + np.arange(window)], [starts[start] for start in ordered]


def _owner(spelled: str, files: Sequence[Path], table: Path) -> Path:
    """The pass whose path shares the longest ending with a table's `file` cell."""
    wanted = [part.casefold() for part in spelled.replace("\\", "/").split("/") if part not in ("", ".")]

    def shared(file: Path) -> int:
        same = [own.casefold() == part for own, part in zip(file.resolve().parts[::-1], wanted[::-1], strict=False)]
        return [*same, False].index(False)

    best = [file for file in files if shared(file) == max(map(shared, files))]
    if len(best) > 1 or (wanted and not shared(best[0])):
        cause = f"{spelled!r} fits {listed(best)}" if shared(best[0]) else f"{spelled!r} does not"
        raise UserError(f"{table}: the file column must name one pass, with its folder if need be, and {cause}.")
    return best[0]


def _label(record: Mapping[str, str], wires: float, table: Path) -> str:
    """A count that was filled in names a flaw that has no class of its own."""
    label = record.get("label", "")
    if label not in ("", UNCOUNTED) or np.isnan(wires):
        return label
    if wires < 0 or wires % 1:
        raise UserError(f"{table}: {wires:g} is not a count of broken wires: mend the cell.")
    return label_for(int(wires)) if wires else HEALTHY


def read_marked_passes(
    data: Path,
    table: Path,
    options: ReadOptions,
    window: int,
    rest: str,
    speed_m_s: float | None,
    rate_hz: float | None,
) -> list[Source]:
    """A source of ready-cut windows for each pass. `speed_m_s` and `rate_hz` serve files without a position."""
    records = tables.read_records(
        table, options, FLAW_COLUMNS, lambda keys: "position_m" in keys and bool({"label", "broken_wires"} & keys)
    )
    if not records:
        raise UserError(
            f"{table} lists no flaws: it needs the columns position_m and label, and file for several passes."
        )
    files = [file for file in tables.data_files(data) if not file.samefile(table)] if data.is_dir() else [data]
    if not files:
        raise UserError(f"{data} holds no passes: supported endings are {listed(tables.SUFFIXES, 20)}.")
    positions, wires = (tables.record_numbers(records, key, table, options) for key in ("position_m", "broken_wires"))
    labels = np.array([_label(record, count, table) for record, count in zip(records, wires, strict=True)])
    owners = {spelled: _owner(spelled, files, table) for spelled in {record.get("file", "") for record in records}}
    sources: list[Source] = []
    for file in files:
        first = sources[0] if sources else None
        stream, sensors, *_ = open_pass(file, options, first.channels if first else ())
        stream = dataclasses.replace(stream, rate_hz=stream.rate_hz or rate_hz)
        if not (stream.metres_per_count or (speed_m_s and stream.rate_hz)):
            raise UserError(
                f"{file} has no distance column in a known unit: "
                f"set --config.data.{'rate_hz' if speed_m_s else 'speed_m_s'}."
            )
        nominal_hz = first.rate_hz if first else stream.rate_hz if speed_m_s else None
        step_m = first.step_m if first else speed_m_s / nominal_hz if speed_m_s and nominal_hz else None
        pieces, size = [], 0
        for piece in along_rope(stream, step_m, speed_m_s):
            limits.require_loadable(size := size + piece.samples.nbytes, file)
            pieces.append(piece)
        own = np.array([owners[record.get("file", "")] == file for record in records])
        samples = np.concatenate([piece.samples[:, :sensors] for piece in pieces] or [np.zeros((0, sensors))])
        marks = (positions[own] - pieces[0].origin_m) / pieces[0].step_m if pieces else positions[own]
        if len(samples) < window or not ((marks >= 0) & (marks <= len(samples))).all():
            raise UserError(
                f"{table} has a position outside {file}, or the pass is shorter than a window: positions are in metres."
            )
        if first and sensors != first.samples.shape[2]:
            raise UserError(f"{file} has {sensors} channel(s), unlike {first.name}: use passes with the same sensors.")
        unit = first.unit if first else stream.unit
        samples = samples * (unit_factor(stream.unit, unit) or 1)
        x, named = _marked_windows(samples, marks.round().astype(int), labels[own].tolist(), window, rest)
        facts = {"rate_hz": nominal_hz, "step_m": step_m or abs(pieces[0].step_m), "unit": unit, "path": file}
        sources.append(window_source(str(file), x, named, channels=stream.channels[:sensors], **facts))
    return sources
