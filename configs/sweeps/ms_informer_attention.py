"""What the MS-Informer paper leaves out: ProbSparse against full attention.

    mwrjax sweep --config=ms_informer_attention:reduced --workdir=runs/ms_informer_attention

The bare name is the full protocol (for a GPU), `:reduced` fits a CPU, and `:smoke` only checks that it runs.
"""

from ml_collections import ConfigDict

from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

VARIANTS = sizes.VARIANTS


def get_config(size: str = "") -> ConfigDict:
    axes = {"model.attention": ("probsparse", "full"), "simulator.set": sizes.rope_sets(size)}
    return sweep("ms_informer:paper", axes, sizes.seeds(size), **sizes.trial("ms_informer:paper", size))
