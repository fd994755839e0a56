"""A spreadsheet's rows as text."""

import re
import warnings
import zipfile
from pathlib import Path

from mwrjax.data import cells, limits
from mwrjax.data.names import find_name
from mwrjax.data.readers import arrays
from mwrjax.data.readers.layout import Row
from mwrjax.messages import UserError, import_extra, listed, notice

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?!/)')


def _require_compact(path: Path) -> None:
    """The library allocates the whole rectangle around a sheet's cells, so one stray cell can cost gigabytes."""
    with zipfile.ZipFile(path) as archive:
        limits.require_loadable(sum(member.file_size for member in archive.infolist()), path)
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            letters, row, filled = set[bytes](), 0, 0
            with archive.open(name) as sheet:
                while chunk := sheet.read(1 << 24):
                    if found := _FILLED_CELL.findall(chunk):
                        letters.update(column for column, _ in found)
                        row, filled = int(found[-1][1]), filled + len(found)
            last = max(letters, key=lambda column: (len(column), column), default=b"")
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last)))
            what = f"Empty cells in {path}, where a sheet reaches column {last.decode()} and row {row:,}"
            limits.require_at_most(row * width - 2 * filled, limits.EMPTY_CELLS, what, "Delete the stray cell.")


def sheet_rows(path: Path, sheet: str) -> list[Row]:
    """The rows that are not empty, of the named sheet or of the only one with data."""

    def text(cell: object) -> str:
        return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()

    def sheets_of(path: Path) -> dict[str, list[Row]]:
        if zipfile.is_zipfile(path):
            _require_compact(path)
        book = import_extra("python_calamine", "formats").CalamineWorkbook.from_path(str(path))
        names = book.sheet_names
        chosen = [names[find_name(sheet, names, f"{path} has no sheet")]] if sheet else names
        return {
            found.name: [list(map(text, row)) for row in found.iter_rows() if row.count("") < len(row)]
            for found in map(book.get_sheet_by_name, chosen)
            if found.height
        }

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about merged cells, which we ignore
        sheets = arrays.guarded(sheets_of, path)
    numeric = [name for name, rows in sheets.items() if sum(any(map(cells.is_number, row)) for row in rows[:300]) > 1]
    if len(sheets) > len(numeric) == 1:
        notice(f"{path}: only the sheet {numeric[0]} holds rows of numbers, so the others are left out.")
        return sheets[numeric[0]]
    if len(sheets) != 1:
        raise UserError(f"{path} has {len(sheets)} sheets with data ({listed(sheets)}): choose one with --sheet.")
    return sheets.popitem()[1]
