"""The MS-Informer paper's Figure 12: the model without each of its parts.

    mwrjax sweep --config=ms_informer_ablation:reduced --workdir=runs/ms_informer_ablation

The bare name is the full protocol (for a GPU), `:reduced` fits a CPU, and `:smoke` only checks that it runs.
"""

from ml_collections import ConfigDict

from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

VARIANTS = sizes.VARIANTS


def get_config(size: str = "") -> ConfigDict:
    parts = {
        "full": {},
        "no Informer": {"model.layers": 0},
        "no multi-scale block": {"model.kernels": (1,), "model.separable": 0},
        "single scale": {"model.kernels": (3,), "model.separable": 0},
    }
    axes = {"model": parts, "simulator.set": sizes.rope_sets(size)}
    return sweep("ms_informer:paper", axes, sizes.seeds(size), **sizes.trial("ms_informer:paper", size))
