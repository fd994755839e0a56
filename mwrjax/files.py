"""Writing outputs: whole or not at all, never over an input, and with users' text kept as text."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mwrjax.messages import UserError

Columns = Mapping[str, Any] | Sequence[tuple[str, Any]]  # as pairs, a name may repeat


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
