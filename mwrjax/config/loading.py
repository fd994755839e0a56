"""From a shipped name or a file, plus overrides, to a config."""

import ast
import inspect
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mwrjax.config import Settings, flattened
from mwrjax.config.checks import check_values
from mwrjax.messages import UserError, unknown

_PACKAGE = Path(__file__).parent.parent
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel, or checkout


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.rglob("[!_]*.py"))}


def run_file(path: Path) -> dict[str, Any]:
    """Runs a Python file that the user named, and returns what it defines."""
    if not path.is_file():
        raise UserError(f"{path} does not exist: check the path.")
    try:
        return runpy.run_path(str(path))
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{path} failed with {type(error).__name__}: {error}") from None


def load_config(spec: str) -> ConfigDict:
    """ "NAME", "NAME:variant", "file.py" or "file.py:variant", as a config that can still be changed."""
    name, variant = re.fullmatch(r"(.*?)(?::(\w*))?", spec).groups("")  # type: ignore[union-attr]
    shipped = shipped_configs()
    if name not in shipped and not name.endswith(".py"):
        raise unknown("config", name, shipped)
    defined = run_file(shipped.get(name) or Path(name))
    if "get_config" not in defined:
        raise UserError(f"{name} defines no get_config(): add one that returns the config.")
    variants = defined.get("VARIANTS", [variant] if inspect.signature(defined["get_config"]).parameters else [])
    if variant and variant not in variants:
        raise unknown(f"variant of {name}", variant, ["(none)", *filter(None, variants)])
    config = defined["get_config"](variant) if variant else defined["get_config"]()
    if not isinstance(config, ConfigDict) or "task" not in config:
        raise UserError(f"{name}: get_config() must start from mwrjax.load_config(NAME) or mwrjax.config.defaults.")
    return config


def _typed(key: str, value: Any, kind: type) -> Any:
    """A flag's text, or a Python value, as the type that the key has."""
    given = value
    if isinstance(value, str) and kind is not str:
        try:
            value = ast.literal_eval(value.capitalize() if value.lower() in ("true", "false", "none") else value)
        except (ValueError, SyntaxError):
            value = tuple(re.findall(r"[^\s,()]+", value)) if kind is tuple else value
    value = value.item() if hasattr(value, "item") else value
    if kind is tuple and value is not None:
        return tuple(value) if isinstance(value, list | tuple) else (value,)
    if (
        kind in (int, float, bool)
        and isinstance(value, int | float)
        and (kind is float or (abs(value) < 2**63 and kind(value) == value))
    ):
        return kind(value)
    if value is None or kind in (type(value), type(None)):  # a stored config has lost the type of an unset key
        return value
    wanted = {int: "a whole number", float: "a number", bool: "true or false"}.get(kind, "text")
    raise UserError(f"config.{key} must be {wanted}, not {given!r}.")


def resolved(config: ConfigDict | str, overrides: Mapping[str, Any] | None = None) -> Settings:
    """The config with its overrides applied, checked and frozen."""
    config = load_config(config) if isinstance(config, str) else config
    values = flattened(config.to_dict())
    for key, value in (overrides or {}).items():
        if key not in values:
            raise unknown("config key", key, values)
        *path, last = key.split(".")
        section = config[".".join(path)] if path else config
        values[key] = _typed(key, value, section.get_type(last))
    check_values(values)
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *path, last = key.split(".")
        section = nested
        for name in path:
            section = section.setdefault(name, {})
        section[last] = value
    return Settings(nested)
