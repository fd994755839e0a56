"""Formats that hold named arrays: npy, npz, MAT, WAV, TDMS, LVM and UFF. Nothing here unpickles."""

import collections
import errno
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mwrjax.data import limits, text
from mwrjax.data.readers.settings import named_rate
from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError, import_extra, loss

T = TypeVar("T")


class Channel(NamedTuple):
    samples: np.ndarray
    rate_hz: float | None = None
    unit: str = ""


Channels = dict[str, Channel]
_NO_SAMPLES = Channel(np.zeros(0))  # a variable that is a setting, or text


def _report_cut(path: Path) -> None:
    loss(f"{path} was cut short: only the samples that it holds are used.")


def _distinct(named: list[tuple[str, str, Channel]]) -> Channels:
    """Each channel under its first name or, where that repeats, its second."""
    counts = collections.Counter(name for name, _, _ in named)
    return {name if counts[name] == 1 else longer: channel for name, longer, channel in named}


def load_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        limits.require_loadable(sum(member.file_size for member in archive.infolist()), path)
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def _channels_of(arrays: dict[str, Any], path: Path) -> Channels:
    """Each vector and each column of a matrix, with the rate that the nearest telling scalar gives."""
    numeric = {name: np.squeeze(array) for name, array in arrays.items() if np.asarray(array).dtype.kind in "fiub"}
    scalars: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for name, array in numeric.items():
        if array.ndim == 0:
            struct, _, field = name.rpartition(".")
            scalars[struct][field] = float(array)
    rates = {f"{struct}.".lstrip("."): rate for struct, fields in scalars.items() if (rate := named_rate(fields))}
    channels = {name: _NO_SAMPLES for name in arrays if name not in numeric or numeric[name].ndim not in (1, 2)}
    for name, array in numeric.items():
        enclosing = sorted(filter(name.startswith, rates), key=len)
        only = next(iter(rates.values())) if len(set(rates.values())) == 1 else None
        rate_hz = rates[enclosing[-1]] if enclosing else only
        if array.ndim == 1:
            channels[name or "0"] = Channel(array, rate_hz)
        elif array.ndim == 2:
            columns = array.T if len(array) >= array.shape[1] else array
            mend = "Save windows as x in an .npz."
            limits.require_at_most(len(columns), limits.CHANNELS, f"Channels in {path}", mend)
            channels |= {
                f"{name}_{index}".lstrip("_"): Channel(column, rate_hz) for index, column in enumerate(columns)
            }
    return channels


def _npy(path: Path) -> Channels:
    try:
        return _channels_of({"": np.load(path, mmap_mode="r", allow_pickle=False)}, path)
    except OSError as error:
        if error.errno == errno.ENOMEM:  # under a cap on memory, even mapping it fails
            limits.require_loadable(path.stat().st_size, path)
        raise


def _flattened(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):  # struct and cell arrays
            value = {str(index): each for index, each in enumerate(value if isinstance(value, list) else value.flat, 1)}
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            yield prefix + name, value


def _mat(path: Path) -> Channels:
    import scipy.io

    if scipy.io.matlab.matfile_version(str(path))[0] == 2:  # version 7.3, which is HDF5
        variables = import_extra("pymatreader", "formats").read_mat(str(path))
    else:
        limits.require_loadable(sum(8 * np.prod(shape, dtype=float) for _, shape, _ in scipy.io.whosmat(path)), path)
        variables = scipy.io.loadmat(path, simplify_cells=True)
    return _channels_of(dict(_flattened(variables)), path)


def _wav(path: Path) -> Channels:
    import scipy.io.wavfile

    with warnings.catch_warnings(record=True, action="always") as caught:
        rate_hz, samples = scipy.io.wavfile.read(path)
    if any("EOF" in str(warning.message) for warning in caught):
        _report_cut(path)
    if samples.dtype.kind != "f":  # as a share of full scale, so that the bit depth does not matter
        half = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = (samples.astype(np.float32) - (half if samples.dtype.kind == "u" else 0)) / half
    return {name: each._replace(rate_hz=float(rate_hz)) for name, each in _channels_of({"": samples}, path).items()}


def _rate_of_step(step: float | None, unit: str) -> float | None:
    seconds = unit_factor(unit or "s", "s")
    return float(f"{1 / (step * seconds):.12g}") if step and step > 0 and seconds else None


def _tdms(path: Path) -> Channels:
    file = import_extra("nptdms", "formats").TdmsFile.read(path)
    named, axes = [], set()
    for group in file.groups():
        for channel in group.channels():
            facts = {**file.properties, **group.properties, **channel.properties}
            step, unit = facts.pop("wf_increment", None), facts.get("wf_xunit_string", "")
            stated = named_rate(channel.properties | {"wf_increment": 0}) or named_rate(facts)
            rate_hz = stated if stated and step in (None, 1) else _rate_of_step(step, unit)  # 1 is LabVIEW's default
            found = Channel(channel[:], rate_hz, facts.get("unit_string", ""))
            if step and (metres := unit_factor(unit, "m")):
                axes.add((facts.get("wf_start_offset", 0) * metres, step * metres))
            named.append(
                (channel.name, f"{group.name}/{channel.name}", found if channel.dtype.kind in "fiubM" else _NO_SAMPLES)
            )
    channels = _distinct(named)
    if file.file_status.incomplete_final_segment:
        _report_cut(path)
        for name, (samples, rate_hz, _) in channels.items():  # the cut takes more from some channels than from others
            longest = max(len(other.samples) for other in channels.values() if other.rate_hz == rate_hz)
            if 0 < len(samples) < longest and samples.dtype.kind != "M":
                channels[name] = channels[name]._replace(
                    samples=np.append(samples, np.full(longest - len(samples), np.nan))
                )
    if len(axes) == 1:  # sampled by distance
        (start, step), longest = axes.pop(), max(len(each.samples) for each in channels.values())
        channels.setdefault("distance", Channel(start + step * np.arange(longest), None, "m"))
    return channels


def _lvm(path: Path, encoding: str) -> Channels:
    lines = (line.rstrip(" ") for line in text.all_lines(text.text_blocks(path, encoding)))
    content = re.sub(r"\n(\s*\n)+", "\n\n", "\n".join(lines).rstrip()) + "\n"  # an empty line starts a segment
    file = import_extra("lvm_read", "formats").read_str(content)  # its `read` would unpickle a file beside this one
    segments = [file[index] for index in range(file["Segments"]) if len(file[index].get("data", ()))]
    first, channels = segments[0], Channels()
    if any(segment["Channel names"] != first["Channel names"] for segment in segments):
        raise UserError(f"{path} seems to hold several measurements with different channels: save each on its own.")
    if len(segments[-1]["data"]) < np.nanmax([0, *segments[-1].get("Samples", ())]):
        _report_cut(path)
    steps = [step for step in first.get("Delta_X", ()) if step > 0]
    if len(set(steps)) > 1 or any(label not in ("", "Time") for label in first.get("X_Dimension", ())):
        raise UserError(
            f"{path} seems to hold spectra, or channels at different rates: save one time signal to a file."
        )
    units = iter(filter(None, first.get("Y_Unit_Label", ())))
    rate_hz = _rate_of_step(steps[0], "s") if steps else None
    for name, samples in zip(
        first["Channel names"], np.concatenate([each["data"] for each in segments]).T, strict=False
    ):
        if name == "X_Value":
            channels.setdefault("time", Channel(samples, rate_hz, "s"))
        elif name != "Comment":
            channels[f"{name} {len(channels)}" if name in channels else name] = Channel(
                samples, rate_hz, next(units, "")
            )
    return channels


def _uff(path: Path) -> Channels:
    file = import_extra("pyuff", "formats").UFF(str(path))
    named = []
    for index in np.flatnonzero(file.get_set_types() == 58).tolist():
        record = file.read_sets(index)
        name = record["id1"] if record["id1"] not in ("", "NONE") else f"{record['rsp_node']}:{record['rsp_dir']}"
        units = [record[f"{axis}_axis_units_lab"].replace("NONE", "") for axis in ("abscissa", "ordinate")]
        rate_hz = _rate_of_step(record["abscissa_inc"] if record["abscissa_spacing"] else None, units[0])
        is_signal = record["func_type"] in (0, 1) and np.isrealobj(record["data"])  # the others are spectra
        if len(record["data"]) < record["num_pts"]:
            _report_cut(path)
        named.append(
            (name, f"{name} {index + 1}", Channel(record["data"], rate_hz, units[1]) if is_signal else _NO_SAMPLES)
        )
    with path.open("rb") as raw:
        raw.seek(max(path.stat().st_size - 256, 0))
        if not raw.read().rstrip().endswith(b"-1"):  # the library passes over a record without its end mark
            _report_cut(path)
    return _distinct(named)


_READERS: dict[str, Callable[[Path], Channels]] = {
    ".npy": _npy,
    ".npz": lambda path: _channels_of(load_npz(path), path),
    ".mat": _mat,
    ".wav": _wav,
    ".tdms": _tdms,
    ".uff": _uff,
    ".unv": _uff,
}
SUFFIXES = tuple(_READERS)


def read_channels(path: Path, encoding: str) -> Channels:
    return guarded(_READERS.get(path.suffix.lower(), lambda path: _lvm(path, encoding)), path)


def guarded(read: Callable[[Path], T], path: Path) -> T:
    """Turns a library's complaint about a binary file into one line."""
    try:
        return read(path)
    except (UserError, PermissionError):
        raise
    except Exception as error:  # each library has its own kinds of error for a damaged file
        if "pickle" in str(error) or "Python objects" in str(error):
            raise UserError(
                f"{path} holds Python objects, which are never loaded: save plain numbers and text."
            ) from None
        reason = str(error).partition("\n")[0][:120]
        raise UserError(f"{path} is not a readable {path.suffix} file ({reason}): export it again.") from None
