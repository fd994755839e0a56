"""Opening a rope pass: its local-flaw channel or ring of sensors, and its area-loss channel."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mwrjax.data import columns
from mwrjax.data.names import find_name, folded, matches, split_unit
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import Stream, stream_of
from mwrjax.data.tables import open_table
from mwrjax.messages import UserError, listed

# Of a table of flaws along a pass, with their other spellings.
FLAW_COLUMNS = {
    "position_m": ("position", "position_(m)", "位置"),
    "label": ("class", "标签"),
    "broken_wires": ("wires",),
    "file": ("source",),
}
_LEAST_RING = 3
_LMA = r"(?<![a-z])lma(?![a-z])|area.?loss|loss.*area|截面.*损失"


class Pass(NamedTuple):
    stream: Stream  # the flaw channels, and then the area loss if there is one
    sensors: int
    lma_unit: str | None  # None without that channel
    unread: list[str]  # columns that may show damage too, and that the user did not choose to leave out


def _is_ring(names: Sequence[str]) -> bool:
    """Names that differ only in a number, such as H1 to H12."""
    return len(names) >= _LEAST_RING and len({re.sub(r"\d+", "#", folded(name)) for name in names}) == 1


def open_pass(path: Path, options: ReadOptions, trained: Sequence[str] = (), lma_channel: str = "") -> Pass:
    """`trained` names the channels that a model knows. A ring is taken whole, and else one channel must stand out."""
    table = open_table(path, options)
    signals = columns.find_roles(table, options).signals
    names = [table.names[column] for column in signals]
    if lma_channel:
        lma = [find_name(lma_channel, names, f"{table.source} has no area-loss channel")]
    else:
        lma = [index for index, name in enumerate(names) if re.search(_LMA, folded(split_unit(name)[0]))]
    if len(lma) > 1:
        raise UserError(f"{table.source} has several area-loss channels: choose one with --lma_channel.")
    others = [name for index, name in enumerate(names) if index not in lma]
    numeric = [name for name in others if columns.is_numeric(table, signals[names.index(name)])] or others
    rings = [
        ring for name in numeric if _is_ring(ring := [other for other in numeric if _is_ring([name, name, other])])
    ]
    if options.channel and options.channel != ("all",):
        chosen = [names[find_name(name, names, f"{table.source} has no channel")] for name in options.channel]
        chosen = [name for name in chosen if name in others]
    elif trained and all(len(matches(name, others)) == 1 for name in trained):
        chosen = [others[matches(name, others)[0]] for name in trained]
    elif options.channel or len(numeric) == 1 or (rings and len(rings[0]) == len(numeric)):
        chosen = numeric
    elif len(local := matches("LF", numeric, partly=True)) == 1:
        chosen = [numeric[local[0]]]
    else:
        chosen = []
    if not chosen:
        raise UserError(
            f"{table.source} has no single flaw channel ({listed(names)}): "
            "choose with --channel=NAME,NAME or --channel=all."
        )
    stream = stream_of(table, dataclasses.replace(options, channel=(*chosen, *(names[index] for index in lma))))
    units = {name: columns.unit_of(table, column) for name, column in zip(names, signals, strict=True)}
    left = [name for name in numeric if name not in chosen]
    unread = [name for name in left if units[name] == "%" and not (lma or options.channel)]
    if stream.unit and not (options.channel or _is_ring(left) or _is_ring(chosen)):  # a ring and its mean say the same
        unread += [name for name in left if units[name] == stream.unit]
    return Pass(stream, len(chosen), units[names[lma[0]]] if lma else None, unread)
