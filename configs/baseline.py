"""The methods that the papers compare against, as `baseline:NAME`.

    mwrjax train --config=baseline:lstm --workdir=runs/lstm

The networks run on the same loop as the main models. The classical classifiers and the peers store no model.
"""

from ml_collections import ConfigDict

from mwrjax.config import defaults

CLASSIFIERS = ("cnn", "lstm", "hcae", "relanet", "simclr")
CLASSICAL = ("naive_bayes", "svm", "knn", "decision_tree", "discriminant", "ensemble")
PEERS = ("minirocket", "quant", "spectrum", "quantiles", "peaks")
MATRIX_NETWORKS = ("cnn_ae", "lstm_ae", "cnn_lstm_ae", "conv_lstm_ae")
WINDOW_NETWORKS = ("donut", "cae_m", "amsl", "tranad")
PROJECTIONS = ("pca", "mahalanobis", "nearest_neighbour", "isolation_forest")
VARIANTS = (*CLASSIFIERS, *CLASSICAL, *PEERS, *MATRIX_NETWORKS, *WINDOW_NETWORKS, *PROJECTIONS)


def classifier(name: str) -> ConfigDict:
    """With the MS-Informer paper's split and augmentations, as it says of its baselines."""
    config = defaults.classifier(name={"relanet": "cnn", "simclr": "cnn"}.get(name, name))
    config.data.update(label_ratio=0.15, validation_share=0.2)
    config.finetune.update(steps=2000, log_every=100, augmentations=("noise", "translation"))
    config.finetune.optimizer.update(rate=3e-3, schedule="cosine", clip=1.0)
    if name == "lstm":
        config.model.stride = 32
    if name == "hcae":
        config.selftrain.share = 0.5
    if name == "relanet":
        config.head.relation = True
        config.selftrain.update(rounds=3, share=0.5)
    if name == "simclr":  # a stand-in for AFFE, of which no description could be found
        config.pretrain.update(steps=2000, log_every=100)
    return config


def classical(name: str) -> ConfigDict:
    config = defaults.classical(name=name)
    if name == "peaks":
        config.signal.background = "remove"
    if name in CLASSICAL:  # the preprocessing of cnn1d:paper
        config.simulator.update(set="six", windows=2400)
        config.data.window = 1000
        config.signal.update(denoising="derivative", z_score=True)
    return config


def detector(name: str) -> ConfigDict:
    """With the C-CLA paper's split and threshold."""
    config = defaults.detector(name="none" if name in PROJECTIONS else name)
    config.alarm.false_rate = 0.1
    config.train.update(steps=1500, batch=32, run=8, log_every=100)
    config.train.optimizer.update(rate=3e-3, schedule="cosine", clip=1.0)
    if name in PROJECTIONS:
        config.rowwise.update(name=name, smoothing=None)
    if name in WINDOW_NETWORKS:
        config.frames.update(matrices=(), sequence=1, window=10 if name == "tranad" else 32, hop=8)
        config.train.run, config.cpu_predict_chunk = 1, 64
    return config


def get_config(variant: str = "cnn") -> ConfigDict:
    if variant in CLASSIFIERS:
        return classifier(variant)
    return classical(variant) if variant in (*CLASSICAL, *PEERS) else detector(variant)
