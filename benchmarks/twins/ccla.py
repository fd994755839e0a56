"""C-CLA in PyTorch, channels last."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins import conv2d
from mwrjax.models.ccla import STRIDES


def _same(layer: nn.Conv2d, x: Tensor) -> Tensor:
    side, size, stride = x.shape[-1], layer.kernel_size[0], layer.stride[0]
    total = max((-(-side // stride) - 1) * stride + size - side, 0)
    return layer(functional.pad(x, (total // 2, total - total // 2) * 2) if total else x)


class CCLA(nn.Module):
    """Takes runs of frames. With `algebra`, neighbouring sequences share the work on their frames, as ours do."""

    def __init__(self, params: dict, config: ConfigDict, algebra: bool = False) -> None:
        super().__init__()
        levels, decoder = range(len(config.model.widths)), params["decoder"]
        self.encoder = nn.ModuleList(conv2d(**params["encoder"][f"conv_{i}"], stride=STRIDES[i]) for i in levels)
        self.inputs = nn.ModuleList(conv2d(**params[f"lstm_{i}"]["input"]) for i in levels)
        self.hiddens = nn.ModuleList(conv2d(params[f"lstm_{i}"]["hidden_kernel"]) for i in levels)
        self.decoder = nn.ModuleList(conv2d(**decoder[f"deconv_{i}"]["conv"]) for i in levels[1:])
        self.output, self.dropout = conv2d(**decoder["output"], padding=1), nn.Dropout(config.model.dropout)
        self.sequence, self.algebra = config.frames.sequence, algebra
        self.to(memory_format=torch.channels_last)

    def _last_hidden(self, drives: Tensor, recurrent: nn.Conv2d) -> Tensor:
        """`drives` is runs x frames x height x width x gates."""
        count, hidden, cell = drives.shape[1] - self.sequence + 1, None, 0
        for offset in range(self.sequence):
            gates = drives[:, offset : offset + count].flatten(0, 1).permute(0, 3, 1, 2)
            admit, keep, candidate, emit = (gates if hidden is None else gates + _same(recurrent, hidden)).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
        return self.dropout(hidden)

    def forward(self, runs: Tensor) -> Tensor:
        """The mean absolute error of each sequence."""
        if not self.algebra:
            runs = runs.unfold(1, self.sequence, 1).permute(0, 1, 5, 2, 3, 4).flatten(0, 1)
        x, hidden = runs.flatten(0, 1).permute(0, 3, 1, 2), []
        for convolution, drive, recurrent in zip(self.encoder, self.inputs, self.hiddens, strict=True):
            x = functional.selu(_same(convolution, x))
            hidden.append(
                self._last_hidden(_same(drive, x).permute(0, 2, 3, 1).unflatten(0, runs.shape[:2]), recurrent)
            )
        x = hidden.pop()
        for layer in reversed(self.decoder):
            y, side = _same(layer, x).permute(0, 2, 3, 1), hidden[-1].shape[-1]
            y = (
                y.unflatten(3, (2, 2, -1))
                .transpose(2, 3)
                .flatten(3, 4)
                .flatten(1, 2)[:, :side, :side]
                .permute(0, 3, 1, 2)
            )
            x = torch.cat([functional.selu(y), hidden.pop()], 1)
        return (self.output(x).permute(0, 2, 3, 1) - runs[:, self.sequence - 1 :].flatten(0, 1)).abs().mean((1, 2, 3))
