"""The account of a command's inputs: every row and column is used, or is listed here with the reason why not."""

import collections
import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from mwrjax.messages import collected_losses, listed, loss, notice

INCOMPLETE = 4  # the exit status of a result that does not cover all of its input

_MOST_LINES = 10

_Accounts = dict[str, list["Account"]]  # by source, which may be read more than once
_collectors: contextvars.ContextVar[tuple[_Accounts, ...]] = contextvars.ContextVar("accounts", default=())


@dataclasses.dataclass
class Account:
    """Of one input. `rows` counts all that are not blank, apart from the header and its units."""

    source: str
    rows: int = 0
    rows_left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    columns_used: dict[str, str] = dataclasses.field(default_factory=dict)  # each name's role
    columns_left_out: dict[str, str] = dataclasses.field(default_factory=dict)
    missing_values: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    _untold: dict[str, bool] = dataclasses.field(default_factory=dict)

    def leave_out(self, count: Any, reason: str, lost: bool = False) -> None:
        """`lost` rows may have held data, so that the result might differ with them."""
        if count:
            self.rows_left_out[reason] += int(count)
            if lost:
                self._untold[reason] = True

    def skip(self, count: Any, reason: str, lost: bool = False) -> None:
        """Counts rows that a reader does not hand on."""
        self.rows += int(count)
        self.leave_out(count, reason, lost)

    def report(self) -> None:
        """Tells the user of the rows lost since the last call, and of the missing values."""
        for reason in self._untold:
            loss(f"{self.source}: {self.rows_left_out[reason]:,} row(s) are left out: {reason}.")
        self._untold.clear()
        if self.missing_values:
            kinds = listed((f"{count:,} {word}" for word, count in self.missing_values.most_common()), 6)
            notice(f"{self.source}: {self.missing_values.total():,} values are missing ({kinds}).")

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "rows": self.rows,
            "rows_used": self.rows - self.rows_left_out.total(),
            "rows_left_out": dict(self.rows_left_out),
            "columns_used": self.columns_used,
            "columns_left_out": {
                name: reason for name, reason in self.columns_left_out.items() if name not in self.columns_used
            },
            "missing_values": dict(self.missing_values.most_common(20)),
        }


def open_account(source: str) -> Account:
    """A new account, which every enclosing `collected_account` will list."""
    account = Account(source)
    for accounts in _collectors.get():
        accounts.setdefault(source, []).append(account)
    return account


def account_of(source: str) -> Account:
    """The latest account of a source, for a later step that leaves out more of it."""
    return next((accounts[source][-1] for accounts in _collectors.get() if source in accounts), Account(source))


@contextlib.contextmanager
def collected_account() -> Iterator[dict[str, Any]]:
    """A value for JSON that, once the block ends, holds the `inputs` read inside it and the `losses` given there."""
    accounts: _Accounts = {}
    collected: dict[str, Any] = {}
    token = _collectors.set((*_collectors.get(), accounts))
    try:
        with collected_losses() as losses:
            yield collected
            for account in itertools.chain(*accounts.values()):
                if account._untold:
                    account.report()
    finally:
        _collectors.reset(token)
        collected |= {
            "inputs": [account.as_json() for account in itertools.chain(*accounts.values())],
            "losses": losses,
        }


def exit_status(collected: Mapping[str, Any]) -> int:
    return INCOMPLETE if collected["losses"] else 0


def account_lines(collected: Mapping[str, Any]) -> list[str]:
    """A sentence for each input of which something was left out."""
    lines = []
    for entry in collected["inputs"]:
        parts = [f"{count:,} row(s) ({reason})" for reason, count in entry["rows_left_out"].items()]
        parts += [f"the column {name!r} ({reason})" for name, reason in entry["columns_left_out"].items()]
        if parts:
            used = f"{entry['rows_used']:,} of {entry['rows']:,} rows are used"
            lines.append(f"{entry['source']}: {used}. Left out: {listed(parts)}.")
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"Rows or columns of {more:,} more inputs are left out too."] * (more > 0)
