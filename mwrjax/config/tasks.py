"""Each task's config class, and a config as a run stores it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax.traverse_util import unflatten_dict

from mwrjax.classify.classical import ClassicalConfig
from mwrjax.classify.config import ClassifierConfig
from mwrjax.components import flattened, parse
from mwrjax.detect.config import DetectorConfig
from mwrjax.files import read_json
from mwrjax.messages import UserError

Config = ClassifierConfig | ClassicalConfig | DetectorConfig

TASKS: dict[str, type[Config]] = {"classify": ClassifierConfig, "classical": ClassicalConfig, "detect": DetectorConfig}
FORMAT_VERSION = 3
_HEADER = ("format_version", "versions", "data_fingerprint", "run_id", "sources", "own_code")


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` by dotted key, as a tree of sections."""
    return unflatten_dict(dict(values), sep=".")


def read_stored(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header of the config.json at `path`, and its values by dotted key."""
    stored = read_json(path) if path.is_file() else {}
    if not isinstance(stored, dict) or "format_version" not in stored or "task" not in stored:
        raise UserError(
            f"{path.parent} is not a run folder: pass a --workdir that mwrjax train made, or a new one to train."
        )
    if (version := stored["format_version"]) > FORMAT_VERSION:
        raise UserError(f"{path.parent} has format {version}, from a newer mwrjax: upgrade to open it.")
    header = {key: stored.pop(key) for key in _HEADER if key in stored}
    return header, flattened(stored)


def stored_config(values: Mapping[str, Any]) -> Any:
    """The config of a run's stored `values`. A key that is newer than the run gets its default."""
    return parse(TASKS[values["task"]], values, stored=True)
