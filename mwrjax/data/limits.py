"""The sizes past which input is refused. docs/formats.md lists them."""

from mwrjax.messages import UserError

FILE_BYTES = 64 << 30  # files that are read block by block
LOADED_BYTES = 8 << 30  # what has to be in memory at once
SPREADSHEET_BYTES = 256 << 20
EMPTY_CELLS = 10_000_000  # between a sheet's first and last cell: each takes memory
LINE_BYTES = 4 << 20
COLUMNS = 10_000
YEARS = 1700, 2200
CHANNELS = 100
CLASSES = 1000
WINDOW = 65_536
SHORTEST_WINDOW = 8
GAP_SAMPLES = 10_000_000  # missing in one recording by its time column, over all channels
HELD_STEPS = 10_000  # how long a telemetry value may be held
RATE_RATIO = 20  # between a recording and the model that reads it


def require_at_most(count: float, limit: float, what: str, mend: str) -> None:
    if count > limit:
        raise UserError(f"{what}: {count:,.0f} is past the limit of {limit:,}. {mend}")


def require_loadable(size_bytes: float, source: object) -> None:
    require_at_most(size_bytes, LOADED_BYTES, f"Bytes to load from {source}", "Split it into smaller parts.")
