"""The MS-Informer paper's Table 5: the six pairings of augmentations.

    mwrjax sweep --config=ms_informer_table5:reduced --workdir=runs/ms_informer_table5

The bare name is the full protocol (for a GPU), `:reduced` fits a CPU, and `:smoke` only checks that it runs.
"""

from ml_collections import ConfigDict

from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

VARIANTS = sizes.VARIANTS


def get_config(size: str = "") -> ConfigDict:
    axes = {"pretrain.pairing": ("C1", "C2", "C3", "C4", "C5", "C6"), "simulator.set": sizes.rope_sets(size)}
    return sweep("ms_informer:paper", axes, sizes.seeds(size), **sizes.trial("ms_informer:paper", size))
