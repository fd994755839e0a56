"""Formats that hold named arrays: npy, npz, MAT, WAV and TDMS. Nothing here unpickles."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mwrjax.data import limits
from mwrjax.messages import UserError, import_extra, loss

_RATE_NAMES = ("rate_hz", "fs", "sample_rate", "samplerate", "sampling_rate")


class Channel(NamedTuple):
    samples: np.ndarray
    rate_hz: float | None = None
    unit: str = ""


def load_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        limits.require_loadable(sum(member.file_size for member in archive.infolist()), path)
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def _channels_of(arrays: dict[str, Any], path: Path) -> dict[str, Channel]:
    """Each vector and each column of a matrix. A scalar with a telling name is the sample rate."""
    numeric = {name: np.squeeze(array) for name, array in arrays.items() if np.asarray(array).dtype.kind in "fiub"}
    rates = [float(array) for name, array in numeric.items() if array.ndim == 0 and name.casefold() in _RATE_NAMES]
    rate_hz = rates[0] if rates else None
    channels = {}
    for name, array in numeric.items():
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


def _npy(path: Path) -> dict[str, Channel]:
    return _channels_of({"": np.load(path, mmap_mode="r", allow_pickle=False)}, path)


def _flattened(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__") and not isinstance(value, list):
            yield prefix + name, value


def _mat(path: Path) -> dict[str, Channel]:
    import scipy.io

    if scipy.io.matlab.matfile_version(str(path))[0] == 2:  # version 7.3, which is HDF5
        variables = import_extra("pymatreader", "formats").read_mat(str(path))
    else:
        variables = scipy.io.loadmat(path, simplify_cells=True)
    return _channels_of(dict(_flattened(variables)), path)


def _wav(path: Path) -> dict[str, Channel]:
    import scipy.io.wavfile

    with warnings.catch_warnings(record=True, action="always") as caught:
        rate_hz, samples = scipy.io.wavfile.read(path)
    if any("EOF" in str(warning.message) for warning in caught):
        loss(f"{path} was cut short: only the samples that it holds are used.")
    if samples.dtype.kind != "f":  # as a share of full scale, so that the bit depth does not matter
        half = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = (samples.astype(np.float32) - (half if samples.dtype.kind == "u" else 0)) / half
    return _channels_of({"": samples, "rate_hz": rate_hz}, path)


def _tdms(path: Path) -> dict[str, Channel]:
    file = import_extra("nptdms", "formats").TdmsFile.read(path)
    cut = file.file_status.incomplete_final_segment
    if cut:
        loss(f"{path} was cut short: only the samples that it holds are used.")
    found = [channel for group in file.groups() for channel in group.channels() if channel.dtype.kind in "fiubM"]
    channels = {}
    for channel in found:
        repeated = sum(other.name == channel.name for other in found) > 1
        interval = channel.properties.get("wf_increment")
        samples = channel[:]
        name = f"{channel.group_name}/{channel.name}" if repeated else channel.name
        channels[name] = Channel(samples, 1 / interval if interval else None, channel.properties.get("unit_string", ""))
    if cut and (lengths := [len(channel.samples) for channel in channels.values() if len(channel.samples)]):
        channels = {
            name: channel._replace(samples=channel.samples[: min(lengths)]) for name, channel in channels.items()
        }
    return channels


READERS: dict[str, Callable[[Path], dict[str, Channel]]] = {
    ".npy": _npy,
    ".npz": lambda path: _channels_of(load_npz(path), path),
    ".mat": _mat,
    ".wav": _wav,
    ".tdms": _tdms,
}


def guarded(read: Callable[[Path], Any], path: Path) -> Any:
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
