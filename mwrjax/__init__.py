"""Finds damage in mine wire ropes and coal shearers from sensor signals."""

import importlib
from typing import Any

__version__ = "0.3.0"

_ESTIMATORS = (
    "MSInformerClassifier",
    "CNN1DClassifier",
    "CCLADetector",
    "WaveletDenoiser",
    "TenFeatures",
    "MSCM",
    "load",
)
_HOMES = dict.fromkeys(_ESTIMATORS, "estimators") | {
    "setup": "runtime",
    "UserError": "messages",
    "load_config": "config.loading",
    "register_augmentation": "signal.augment",
    "register_dataset": "registration",
    "register_encoder": "classify.encoders",
    "register_loss": "classify.losses",
    "register_metric": "registration",
    "register_network": "detect.config",
    "register_objective": "classify.objectives",
    "register_optimizer": "training.optimizers",
    "register_scorer": "detect.scorers",
    "RowScorer": "detect.scorers",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `mwrjax --help` need not wait for JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module 'mwrjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mwrjax.{_HOMES[name]}"), name)
