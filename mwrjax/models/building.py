"""From a config's `model` section to a module, and calling a module at a chosen precision."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import PyTree

from mwrjax.config import Settings
from mwrjax.messages import UserError, listed


def build(modules: Mapping[str, type[nn.Module]], settings: Settings, **facts: Any) -> nn.Module:
    """The module takes those settings and facts that it has a field for."""
    if settings.name not in modules:
        raise UserError(
            f"Unknown model {settings.name!r}: choose from {listed(modules)}, or load your own with --plugin=FILE.py."
        )
    module = modules[settings.name]
    fields = {field.name for field in dataclasses.fields(module)} - {"name", "parent"}
    return module(**{key: value for key, value in (dict(settings) | facts).items() if key in fields})


def apply(
    module: nn.Module, params: PyTree, x: jax.Array, precision: str, rngs: Mapping[str, Any] | None = None
) -> Any:
    """Computes in `precision`. The weights, their gradients and the outputs stay float32."""
    params, x = jax.tree.map(lambda leaf: leaf.astype(precision), (params, x))
    return jax.tree.map(lambda leaf: leaf.astype("float32"), module.apply({"params": params}, x, rngs=dict(rngs or {})))
