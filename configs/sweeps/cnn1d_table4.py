"""The 1D-CNN paper's Table 4 and Figures 12 and 13, tested on a held-out condition.

    mwrjax sweep --config=cnn1d_table4:reduced --workdir=runs/cnn1d_table4

The bare name is the full protocol (for a GPU), `:reduced` fits a CPU, and `:smoke` only checks that it runs.
"""

from ml_collections import ConfigDict

from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

VARIANTS = sizes.VARIANTS


def get_config(size: str = "") -> ConfigDict:
    names = {
        "NB": "naive_bayes",
        "SVM": "svm",
        "KNN": "knn",
        "DT": "decision_tree",
        "DA": "discriminant",
        "Boost": "ensemble",
    }
    methods = {"1D-CNN": sizes.trial("cnn1d:paper", size)}
    methods |= {title: sizes.trial(f"baseline:{name}", size) for title, name in names.items()}
    methods["ours"] = sizes.trial("cnn1d", size)
    return sweep("cnn1d:paper", {"method": methods}, sizes.seeds(size))
