"""The one reading layer: every supported file opens as a table that is read in blocks."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from mwrjax.data import arrays, cells, limits, text
from mwrjax.data.layout import Layout, Row, find_delimiter, find_layout, split_rows
from mwrjax.data.names import find_name, folded
from mwrjax.data.options import ReadOptions
from mwrjax.messages import UserError, import_extra, listed, notice

Block = list[pa.Array]

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT = (".csv", ".tsv", ".txt", ".dat", ".asc", ".lvm")
SUFFIXES = (*TEXT, *SPREADSHEETS, ".parquet", *arrays.READERS)
_LIVE_SOURCE = "standard input"
_HEAD_LINES = 300
_LIVE_HEAD_VALUES = 8  # lines of numbers that a live stream must have sent before its layout is judged
_BLOCK_ROWS = 1 << 17


@dataclasses.dataclass
class Table:
    source: str
    names: list[str]  # "0", "1" and so on without a header
    units: list[str]
    head: Block  # the first rows, to judge the columns by
    blocks: Callable[[], Iterator[Block]]  # all rows; standard input gives them only once
    named: bool = True
    decimal: str = ""
    rate_hz: float | None = None
    words: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def live(self) -> bool:
        return self.source == _LIVE_SOURCE

    def where(self, column: int) -> str:
        return f"{self.source}, column {self.names[column]}"

    def numbers(self, block: Block, column: int) -> Float[np.ndarray, "rows"]:
        return cells.numbers(block[column], self.decimal, self.where(column), self.words)

    def report_missing(self) -> None:
        if self.words:
            kinds = listed((f"{count:,} {word}" for word, count in self.words.most_common()), 6)
            notice(f"{self.source}: {self.words.total():,} values are missing ({kinds}).")


def require_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}: check the path.")
    size = path.stat().st_size
    if not size:
        raise UserError(f"{path} is empty: export it again.")
    suffix = path.suffix.lower()
    limit = limits.LOADED_BYTES if suffix in arrays.READERS and suffix != ".npy" else limits.FILE_BYTES
    limit = limits.SPREADSHEET_BYTES if suffix in SPREADSHEETS else limit
    limits.require_at_most(size, limit, f"Bytes in {path}", "Split it into smaller files.")


def data_files(folder: Path) -> list[Path]:
    """The readable files below a folder, in natural order, without hidden files and spreadsheet locks."""
    found = [path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()]
    visible = [
        path
        for path in found
        if not any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    return sorted((path for path in visible if path.stem.casefold() != "readme"), key=lambda path: natural(str(path)))


def natural(name: str) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", folded(name))]


def open_table(path: Path, options: ReadOptions) -> Table:
    if path != text.STANDARD_INPUT:
        require_file(path)
    suffix = path.suffix.lower()
    if suffix in arrays.READERS:
        return _array_table(path, options)
    if suffix == ".parquet":
        return arrays.guarded(_parquet_table, path)
    if suffix in SPREADSHEETS:
        return _spreadsheet_table(path, options)
    return _text_table(path, options)


def _without_empty_rows(block: Block) -> Block:
    empty = pc.equal(cells.texts(block[0]), "")
    for column in block[1:]:
        if not pc.any(empty).as_py():
            break
        empty = pc.and_(empty, pc.equal(cells.texts(column), ""))
    return [column.filter(pc.invert(empty)) for column in block] if pc.any(empty).as_py() else block


def _text_columns(rows: Sequence[Row], width: int) -> Block:
    whole = [row for row in rows if len(row) == width and any(row)]
    return [pa.array(column, pa.string()) for column in zip(*whole, strict=True)]


def _table_of(
    source: str, rows: list[Row], layout: Layout, blocks: Callable[[], Iterator[Block]], decimal: str
) -> Table:
    names = layout.names or [str(column) for column in range(layout.width)]
    head = _text_columns(rows[layout.start :], layout.width)
    return Table(source, names, layout.units, head, blocks, bool(layout.names), decimal)


def _head_lines(blocks: Iterator[str], live: bool) -> tuple[list[str], list[str]]:
    """The first lines, and the blocks that were read to get them."""
    taken: list[str] = []
    lines: list[str] = []
    for block in blocks:
        taken.append(block)
        lines += block.removesuffix("\n").split("\n", _HEAD_LINES)[:_HEAD_LINES]
        valued = sum(bool(re.search(r"(^|[,;\t])\s*-?\d", line)) for line in lines)
        if len(lines) >= _HEAD_LINES or (live and valued >= _LIVE_HEAD_VALUES):
            break
    return lines[:_HEAD_LINES], taken


def _text_table(path: Path, options: ReadOptions) -> Table:
    live = path == text.STANDARD_INPUT
    source = _LIVE_SOURCE if live else str(path)
    opened = text.text_blocks(path)
    lines, taken = _head_lines(opened, live)
    if any("\0" in line for line in lines):
        raise UserError(f"{source} is not text: give it the ending of its format, one of {listed(SUFFIXES, 20)}.")
    delimiter = find_delimiter([line for line in lines if line.strip()], options.decimal, source)
    rows = split_rows(lines, delimiter)
    layout = find_layout(rows, source)
    body = (cell for row in rows[layout.start :] for cell in row)
    decimal = options.decimal or cells.decimal_mark(itertools.islice(body, 10_000), source, delimiter == ";")
    first_read = [itertools.chain(["".join(taken)], opened)]

    def blocks() -> Iterator[Block]:
        if first_read:
            remaining = first_read.pop()
        else:
            again = text.text_blocks(path)
            remaining = itertools.chain(["".join(_head_lines(again, live)[1])], again)
        data = itertools.chain([next(remaining).split("\n", layout.start)[-1]], remaining)
        parsed = map(_without_empty_rows, text.parse_blocks(data, delimiter, layout.width, source))
        return (block for block in parsed if len(block[0]))

    return _table_of(source, rows, layout, blocks, decimal)


def _spreadsheet_rows(path: Path, options: ReadOptions) -> list[Row]:
    def sheets_of(path: Path) -> dict[str, list[list[Any]]]:
        book = import_extra("python_calamine", "formats").CalamineWorkbook.from_path(str(path))
        names = (
            [book.sheet_names[find_name(options.sheet, book.sheet_names, f"{path} has no sheet")]]
            if options.sheet
            else book.sheet_names
        )
        return {name: rows for name in names if (rows := book.get_sheet_by_name(name).to_python())}

    sheets = arrays.guarded(sheets_of, path)
    if len(sheets) != 1:
        raise UserError(f"{path} has {len(sheets)} sheets with data ({listed(sheets)}): choose one with --sheet.")
    (rows,) = sheets.values()
    return [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip() for cell in row] for row in rows
    ]


def _spreadsheet_table(path: Path, options: ReadOptions) -> Table:
    rows = _spreadsheet_rows(path, options)
    layout = find_layout(rows[:_HEAD_LINES], str(path))
    block = _text_columns(rows[layout.start :], layout.width)
    return _table_of(str(path), rows[:_HEAD_LINES], layout, lambda: iter([block]), options.decimal)


def _plain(batch: pa.RecordBatch) -> Block:
    wordy = (pa.types.is_dictionary, pa.types.is_large_string, pa.types.is_time, pa.types.is_string_view)
    return [
        column.cast(pa.string()) if any(test(column.type) for test in wordy) else column for column in batch.columns
    ]


def arrow_table(source: str, data: pa.Table) -> Table:
    batches = [_plain(batch) for batch in data.to_batches(_BLOCK_ROWS)]
    return Table(
        source,
        data.column_names,
        [""] * data.num_columns,
        [column[:_HEAD_LINES] for column in batches[0]],
        lambda: iter(batches),
    )


def _parquet_table(path: Path) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    names = file.schema_arrow.names
    limits.require_at_most(file.metadata.num_rows * len(names) * 4, limits.FILE_BYTES, f"Bytes in {path}", "Split it.")
    head = _plain(next(file.iter_batches(_HEAD_LINES)))
    return Table(str(path), names, [""] * len(names), head, lambda: map(_plain, file.iter_batches(_BLOCK_ROWS)))


def _array_table(path: Path, options: ReadOptions) -> Table:
    channels = arrays.guarded(arrays.READERS[path.suffix.lower()], path)
    channels = {name: channel for name, channel in channels.items() if len(channel.samples)}
    if not channels:
        raise UserError(f"{path} holds no vector or matrix of numbers: check that it is the right file.")
    shapes = {name: (len(channel.samples), channel.rate_hz) for name, channel in channels.items()}
    if len(set(shapes.values())) > 1:
        if not options.channel:
            raise UserError(
                f"{path} holds channels of different lengths or rates ({listed(channels)}): choose with --channel."
            )
        wanted = list(shapes.values())[find_name(options.channel[0], list(shapes), f"{path} has no channel")]
        channels = {name: channel for name, channel in channels.items() if shapes[name] == wanted}
    first = next(iter(channels.values()))

    def block_at(start: int, rows: int = _BLOCK_ROWS) -> Block:
        parts = (channel.samples[start : start + rows] for channel in channels.values())
        return [pa.array(part.astype(part.dtype.newbyteorder("="))) for part in parts]

    blocks = functools.partial(map, block_at, range(0, len(first.samples), _BLOCK_ROWS))
    units = [channel.unit for channel in channels.values()]
    named = path.suffix.lower() not in (".npy", ".wav")
    return Table(str(path), list(channels), units, block_at(0, _HEAD_LINES), blocks, named, rate_hz=first.rate_hz)


def read_records(
    path: Path, options: ReadOptions, columns: Mapping[str, Sequence[str]], needs: Callable[[set[str]], bool]
) -> list[dict[str, str]] | None:
    """A small table of text, such as a manifest. `columns` gives each key's other spellings.

    The header is the first row whose keys satisfy `needs`; without one the result is None.
    """
    require_file(path)
    if path.suffix.lower() in SPREADSHEETS:
        readings = [(_spreadsheet_rows(path, options), None)]
    else:
        blocks = text.text_blocks(path)
        lines, taken = _head_lines(blocks, live=False)
        readings = [(split_rows(lines[:30], delimiter), delimiter) for delimiter in ",;\t|"]  # type: ignore[misc]
    key_of = {folded(spelling): key for key, others in columns.items() for spelling in (key, *others)}
    headers = [
        (keys, index, rows, delimiter)
        for rows, delimiter in readings
        for index, row in enumerate(rows[:30])
        if needs(set(keys := [key_of.get(folded(cell), "") for cell in row]))
    ]
    if not headers:
        return None
    keys, index, rows, delimiter = max(headers, key=lambda header: len(set(header[0])))
    if delimiter:
        rows = split_rows("".join(itertools.chain(taken, blocks)).split("\n"), delimiter)
    if long := next((row for row in rows[index + 1 :] if any(row[len(keys) :])), None):
        raise UserError(
            f"{path}: the row {listed(long)} has more cells than the header: quote cells that hold the separator."
        )
    body = (row + [""] * len(keys) for row in rows[index + 1 :] if any(row) and not row[0].startswith("#"))
    return [{key: cell for key, cell in zip(keys, row, strict=False) if key} for row in body]


def record_numbers(
    records: Sequence[Mapping[str, str]], key: str, path: Path, options: ReadOptions
) -> Float[np.ndarray, "rows"]:
    """One column of `read_records` as numbers, with NaN for an empty cell."""
    column, where = [record.get(key, "") for record in records], f"{path}, column {key}"
    words: collections.Counter[str] = collections.Counter()
    values = cells.numbers(
        pa.array(column, pa.string()), options.decimal or cells.decimal_mark(column, where), where, words
    )
    if wrong := [word for word in words if word != "empty"]:
        raise UserError(f"{where}: {wrong[0]!r} is not a number: mend the cell.")
    return values
