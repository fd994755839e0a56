"""Writing outputs: whole or not at all, never over an input, and with users' text kept as text."""

import contextlib
import datetime
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mwrjax.messages import UserError, listed, notice

Columns = Mapping[str, Any] | Sequence[tuple[str, Any]]  # as pairs, a name may repeat

EARLIER = "earlier"  # the subfolder that takes what a rerun would otherwise replace
_WRITTEN = ".mwrjax-outputs.json"  # the size and time of each file of the last result, to tell it from a user's


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _written(folder: Path) -> dict[str, list[int]]:
    try:
        return dict(json.loads((folder / _WRITTEN).read_bytes()))
    except (OSError, ValueError, TypeError):  # then every file counts as the user's
        return {}


def is_output(path: Path) -> bool:
    """Whether a command wrote this file into a result folder, or moved it aside there."""
    shelf = path.parent.parent
    return path.name in _written(path.parent) or (shelf.name == EARLIER and (shelf.parent / _WRITTEN).exists())


def clear_results(folder: Path, names: Sequence[str], keep: bool = False) -> None:
    """Frees `names`. The files move together to `earlier/DATE/`, unless all are an untouched result not to `keep`."""
    present = [folder / name for name in reversed(names) if (folder / name).exists()]
    written = _written(folder)
    foreign = [path.name for path in present if written.get(path.name) != _stamp(path)]
    if not (present and (keep or foreign)):
        for path in present:
            path.unlink()
        return
    date = datetime.datetime.fromtimestamp(max(path.stat().st_mtime for path in present)).strftime("%Y-%m-%d_%H%M%S")
    shelves = (folder / EARLIER / (f"{date}_{count}" if count > 1 else date) for count in itertools.count(1))
    shelf = next(shelf for shelf in shelves if not shelf.exists())
    shelf.mkdir(parents=True)
    for path in present:
        path.rename(shelf / path.name)
    notice(f"The earlier {listed(path.name for path in present)} moved to {shelf}.")


@contextlib.contextmanager
def result_folder(folder: Path, names: Sequence[str], keep: bool = False) -> Iterator[Path]:
    """A hidden folder to write a result into. Its files move into `folder` once the block ends without an error.

    `names` are all the files that such a result can have. Every earlier one leaves before the first new one arrives,
    so two results never mix. The last name leaves first and arrives last: where it is, the result is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as hidden:
        yield (staged := Path(hidden))
        stamps = {path.name: _stamp(path) for path in staged.iterdir()}
        ordered = [*sorted(stamps.keys() - set(names)), *names]
        clear_results(folder, ordered, keep)
        others = {name: stamp for name, stamp in _written(folder).items() if name not in ordered}
        write_json(folder / _WRITTEN, others | stamps)
        for name in filter(stamps.__contains__, ordered):
            (staged / name).rename(folder / name)


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    existing = [path for path in outputs if path.exists()]
    for source in inputs:
        for output in existing:
            if source is not None and source.exists() and output.samefile(source):
                raise UserError(f"{output} is an input and would be replaced: choose another --output.")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, default=lambda array: array.tolist()) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}): restore it from a copy.") from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def _inert(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before what a spreadsheet would run as a formula. A number such as -1 is no formula."""
    formula = pc.match_substring_regex(text, r"^\s*[=+\-@]")
    if not pc.any(formula).as_py():
        return text
    number = pc.match_substring_regex(text, r"^[+-]?\d+(\.\d+)?$")
    return pc.if_else(pc.and_not(formula, number), pc.binary_join_element_wise("'", text, ""), text)


def csv_bytes(columns: Columns, header: bool = True) -> bytes:
    """CSV in which NaN and None are empty cells, and text is quoted only where some of it has to be."""
    names, values = zip(*(columns.items() if isinstance(columns, Mapping) else columns), strict=True)
    arrays = [value if isinstance(value, pa.Array) else pa.array(value, from_pandas=True) for value in values]
    head = csv_bytes([(name, [name]) for name in names], header=False) if header else b""
    arrays = [_inert(array) if array.type == pa.string() else array for array in arrays]
    texts = (array for array in arrays if array.type == pa.string())
    quoted = any(pc.any(pc.match_substring_regex(text, '[",\r\n]')).as_py() for text in texts)
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    pyarrow.csv.write_csv(pa.table(arrays, names=names), sink, options)
    return head + sink.getvalue().to_pybytes()


def write_csv(path: Path, columns: Columns) -> None:
    with atomic(path) as file:
        file.write(csv_bytes(columns))


def columns_of(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in names}
