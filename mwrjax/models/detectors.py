"""The anomaly networks by name. Each maps a run of consecutive frames to a `Reconstruction`."""

import flax.linen as nn

from mwrjax.models.baselines import matrix_autoencoders, window_detectors
from mwrjax.models.ccla import CCLA

NETWORKS: dict[str, type[nn.Module]] = {
    "ccla": CCLA,
    "cnn_ae": matrix_autoencoders.CNNAutoencoder,
    "lstm_ae": matrix_autoencoders.LSTMAutoencoder,
    "cnn_lstm_ae": matrix_autoencoders.CNNLSTMAutoencoder,
    "conv_lstm_ae": matrix_autoencoders.ConvLSTMAutoencoder,
    "donut": window_detectors.Donut,
    "cae_m": window_detectors.CAEM,
    "amsl": window_detectors.AMSL,
    "tranad": window_detectors.TranAD,
}
