"""Configs: their keys and defaults, loading with overrides, and checks of their values."""

from collections.abc import Mapping
from typing import Any

from ml_collections import FrozenConfigDict

Settings = FrozenConfigDict  # a resolved config or a section of one: immutable and hashable, so fit for `jit`


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With dotted keys, as flags spell them."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
