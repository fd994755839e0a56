"""The run folder. docs/architecture.md gives its format."""

import contextlib
import hashlib
import importlib.metadata
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

import mwrjax
from mwrjax.config import Settings, flattened
from mwrjax.files import read_json, write_arrays, write_json
from mwrjax.messages import UserError, listed

FORMAT_VERSION = 2
_LOCK = ".lock"
_HEADER = ("format_version", "versions", "data_fingerprint")
FILES = (
    "config.json",
    "checkpoints",
    "metrics.jsonl",
    "model.json",
    "model.npz",
    "report.html",
    "results.json",
    "evidence.npz",
)


def fingerprint(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(repr((part.shape, part.dtype.str) if is_array else part).encode())
        if is_array:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is working in {folder}: wait for it, or choose another --workdir.") from None
    with held:
        yield


@contextlib.contextmanager
def claimed(folder: Path, config: Settings, data_fingerprint: str) -> Iterator[None]:
    """Holds the folder for one training. It must be new, or hold a run of this very config and data."""
    first_host = jax.process_index() == 0
    with locked(folder) if first_host else contextlib.nullcontext():
        if (folder / "config.json").exists():
            require_same_config(folder, config)
            if read_json(folder / "config.json")["data_fingerprint"] != data_fingerprint:
                raise UserError(f"{folder} holds a run on other data: choose another --workdir.")
        elif first_host:
            if others := [path.name for path in folder.iterdir() if path.name in FILES]:
                raise UserError(f"{folder} is no run folder but holds {listed(others)}: choose another --workdir.")
            versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
            header = {"format_version": FORMAT_VERSION, "versions": {"mwrjax": mwrjax.__version__, **versions}}
            write_json(folder / "config.json", header | {"data_fingerprint": data_fingerprint} | config.to_dict())
        try:
            yield
        except UserError:  # a mistake that showed before any step was taken must not block the mended command
            begun = any((folder / name).exists() for name in ("checkpoints", "model.json", "results.json"))
            if first_host and not begun:
                for name in ("config.json", "metrics.jsonl"):
                    (folder / name).unlink(missing_ok=True)
            raise


def require_same_config(folder: Path, config: Settings) -> None:
    before, now = flattened(read_config(folder).to_dict()), flattened(config.to_dict())
    keys = sorted((before | now).keys() - {"gpu_predict_chunk"})  # a run that ran out of memory resumes with less
    if changed := [key for key in keys if before.get(key) != now.get(key)]:
        raise UserError(f"{folder} holds a run with another config ({listed(changed, 4)}): choose another --workdir.")


def read_config(folder: Path) -> Settings:
    stored = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    if "format_version" not in stored:
        raise UserError(
            f"{folder} is not a run folder: pass a --workdir that mwrjax train made, or a new one to train."
        )
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} has format {stored['format_version']}, from a newer mwrjax: upgrade to open it.")
    config = {key: value for key, value in stored.items() if key not in _HEADER}
    return Settings(_from_format_1(config) if stored["format_version"] == 1 else config)


def _from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    """Format 2 added config keys. These values of them do what format 1 did."""
    if config["task"] == "detect":
        return config | {"rowwise": config["rowwise"] | {"longest_cycle": 0, "persistence": 0, "squares_from": 0}}
    return config | {
        "model": ({"stride": 32} if config["model"]["name"] == "lstm" else {}) | config["model"],
        "gpu_predict_chunk": 256,
        "simulator": config["simulator"] | {"rate_hz": 2000.0},
        "augment": {"inversion": 0.5, "colouring": 0.3, "band_noise": 0.3} | config["augment"],
        "spectral": {"trust": 0.0, "augmentations": ()},
    }


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            return unflatten_dict(dict(stored), sep="/")
    except (zipfile.BadZipFile, ValueError, EOFError):
        raise UserError(f"{path} is damaged: run the same mwrjax train command again to rebuild it.") from None


def _save_arrays(path: Path, tree: dict[str, Any]) -> None:
    write_arrays(path, flatten_dict(tree, sep="/"))


def save_model(folder: Path, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
    _save_arrays(folder / "model.npz", arrays)
    write_json(folder / "model.json", facts)


def save_results(folder: Path, results: dict[str, Any], evidence: dict[str, Any]) -> dict[str, Any]:
    """`results.json` is written last: it marks the run as finished."""
    (folder / "metrics.jsonl").touch()
    _save_arrays(folder / "evidence.npz", evidence)
    write_json(folder / "results.json", results)
    return results


def load_results(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (folder / "results.json").exists():
        raise UserError(f"{folder} has no results yet: run the same mwrjax train command to finish it.")
    return read_json(folder / "results.json"), read_arrays(folder / "evidence.npz")


def load_model(folder: Path, task: str) -> tuple[Settings, dict[str, Any], dict[str, Any]]:
    config = read_config(folder)
    if config.task != task:
        uses = {"classify": "use it with mwrjax predict or inspect", "detect": "use it with mwrjax detect"}
        raise UserError(f"{folder} holds a {config.model.name} run: {uses.get(config.task, 'it stores no model')}.")
    if not (folder / "model.json").exists():
        raise UserError(f"Training in {folder} has not finished: run the same mwrjax train command to resume it.")
    return config, read_json(folder / "model.json"), read_arrays(folder / "model.npz")
