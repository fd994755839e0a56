"""Which columns of a table are signals, and which give the time, position, row number or label."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from mwrjax.data import cells
from mwrjax.data.account import Account
from mwrjax.data.names import find_name, folded, split_unit, stem_and_unit
from mwrjax.data.options import ReadOptions
from mwrjax.data.table import Table
from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError, listed, notice

_ROLES = {
    "time": r"t|time|times|(t|time|utc|unix|epoch)_?(stamp|time)|date_?(time|num)?|time_?string|ts|zeit|datum|uhrzeit"
    r"|elapsed(_time)?|epoch|seconds?|时间戳?|时刻|日期|采集时间",
    "position": r"pos|position|distance|dist|encoder|odometer|位置|距离",
    "index": r"|#|n|i|no\.?|nr\.?|id|idx|index|row|sample|sample_(no|number|index)|unnamed:_0|_index_level_0_|序号",
    "label": r"labels?|class|target|anomaly|is_anomaly|anomalous|change_?point|fault|is_fault"
    r"|attack|ground_truth|标签|类别|异常",
}
_UNIT_ENDINGS = {"time": "s|sec|seconds|ms|us|μs|ns|min|h|utc", "position": "m|cm|mm|km|ft|counts?|ticks"}
_FLAG = re.compile(
    r"flag|attack|^att_|anomal|label|fault|alarm|outlier|fail|broken|damag|defect|abnormal"
    r"|^(is_?)?event$|^y$|故障|异常|报警"
)
_UNIX_YEARS = 946_684_800, 3_000_000_000  # 2000 to 2065: LabVIEW's seconds since 1904 lie just above
_SPREADSHEET_1970, _MATLAB_1970 = 25_569, 719_529
_LOGGING_SECONDS = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600])


@dataclasses.dataclass(frozen=True)
class Roles:
    signals: list[int]
    time: list[int]  # none, one, or a date and a time of day
    position: int | None
    label: int | None  # only the one that --label_column names
    taken_for: list[str]  # each column's role, and "" for a signal


def _named_role(name: str, unit: str) -> tuple[str, str]:
    """The role that a name declares, or "", and the unit that goes with it."""
    stem, bracketed = split_unit(name)
    for role, pattern in _ROLES.items():
        struct = r"(?:[a-z]\w*\.)*" if role in _UNIT_ENDINGS else ""
        ending = rf"(?:[_/](?P<unit>{_UNIT_ENDINGS.get(role, '$^')}))?"
        if match := re.fullmatch(rf"{struct}(?:{pattern}){ending}", folded(stem)):
            return role, folded(match["unit"] or bracketed or unit)
    return "", bracketed or unit


def unit_of(table: Table, column: int) -> str:
    """From the units row, or from a name such as "Flux (mV)" or "flux_mv"."""
    return _named_role(table.names[column], table.units[column])[1] or stem_and_unit(table.names[column])[1]


def kind_of(column: pa.Array) -> str:
    """As `cells.kind`, for a column's first rows, or "duration"."""
    if not cells.is_text(column):
        return (
            "date"
            if pa.types.is_timestamp(column.type)
            else "duration"
            if pa.types.is_duration(column.type)
            else "number"
        )
    counts = collections.Counter(map(cells.kind, cells.texts(column).to_pylist()))
    times = max("date", "clock", key=counts.__getitem__)
    if counts[times] > counts["number"] + counts["text"] / 4:
        return times
    return "number" if counts["number"] else "text" if counts["text"] else "empty"


def is_numeric(table: Table, column: int) -> bool:
    return kind_of(table.head[column]) == "number"


def head_values(table: Table, column: int) -> Float[np.ndarray, "rows"]:
    """The numbers among the first rows, down to any misspelled one."""
    try:
        values = table.numbers(table.head, column)
    except cells.CellError as error:
        return head_values(dataclasses.replace(table, head=[each[: error.row] for each in table.head]), column)
    return values[~np.isnan(values)]


def _steady_step(values: Float[np.ndarray, "rows"]) -> float | None:
    """The step of values that rise evenly, as times and row numbers do."""
    if len(steps := np.diff(values)) < 4 or steps.min() < 0 or not (step := float(steps.mean())):
        return None
    return step if np.abs(values - np.linspace(values[0], values[-1], len(values))).max() <= step else None


def _is_ordered(values: Float[np.ndarray, "rows"]) -> bool:
    signs = np.sign(np.diff(values))
    return bool(np.count_nonzero(signs) > 1 and abs(signs.sum()) >= 0.6 * np.count_nonzero(signs))


def calendar_of(table: Table, column: int) -> tuple[float, float] | None:
    """For numbers that stand for dates: the seconds in one unit, and the number that stands for 1970."""
    if not len(values := head_values(table, column)):
        return None
    name, unit = folded(table.names[column]), unit_factor(unit_of(table, column), "s")
    steps = np.abs(np.diff(values))[np.diff(values) != 0]
    step_s = 86_400 * steps[steps < 2 * np.median(steps)].mean() if len(steps) else 0
    calendars = [(seconds, 0.0) for seconds in (1, 1e-3, 1e-6, 1e-9) if unit in (None, seconds)]
    # Day numbers could as well be seconds since a start, so the name or the step must speak for days.
    if unit in (None, 86_400) and (
        re.search("date|stamp|日期", name) or np.isclose(step_s, _LOGGING_SECONDS, 0.005).any()
    ):
        calendars += [(86_400, _SPREADSHEET_1970), (86_400, _MATLAB_1970)]
    if name == "time_ms":  # WinCC counts millionths of a day
        calendars.append((86_400 / 1e6, _SPREADSHEET_1970 * 1e6))
    middle = np.median(values)
    return next((pair for pair in calendars if _UNIX_YEARS[0] < (middle - pair[1]) * pair[0] < _UNIX_YEARS[1]), None)


def _role_of(table: Table, column: int, kind: str, earlier: Sequence[str], has_time: bool) -> str:
    name = table.names[column]
    role, unit = _named_role(name, table.units[column])
    if kind in ("date", "clock", "duration"):
        return "time"
    if kind == "text" and not has_time and cells.matching(table.head[column], r"\d{4}.* \d\d?:\d\d").all():
        return "time"  # in a spelling that is unknown, which is refused
    if kind != "number" or len(table.names) == 1:
        return "index" if kind == "empty" and not (name and table.named) else role
    values = head_values(table, column)
    step = _steady_step(values)
    runs = role == "time" and len(values) > 4 and _is_ordered(values) and np.mean(np.diff(values) > 0) > 0.95
    if role and len(name) == 1 and name != "#" and not step and not (runs and not has_time):
        return ""  # a current named I, a speed named n, a temperature named T
    if role and (role != "index" or name or step == 1):
        return role
    if _FLAG.search(folded(name)) and np.isin(values[values >= 0], (0, 1)).all() and (values % 1 == 0).all():
        return "label"
    calendar = _is_ordered(values) and calendar_of(table, column)
    if not has_time and "time" not in earlier and (calendar or (unit_factor(unit, "s") and _is_ordered(values))):
        return "time"
    if calendar and re.search("time|stamp|epoch|unix|utc|date", folded(name)):
        return "time"  # beside another
    if step and all(each == "index" for each in earlier) and column < 2:
        if step == 1 or not table.named or not name:
            notice(
                f"{table.where(column)} rises evenly, so it is taken for {'row numbers' if step == 1 else 'seconds'}."
            )
            return "index" if step == 1 else "time"
        if unit_factor(unit, "m"):
            return "position"
        return "index" if len(table.names) == 2 else role
    return role


def find_roles(table: Table, options: ReadOptions, sensors: Sequence[str] | None = None) -> Roles:
    """A column that --channel names is a signal, whatever it looks like.

    `sensors` are given for telemetry: they are signals too, and so is any position.
    """
    kinds = [kind_of(column) for column in table.head]
    named = [_named_role(name, "")[0] == "time" and len(name) > 1 for name in table.names]
    has_time = any(named) or bool({"date", "clock", "duration"} & set(kinds))
    roles: list[str] = []
    for column, kind in enumerate(kinds):
        roles.append(_role_of(table, column, kind, roles, has_time))
    chosen = {folded(name) for name in (*options.channel, *(sensors or ()))}
    for column, name in enumerate(table.names):
        if folded(name) in chosen or (roles[column] == "position" and sensors is not None):
            roles[column] = ""
    label = None
    if options.label_column:
        roles[label := find_name(options.label_column, table.names, f"{table.source} has no column")] = "label"
    timed = {kind: [c for c, role in enumerate(roles) if (role, kinds[c]) == ("time", kind)] for kind in set(kinds)}
    dates, clocks, durations, numbers, unread = (
        timed.get(kind, [])[:1] for kind in ("date", "clock", "duration", "number", "text")
    )
    time = dates + clocks or durations or numbers
    if dates and not clocks and numbers and not cells.matching(table.head[dates[0]], r":|\d{14}").any():
        time = numbers  # the date alone would give every row of a day one time
    if not time and not options.rate_hz and unread:
        raise UserError(
            f"{table.where(unread[0])}, {table.place(0)}: {table.head[unread[0]][0].as_py()[:60]!r} is not a time: "
            "mend the column, or pass --rate_hz."
        )
    if not (signals := [column for column, role in enumerate(roles) if not role]):
        raise UserError(
            f"{table.source} has no signal among its columns ({listed(table.names)}): name one with --channel."
        )
    return Roles(signals, time, roles.index("position") if "position" in roles else None, label, roles)


def account_for_columns(table: Table, roles: Roles, used: Mapping[int, str], account: Account) -> None:
    account.columns_left_out |= table.left_out
    for column, name in enumerate(table.names):
        name = name if name and table.names.count(name) == 1 else f"{name} (column {column + 1})".strip()
        if column in used:
            account.columns_used[name] = used[column]
        elif role := roles.taken_for[column]:
            account.columns_left_out[name] = f"taken for {'an' if role == 'index' else 'a'} {role}"
        else:
            account.columns_left_out[name] = "not a chosen channel" if is_numeric(table, column) else "no numbers"
