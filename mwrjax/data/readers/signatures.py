"""What a file seems to be, from its first bytes, where that is not what its name says."""

import re
from pathlib import Path

from mwrjax.messages import UserError

_KINDS = (  # how it starts, what it is, and the endings under which it is read
    (rb"PK\x03\x04", "a zip archive, a spreadsheet or an npz file", ".xlsx .xlsm .ods .npz"),
    (rb"\xd0\xcf\x11\xe0", "an old Office document", ".xls"),
    (rb"PAR1\x15", "a Parquet file", ".parquet"),
    (rb"\x93NUMPY", "a NumPy array", ".npy"),
    (rb"MATLAB \d\.\d MAT", "a MAT file", ".mat"),
    (rb"TDSm", "a TDMS file", ".tdms"),
    (rb"RI?F(F|X|64)....WAVE", "a WAV file", ".wav"),
    (rb"(\xef\xbb\xbf)?LabVIEW Measurement", "a LabVIEW measurement file", ".lvm"),
    (rb"\s* {4}-1\s+(58b?|15|151|164)\b[^\n]*\n\s*[^\s\d-]", "a universal file (UFF)", ".uff .unv"),
    (rb"(?i)(#[^\n]*\n|\s)*@problemname", "a table of series in aeon's format", ".ts"),
    (rb"\x89HDF", "an HDF5 file", ""),
    (rb"\x1f\x8b|7z\xbc\xaf|Rar!|\xfd7zXZ|\x28\xb5\x2f\xfd", "a compressed archive", ""),
    (rb"%PDF", "a PDF document", ""),
    (rb"\x89PNG|\xff\xd8\xff", "a picture", ""),
    (rb"SQLite format", "an SQLite database", ""),
    (rb"MDF {5}", "an MDF measurement", ""),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)", "an XML or HTML page", ""),
    (rb'\s*(\[\s*)?\{\s*"', "JSON", ""),
    (rb"version https://git-lfs", "a Git LFS pointer to data that was not fetched", ""),
)


def require_true_ending(path: Path) -> bool:
    """Refuses a file that is known to be something else. Returns whether its start is a known one."""
    with path.open("rb") as file:
        start = file.read(4096)
    for pattern, kind, endings in _KINDS:
        if re.match(pattern, start, re.DOTALL):
            if path.suffix.lower() in endings.split():
                return True
            mend = f"give it its own ending ({', '.join(endings.split())})" if endings else "export its data as CSV"
            raise UserError(f"{path} seems to be {kind}: {mend}.")
    return False
