"""The C-CLA paper's comparison with four other detectors, and two simple ones, at its threshold.

    mwrjax sweep --config=ccla_detectors:reduced --workdir=runs/ccla_detectors

The bare name is the full protocol (for a GPU), `:reduced` fits a CPU, and `:smoke` only checks that it runs.
"""

from ml_collections import ConfigDict

from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

VARIANTS = sizes.VARIANTS


def get_config(size: str = "") -> ConfigDict:
    names = {
        "Donut": "donut",
        "CAE-M": "cae_m",
        "AMSL": "amsl",
        "TranAD": "tranad",
        "PCA": "pca",
        "Mahalanobis": "mahalanobis",
    }
    methods = {"C-CLA": sizes.trial("ccla:paper", size)}
    methods |= {title: sizes.trial(f"baseline:{name}", size) for title, name in names.items()}
    methods["ours"] = sizes.trial("ccla", size)
    return sweep("ccla:paper", {"method": methods}, sizes.seeds(size), alarm__false_rate=0.1, alarm__margin=0.0)
