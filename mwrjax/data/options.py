"""What a user can say to settle an ambiguous file. Each field is a flag of the same name."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    channel: tuple[str, ...] = ()
    sheet: str = ""
    encoding: str = ""
    date_order: str = ""  # "dmy", "mdy" or "ymd"
    decimal: str = ""  # "point" or "comma"
    rate_hz: float | None = None
    label_column: str = ""
    exclude_channel: tuple[str, ...] = ()
    skips_bad_rows: bool = False  # no flag: a live detector must not stop at one
