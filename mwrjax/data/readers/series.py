"""Text files with a labelled series on each line: UCR tables and aeon's .ts."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from mwrjax.data import cells, limits, text
from mwrjax.data.account import open_account
from mwrjax.data.options import ReadOptions
from mwrjax.data.readers.layout import is_numbered_header
from mwrjax.data.sources import Source, padded_source
from mwrjax.messages import UserError

_UCR_LEAST_COLUMNS = 33


def _numbers(values: str, mark: str, decimal: str, where: str, missing: collections.Counter[str]) -> np.ndarray:
    parts = pc.utf8_split_whitespace([values]) if mark == " " else pc.split_pattern([values], mark)
    return cells.numbers(parts.flatten(), decimal, where, missing)


def _source(path: Path, series: Iterable[tuple[Sequence[np.ndarray], str]], rate_hz: float | None) -> Source:
    listed_series = list(series)
    if len(counts := {len(channels) for channels, _ in listed_series}) != 1 or 0 in counts:
        raise UserError(f"{path} holds no series, or series with different numbers of channels: export it again.")
    length = max(len(channel) for channels, _ in listed_series for channel in channels)
    limits.require_loadable(8 * len(listed_series) * length * max(counts), path)
    x = np.full((len(listed_series), length, counts.pop()), np.nan)
    for window, (channels, _) in zip(x, listed_series, strict=True):
        for column, channel in zip(window.T, channels, strict=True):
            column[: len(channel)] = channel
    return padded_source(str(path), x, [label for _, label in listed_series], rate_hz=rate_hz, path=path)


def ucr_source(path: Path, options: ReadOptions) -> Source | None:
    """None for a file that has a header, or too few columns."""
    head, blocks = text.head_of(text.text_blocks(path, options.encoding))
    longest = max(head, key=len, default="").strip()
    mark = next((mark for mark in "\t;|, " if longest.count(mark) >= _UCR_LEAST_COLUMNS - 1), None)
    if mark is None or options.channel:
        return None
    rows = [[cell.strip(' "') for cell in (line.split() if mark == " " else line.split(mark))] for line in head]
    wide = [row for row in rows if sum(map(bool, row)) >= _UCR_LEAST_COLUMNS - 1]
    kinds = [cells.kind(cell) for cell in wide[0][:100]] if wide else ["text"]
    is_named = kinds[0] == "text" or 2 * kinds.count("text") > len(kinds) or {"date", "clock"} & set(kinds)
    if is_named or is_numbered_header(wide[0], wide[1:]):
        return None
    decimal = options.decimal or cells.decimal_mark(wide[0][:1000], str(path), mark == ";")
    account = open_account(str(path))

    def series() -> Iterable[tuple[list[np.ndarray], str]]:
        for number, line in enumerate(text.all_lines(blocks), 1):
            line = line.replace('"', "").rstrip(f" {mark}").lstrip(" ")
            if (
                not re.match(rf"[^{mark}]*{re.escape(mark)}\s*[+-]?[\d.]|.*\d{re.escape(mark)}+[+-]?\d", line)
                or line[0] == "#"
            ):
                account.skip(bool(line), "a title or a remark")
                continue
            values = _numbers(line, mark, decimal, f"{path}, line {number}", account.missing_values)
            if not np.isnan(values[0]) and not values[0].is_integer():
                raise UserError(
                    f"{path} seems to be a UCR table, but its first column is not a whole-number label: "
                    "add a header if it is a recording."
                )
            account.rows += 1
            yield [values[1:]], "" if np.isnan(values[0]) else f"{values[0]:.0f}"

    return _source(path, series(), options.rate_hz)


def ts_source(path: Path, options: ReadOptions) -> Source:
    lines = (
        (number, line.strip())
        for number, line in enumerate(text.all_lines(text.text_blocks(path, options.encoding)), 1)
    )
    header = [
        line.casefold().split() for _, line in itertools.takewhile(lambda pair: pair[1].casefold() != "@data", lines)
    ]
    stated = {words[0] for words in header if words[1:2] == ["true"]}
    if stated & {"@timestamps", "@targetlabel"}:
        raise UserError(f"{path} seems to hold series with time stamps or regression targets: save classes and values.")
    account = open_account(str(path))

    def series() -> Iterable[tuple[list[np.ndarray], str]]:
        for number, line in lines:
            if not line or line.startswith(("#", "%")):
                account.skip(bool(line), "a title or a remark")
                continue
            channels = line.split(":")
            label = channels.pop().strip() if "@classlabel" in stated else ""
            account.rows += 1
            where = f"{path}, line {number}"
            yield [_numbers(channel, ",", "point", where, account.missing_values) for channel in channels], label

    return _source(path, series(), options.rate_hz)
