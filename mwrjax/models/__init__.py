"""Flax linen modules. Each is written for one example, and the three papers' also take a batch."""

from mwrjax.models.ccla import CCLA, Reconstruction
from mwrjax.models.classifier import Classifier
from mwrjax.models.cnn1d import CNN1D
from mwrjax.models.ms_informer import MSInformer

__all__ = ["CCLA", "CNN1D", "Classifier", "MSInformer", "Reconstruction"]
