"""The files of a run folder, and claiming one for a training."""

import contextlib
import importlib.metadata
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

import mwrjax
from mwrjax.components import values_of
from mwrjax.config.loading import own_code
from mwrjax.config.tasks import FORMAT_VERSION, nested, read_stored, stored_config
from mwrjax.data.fingerprint import fingerprint
from mwrjax.files import read_json, write_arrays, write_json, write_text
from mwrjax.messages import UserError, listed
from mwrjax.runs.locks import locked

_RESULTS = ("model.json", "model.npz", "report.html", "results.json", "evidence.npz")
FILES = ("config.json", "checkpoints", "metrics.jsonl", *_RESULTS)


def read_header(folder: Path) -> dict[str, Any]:
    return read_stored(folder / "config.json")[0]


def read_config(folder: Path) -> Any:
    return stored_config(read_stored(folder / "config.json")[1])


def has_begun(folder: Path) -> bool:
    """Whether a `folder` holds anything that a training made. Until then it is free for any other."""
    saved = any(path.name.isdigit() for path in folder.glob("checkpoints/*/*"))
    return (folder / "config.json").exists() and (saved or any((folder / name).exists() for name in _RESULTS))


def require_same_recipe(folder: Path, config: Any) -> None:
    """Refuses a `folder` whose run has another `config`, or another version of the user's own components."""
    before, now = values_of(read_config(folder)), values_of(config)
    keys = sorted((before | now).keys() - {"gpu_predict_chunk"})  # a run that ran out of memory resumes with less
    if changed := [key for key in keys if before.get(key) != now.get(key)]:
        raise UserError(f"{folder} holds a run with another config ({listed(changed, 4)}): choose another --workdir.")
    if edited := edited_code(folder, config):
        raise UserError(
            f"The plugin that registers the {listed(edited)} has changed since {folder} was trained: "
            "choose another --workdir, or delete that folder."
        )


def edited_code(folder: Path, config: Any) -> list[str]:
    """The user's components in `config` whose file is not the one that the run in `folder` was trained with."""
    stored = read_header(folder).get("own_code", {})
    return [name for name, digest in own_code(config).items() if stored.get(name, digest) != digest]


def error_line(error: BaseException) -> str:
    kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return f"{kind}{error}".partition("\n")[0]


def write_error(folder: Path, error: BaseException) -> None:
    """error.txt in `folder`: one line, and then the traceback of an `error` that is no plain mistake."""
    details = [] if isinstance(error, UserError) else ["\n", *traceback.format_exception(error)]
    write_text(folder / "error.txt", "".join([error_line(error), "\n", *details]))


@contextlib.contextmanager
def claimed(folder: Path, config: Any, data: str, sources: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Holds a folder for one training. It must be free, or hold a run of this very recipe and data.

    Args:
        folder: The run folder.
        config: The recipe.
        data: The fingerprint of the data, and of any weights that the run starts from.
        sources: For the record: the files that it was given.
    """
    writes = jax.process_index() == 0
    with locked(folder) if writes else contextlib.nullcontext():
        if has_begun(folder):
            require_same_recipe(folder, config)
            if read_header(folder)["data_fingerprint"] != data:
                raise UserError(f"{folder} holds a run on other data: choose another --workdir.")
        elif writes:
            if (folder / "config.json").exists():
                read_header(folder)
                (folder / "metrics.jsonl").unlink(missing_ok=True)
            elif others := [path.name for path in folder.iterdir() if path.name in FILES]:
                raise UserError(f"{folder} is no run folder but holds {listed(others)}: choose another --workdir.")
            _write_config(folder, config, data, sources or {})
        try:
            yield
        except Exception as error:
            if writes and not isinstance(error, UserError | OSError):
                write_error(folder, error)
            raise
        if writes:
            (folder / "error.txt").unlink(missing_ok=True)


def _write_config(folder: Path, config: Any, data: str, sources: Mapping[str, Any]) -> None:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    header = {
        "format_version": FORMAT_VERSION,
        "versions": {"mwrjax": mwrjax.__version__, **versions},
        "run_id": fingerprint([config, own_code(config), data])[:16],
        "data_fingerprint": data,
        "sources": sources,
        "own_code": own_code(config),
    }
    write_json(folder / "config.json", header | nested(values_of(config)))


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            return unflatten_dict(dict(stored), sep="/")
    except (zipfile.BadZipFile, ValueError, EOFError):
        raise UserError(f"{path} is damaged: run the same mwrjax train command again to rebuild it.") from None


def _digest(arrays: Mapping[str, Any]) -> str:
    return fingerprint(
        part for name, array in sorted(flatten_dict(arrays, sep="/").items()) for part in (name, np.asarray(array))
    )[:16]


def _save_pair(folder: Path, facts_name: str, facts: dict[str, Any], arrays_name: str, arrays: dict[str, Any]) -> None:
    """The facts come last, and name the run and the arrays that they belong to."""
    write_arrays(folder / arrays_name, flatten_dict(arrays, sep="/"))
    write_json(folder / facts_name, facts | {"run_id": read_header(folder).get("run_id"), "arrays_id": _digest(arrays)})


def _load_pair(folder: Path, facts_name: str, arrays_name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    facts, arrays = read_json(folder / facts_name), read_arrays(folder / arrays_name)
    foreign = facts_name if facts.pop("run_id", None) != read_header(folder).get("run_id") else None
    if foreign or facts.pop("arrays_id", None) not in (None, _digest(arrays)):
        raise UserError(
            f"{folder} holds files from two runs ({foreign or arrays_name} is another's): copy one run's folder whole."
        )
    return facts, arrays


def save_model(folder: Path, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
    _save_pair(folder, "model.json", facts, "model.npz", arrays)


def save_results(folder: Path, results: dict[str, Any], evidence: dict[str, Any]) -> None:
    """`results` are written last, after the `evidence`: they mark the run in `folder` as finished."""
    (folder / "metrics.jsonl").touch()
    _save_pair(folder, "results.json", results, "evidence.npz", evidence)


def load_model(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (folder / "model.json").exists():
        raise UserError(f"Training in {folder} has not finished: run the same mwrjax train command to resume it.")
    return _load_pair(folder, "model.json", "model.npz")


def load_results(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (folder / "results.json").exists():
        raise UserError(f"{folder} has no results yet: run the same mwrjax train command to finish it.")
    return _load_pair(folder, "results.json", "evidence.npz")
