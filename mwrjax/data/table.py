"""A table that is read in blocks of rows: what every supported file opens as."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from mwrjax.data import cells
from mwrjax.data.account import Account
from mwrjax.messages import UserError, notice

T = TypeVar("T")
Block = list[pa.Array]

_UNREADABLE = "it cannot be read"
_MOST_COMPLAINTS = 10


def skip_or_refuse(complaint: str, skips: bool, account: Account) -> None:
    if not skips:
        raise UserError(complaint)
    if account.rows_left_out[_UNREADABLE] < _MOST_COMPLAINTS:
        notice(f"A row is left out. {complaint}")
    account.skip(1, _UNREADABLE, lost=True)


@dataclasses.dataclass
class Table:
    source: str
    names: list[str]  # "0", "1" and so on without a header
    units: list[str]
    head: Block  # the first rows, to judge the columns by
    read: Callable[[Account], Iterator[Block]]  # all rows, with those that it skips entered in the account
    named: bool = True
    decimal: str = ""
    rate_hz: float | None = None
    rows: int = 0  # where the file states them
    first_line: int = 0  # of the data in a text file, from 1
    live: bool = False  # standard input gives its rows only once
    skips_bad_rows: bool = False
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # what the file holds besides these columns

    def where(self, column: int) -> str:
        return f"{self.source}, column {self.names[column]}"

    def place(self, row: int) -> str:
        return f"data row {row + 1}" + f" (about line {self.first_line + row})" * bool(self.first_line)

    def numbers(self, block: Block, column: int, account: Account | None = None) -> Float[np.ndarray, "rows"]:
        """Missing values are NaN, and are counted in the account."""
        missing = account.missing_values if account else collections.Counter()
        return cells.numbers(block[column], self.decimal, self.where(column), missing)

    def scan(self, column: int) -> Iterator[pa.Array]:
        """One column's blocks, for a look ahead. Of a live stream there is only the head."""
        yield self.head[column]
        if not self.live:
            yield from (block[column] for block in self.read(Account(self.source)))

    def converted(self, convert: Callable[[Block], T], account: Account) -> Iterator[T]:
        """Each block, converted and counted. A wrong cell is refused by its row, after the rows above it are given."""
        done = 0
        for block in self.read(account):
            error, pending = None, block
            while len(pending[0]):
                try:
                    result = convert(part := block if error else pending)
                except cells.CellError as wrong:
                    block, error = [column[: wrong.row] for column in pending], wrong
                    if wrong.row:
                        continue
                    part = block
                else:
                    account.rows += len(part[0])
                    yield result
                done += len(part[0])
                if error:
                    skip_or_refuse(
                        f"{error.where}, {self.place(done)}: {error.complaint}", self.skips_bad_rows, account
                    )
                pending = [column[len(part[0]) + bool(error) :] for column in pending]
                done, error = done + bool(error), None
