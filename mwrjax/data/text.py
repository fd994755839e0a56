"""Delimited text from a file or standard input, in blocks of whole lines."""

import codecs
import io
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from mwrjax.data import limits
from mwrjax.data.layout import SPACES
from mwrjax.messages import UserError, loss, notice

STANDARD_INPUT = Path("-")
_BLOCK_BYTES = 8 << 20
_HEAD_BYTES = 1 << 16
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]


def _byte_blocks(path: Path) -> Iterator[bytes]:
    if path == STANDARD_INPUT:
        yield from iter(lambda: sys.stdin.buffer.read1(_BLOCK_BYTES), b"")  # type: ignore[union-attr]
    else:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")


def text_blocks(path: Path) -> Iterator[str]:
    """Decoded text with plain line ends. Each block but the last ends with one."""
    blocks = _byte_blocks(path)
    first = next(blocks, b"")
    sample = first[: first.rfind(b"\n", 0, _HEAD_BYTES) // 2 * 2] if len(first) > _HEAD_BYTES else first
    found = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0, enable_fallback=False)
    encoding = min((match.encoding for match in found), key=_ENCODINGS.index, default=None)
    if encoding is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16, GB18030 or Windows-1252: save it as UTF-8.")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    pending = ""
    try:
        for block in itertools.chain([first], blocks):
            whole, end, pending = (pending + decoder.decode(block)).removeprefix("\ufeff").rpartition("\n")
            limits.require_at_most(len(pending), limits.LINE_BYTES, f"Length of a line in {path}", "Is it a table?")
            if end:
                yield whole + end
        if pending := pending + decoder.decode(b"", final=True):
            yield pending
    except UnicodeDecodeError as error:
        raise UserError(f"{path} changes its text encoding part-way ({error.reason}): save it as UTF-8.") from None


def parse_blocks(blocks: Iterable[str], delimiter: str, width: int, source: str) -> Iterator[list[pa.Array]]:
    """Columns of text. Lines of another width are an error, unless they are blank, a remark or a cut-off end."""
    names = [str(column) for column in range(width)]
    cut: list[str] = []
    for block in blocks:
        if cut and block.strip():
            raise UserError(f"{source}: the row {cut[0][:60]!r} does not have {width} cells: mend or remove it.")
        if delimiter == SPACES:
            block = re.sub(r"[ \t]+", "\t", re.sub(r"(?m)^[ \t]+|[ \t]+$", "", block))
        if not block.strip():
            continue
        odd: list[str] = []

        def skip(row: pyarrow.csv.InvalidRow, odd: list[str] = odd) -> str:
            odd.append(row.text)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader((block if block.endswith("\n") else block + "\n").encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES // 2),
            pyarrow.csv.ParseOptions(delimiter="\t" if delimiter == SPACES else delimiter, invalid_row_handler=skip),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        for line in odd:
            if not re.match(r"\W*\d|.*[,;\t|]\W*\d", line) or line.startswith("#"):
                if re.search(r"\w", line):
                    notice(f"{source}: skipped the line {line[:60]!r}.")
            elif block.rstrip().endswith(line.rstrip()) and line.count(delimiter) < width - 1:
                cut.append(line)
            else:
                raise UserError(f"{source}: the row {line[:60]!r} does not have {width} cells: mend or remove it.")
        yield [column.combine_chunks() for column in table.columns]
    if cut:
        loss(f"{source} ends in the middle of a row, which is left out: the file may have been cut short.")
