"""What the MS-Informer paper leaves out: a random split of overlapping windows against a split by recording.

    mwrjax sweep --config=ms_informer_leakage:reduced --workdir=runs/ms_informer_leakage

The bare name is the full protocol (for a GPU), `:reduced` fits a CPU, and `:smoke` only checks that it runs.
"""

from ml_collections import ConfigDict

from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

VARIANTS = sizes.VARIANTS


def get_config(size: str = "") -> ConfigDict:
    splits = {"by recording": {"data.split": "group"}, "random (leaky)": {"data.split": "random"}}
    recipes = {"paper": sizes.trial("ms_informer:paper", size), "ours": sizes.trial("ms_informer", size)}
    if size != "smoke":
        recipes = {name: trial | {"simulator.windows": 700 if size else 1900} for name, trial in recipes.items()}
    hop = round(0.3 * recipes["paper"].get("data.window", 1024))  # the paper's overlap of about 70%
    overlapping = {"simulator.set": "a", "simulator.recordings": 5, "data.hop": hop}
    return sweep(
        "ms_informer", {"split": splits, "recipe": recipes}, sizes.seeds(size), data__label_ratio=1.0, **overlapping
    )
