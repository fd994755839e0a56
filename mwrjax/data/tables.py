"""The one reading layer: every supported file opens as a table that is read in blocks."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from mwrjax.data import cells, limits, text
from mwrjax.data.account import Account, open_account
from mwrjax.data.names import find_name, folded, natural
from mwrjax.data.options import ReadOptions
from mwrjax.data.readers import arrays, delimited, spreadsheets
from mwrjax.data.readers.layout import is_spreadsheet_error, split_rows
from mwrjax.data.readers.signatures import require_true_ending
from mwrjax.data.table import Block, Table
from mwrjax.files import is_output
from mwrjax.messages import UserError, listed, notice

TEXT = (".csv", ".tsv", ".txt", ".dat", ".asc", ".lvm")
SUFFIXES = (*TEXT, *spreadsheets.SUFFIXES, ".parquet", *arrays.SUFFIXES, ".ts")
_BLOCK_ROWS = 1 << 17


def require_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}: check the path.")
    size = path.stat().st_size
    if not size:
        raise UserError(f"{path} is empty: export it again.")
    suffix = path.suffix.lower()
    limit = limits.LOADED_BYTES if suffix in arrays.SUFFIXES and suffix != ".npy" else limits.FILE_BYTES
    limit = limits.SPREADSHEET_BYTES if suffix in spreadsheets.SUFFIXES else limit
    limits.require_at_most(size, limit, f"Bytes in {path}", "Split it into smaller files.")


def data_files(folder: Path) -> list[Path]:
    """The readable files below a folder, in natural order, without hidden files, spreadsheet locks and our outputs."""
    found = []
    for path in sorted(folder.rglob("*"), key=lambda path: natural(str(path))):
        hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)
        if not hidden and path.is_file() and path.stem.casefold() != "readme" and not is_output(path):
            found.append(path)
    if others := [str(path.relative_to(folder)) for path in found if path.suffix.lower() not in SUFFIXES]:
        notice(f"{folder}: {len(others):,} file(s) of no supported kind are left out ({listed(others, 5)}).")
    return [path for path in found if path.suffix.lower() in SUFFIXES]


def open_table(path: Path, options: ReadOptions) -> Table:
    if path == text.STANDARD_INPUT:
        return delimited.text_table(path, options)
    require_file(path)
    suffix, signed = path.suffix.lower(), require_true_ending(path)
    if suffix in arrays.SUFFIXES or (suffix == ".lvm" and signed):  # LabVIEW also writes plain tables as .lvm
        return _array_table(path, options)
    if suffix == ".parquet":
        return arrays.guarded(_parquet_table, path)
    if suffix == ".ts":
        raise UserError(f"{path} seems to be a table of series, not one recording: use it with train or predict.")
    return (delimited.spreadsheet_table if suffix in spreadsheets.SUFFIXES else delimited.text_table)(path, options)


def _plain(column: pa.Array) -> pa.Array:
    """Numbers, times and text. Lists and other such columns come out empty."""
    kept = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_timestamp, pa.types.is_duration)
    if any(test(column.type) for test in kept):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(len(column), pa.string())


def _batched_table(source: str, names: list[str], rows: int, batches: Callable[[int], Iterator[Block]]) -> Table:
    if not rows:
        raise UserError(f"{source} has no rows: export it again.")

    def read(_: Account, size: int = _BLOCK_ROWS) -> Iterator[Block]:
        return (list(map(_plain, batch)) for batch in batches(size))

    return Table(source, names, [""] * len(names), next(read(Account(source), text.HEAD_LINES)), read, rows=rows)


def arrow_table(source: str, data: pa.Table) -> Table:
    return _batched_table(source, data.column_names, len(data), lambda size: (b.columns for b in data.to_batches(size)))


def _parquet_table(path: Path) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    names = file.schema_arrow.names
    limits.require_at_most(file.metadata.num_rows * len(names) * 4, limits.FILE_BYTES, f"Bytes in {path}", "Split it.")

    def batches(size: int) -> Iterator[Block]:
        unread = file.iter_batches(size)
        while (batch := arrays.guarded(lambda _: next(unread, None), path)) is not None:
            yield batch.columns

    return _batched_table(str(path), names, file.metadata.num_rows, batches)


def _array_table(path: Path, options: ReadOptions) -> Table:
    found = arrays.read_channels(path, options.encoding)
    shapes = {name: (len(channel.samples), channel.rate_hz) for name, channel in found.items() if len(channel.samples)}
    if not shapes:
        held = f" (it has {listed(found)})" if any(found) else ""
        raise UserError(f"{path} seems to hold no vector or matrix of samples{held}: is it the right file?")
    rows, rate_hz = next(iter(shapes.values()))
    if len(set(shapes.values())) > 1:
        if not options.channel or options.channel == ("all",):
            raise UserError(
                f"{path} holds channels of different lengths or rates ({listed(shapes)}): choose with --channel."
            )
        rows, rate_hz = list(shapes.values())[find_name(options.channel[0], list(shapes), f"{path} has no channel")]
    channels = {name: found[name] for name, shape in shapes.items() if shape == (rows, rate_hz)}

    def batches(size: int) -> Iterator[Block]:
        for start in range(0, rows, size):
            parts = (channel.samples[start : start + size] for channel in channels.values())
            yield [
                pa.array(part.astype(float if part.dtype.kind == "f" else part.dtype.newbyteorder("=")))
                for part in parts
            ]

    table = _batched_table(str(path), list(channels), rows, batches)
    table.units, table.rate_hz = [channel.unit for channel in channels.values()], rate_hz
    table.named = path.suffix.lower() not in (".npy", ".wav")
    table.left_out = {name: "another length or rate" if name in shapes else "no samples" for name in found}
    table.left_out = {name: reason for name, reason in table.left_out.items() if name not in channels}
    return table


def read_records(
    path: Path, options: ReadOptions, columns: Mapping[str, Sequence[str]], needs: Callable[[set[str]], bool]
) -> list[dict[str, str]] | None:
    """A small table of text, such as a manifest. `columns` gives each key's other spellings.

    The header is the first row whose keys satisfy `needs`; without one the result is None.
    """
    require_file(path)
    require_true_ending(path)
    if path.suffix.lower() in spreadsheets.SUFFIXES:
        readings = [(spreadsheets.sheet_rows(path, options.sheet), None)]
    else:
        lines, blocks = text.head_of(text.text_blocks(path, options.encoding))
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
        body_lines = (f"{line}\n" for line in itertools.islice(text.all_lines(blocks), index + 1, None))
        reader = csv.reader(body_lines, delimiter=delimiter, skipinitialspace=True)  # a quoted cell may span lines
        rows = rows[: index + 1] + [[cell.strip() for cell in row] for row in reader]
        if open_cell := next(
            (
                cell
                for row in rows
                for cell in row
                if re.search(f"\n(.*[{delimiter}]){{{max(len(keys) - 1, 1)}}}", cell)
            ),
            None,
        ):
            raise UserError(f"{path}: the quotation mark before {open_cell[:30]!r} is not closed on its line: mend it.")
    filled = [row for row in rows[index + 1 :] if any(row)]
    # A remark fills one cell. "#1.npy" is a file, and "# 2.npy,a" may be one.
    body = [row for row in filled if any(row[1:]) or not re.fullmatch(r"#+(\s.*|[^.\d/!?]*)", row[0])]
    if long := next((row for row in body if any(row[len(keys) :])), None):
        raise UserError(
            f"{path}: the row {listed(long)} has more cells than the header: quote cells that hold the separator."
        )
    records = [{key: cell for key, cell in zip(keys, row + [""] * len(keys), strict=False) if key} for row in body]
    for record, key in itertools.product(records, filter(None, keys)):
        if is_spreadsheet_error(record[key]):
            raise UserError(
                f"{path}: the row {listed(record.values())} has the error {record[key]} as its {key}: mend it."
            )
    account = open_account(str(path))
    account.rows = len(body)
    account.skip(sum(map(any, rows[:index])) + len(filled) - len(body), "a title or a remark")
    account.columns_used = {name: key for name, key in zip(rows[index], keys, strict=True) if key}
    account.columns_left_out = dict.fromkeys(filter(None, rows[index]), "not one that this table can have")
    return records


def record_numbers(
    records: Sequence[Mapping[str, str]], key: str, path: Path, options: ReadOptions
) -> Float[np.ndarray, "rows"]:
    """One column of `read_records` as numbers, with NaN for an empty cell."""
    column, where = [record.get(key, "") for record in records], f"{path}, column {key}"
    words: collections.Counter[str] = collections.Counter()
    values = cells.numbers(
        pa.array(column, pa.string()), cells.decimal_mark(column, where, stated=options.decimal), where, words
    )
    if wrong := [word for word in words if word != "empty"]:
        raise UserError(f"{where}: {wrong[0]!r} is not a number: mend the cell.")
    return values
