"""A historian's long export, with a row for each reading of a tag, and what its quality marks mean."""

import collections
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool

from mwrjax.data import cells, columns
from mwrjax.data.columns import Roles
from mwrjax.data.names import folded, split_unit
from mwrjax.data.table import Block, Table

SHUTDOWN = "$RT_OFF$"  # WinCC's marker rows have names of this form
QUALITY = (
    r"(opc_?|data_?)?quality(_?code)?|qual|validity|valid|is_?good|questionable"
    r"|status(_?code)?|data_?integrity|qualität|质量(码|戳)?|品质"
)
_TAG = (
    r"(tag|var|variable|item|point|node|channel|sensor|signal|metric|parameter)_?(name|path|id)?"
    r"|name|path|测点(名称?)?|点名|位号"
)
_VALUE = r"(var|int|float|double|real|num|numeric|raw|tag)?_?value(_?(int|float|double))?|val|reading|wert|值|数值"
_GOOD_WORD = re.compile(r"(good|ok|valid|true|yes|normal|gut|好|良好|正常)")
_BAD_WORD = re.compile(
    r"bad|uncertain|questionable|doubtful|suspect|stale|invalid|false|error|fail|fault|timeout|offline|disabled"
    r"|not?.?(good|ok|connected|data)|comm|out.?of|schlecht|坏|无效|故障"
)


class LongColumns(NamedTuple):
    tag: int
    values: list[int]  # several where each type of value has its own; the first that is filled counts
    quality: int | None


def long_columns(table: Table, roles: Roles) -> LongColumns | None:
    """Known by their headings or else by their content: one column of numbers beside one of names that repeat."""

    def headed(pattern: str) -> list[int]:
        return [c for c, name in enumerate(table.names) if re.fullmatch(pattern, folded(split_unit(name)[0]))]

    qualities = sorted(headed(QUALITY), key=lambda column: "status" in folded(table.names[column]))
    others = [column for column in roles.signals if column not in qualities]
    numeric = [column for column in others if columns.is_numeric(table, column)]
    wordy = [column for column in others if columns.kind_of(table.head[column]) == "text"]
    tags, values = sorted(headed(_TAG), key=lambda column: column not in wordy), headed(_VALUE)
    if not (tags and values) and len(set(numeric) - set(tags)) == 1:
        tags = tags or [column for column in wordy if 2 * len(pc.unique(table.head[column])) <= len(table.head[0])]
        values = [column for column in numeric if column not in tags]
    return LongColumns(tags[0], values, qualities[0] if qualities else None) if tags and values else None


def _code(mark: str) -> int | None:
    if match := re.fullmatch(r"(0x[0-9a-f]+)|(-?\d+)([.,]0*)?", mark):
        return int(match[1], 16) if match[1] else int(match[2])
    return None


def _is_good(seen: collections.Counter[str], heading: str) -> Callable[[str], bool]:
    """The marks that a column holds tell its convention: 0 is good in OPC UA, and bad in OPC DA and WinCC."""
    codes = [code for mark, _ in seen.most_common() if (code := _code(mark)) is not None]
    says_good = any(map(_GOOD_WORD.match, seen))
    opc_da = any(192 <= code < 256 for code in codes)
    opc_ua = any(not 0 <= code < 2**30 for code in codes)

    def is_good(mark: str) -> bool:
        if heading == "questionable":
            return mark in ("", "0", "false")
        if (code := _code(mark)) is None:
            return not mark or bool(_GOOD_WORD.match(mark)) or not (says_good or _BAD_WORD.search(mark))
        if opc_da:
            return 192 <= code < 256
        if opc_ua:
            return 0 <= code < 2**30
        return code != 0 if heading.startswith(("valid", "is")) else code == codes[0]

    return is_good


def quality_reader(table: Table, column: int) -> Callable[[Block], Bool[np.ndarray, "rows"]]:
    """A reader of which rows of a block are not marked good."""
    seen: collections.Counter[str] = collections.Counter()

    def marks_of(cells_: pa.Array) -> pa.DictionaryArray:
        marks = pc.utf8_lower(cells.texts(cells_)).dictionary_encode()
        seen.update(dict(zip(marks.dictionary.to_pylist(), np.bincount(marks.indices).tolist(), strict=True)))
        return marks

    for part in table.scan(column):
        marks_of(part)
        if any(mark == "192" or _GOOD_WORD.match(mark) for mark in seen):
            break

    def read(block: Block) -> np.ndarray:
        marks = marks_of(block[column])
        is_good = _is_good(seen, folded(table.names[column]))
        return ~np.array(list(map(is_good, marks.dictionary.to_pylist())))[marks.indices.to_numpy()]

    return read


def wide_qualities(table: Table, signals: list[int]) -> dict[int, list[int]]:
    """The quality columns of a wide table, such as "flow quality", each with the columns that it is about."""
    stems = {folded(split_unit(table.names[column])[0]): column for column in signals}
    found = {}
    for stem, column in stems.items():
        if match := re.fullmatch(rf"(?:(?P<of>.+?)[_./:-])?(?:{QUALITY})", stem):
            marks = set(cells.texts(table.head[column]).to_pylist())
            coded = any(mark == "192" or mark.casefold() == "good" for mark in marks) and len(marks) < 8
            about = [stems[name] for name in stems if re.fullmatch(rf"{re.escape(match['of'] or '')}(.value)?", name)]
            if coded and (about or not match["of"]):  # else it is a sensor, such as the water's quality
                found[column] = about or signals
    return found
