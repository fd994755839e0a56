"""The encoders that `model.name` chooses from."""

import flax.linen as nn

from mwrjax.components import Registry
from mwrjax.models import CNN1D, MSInformer
from mwrjax.models.baselines.classifiers import CNN, HCAE, StackedLSTM

ENCODERS = Registry("encoder")


def register_encoder(name: str, module: type[nn.Module], batched: bool = False) -> None:
    """Lets a classifier's `model.name` choose a Flax module, whose fields become the keys of `model`.

    Args:
        name: Its name in configs.
        module: Maps one window (length x channels) to a vector, or to that and a loss of its own. It may take a
            `train` argument and use the random stream `dropout`.
        batched: It maps a batch (batch x length x channels) to a vector for each window, and may keep `batch_stats`.
    """
    ENCODERS.add(name, module, batched=batched)


register_encoder("ms_informer", MSInformer)
register_encoder("cnn1d", CNN1D)
register_encoder("cnn", CNN)
register_encoder("lstm", StackedLSTM)
register_encoder("hcae", HCAE)
