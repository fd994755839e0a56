"""The 1D-CNN of the paper's Table 3 in PyTorch, channels last."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn

from benchmarks.twins import conv2d, linear, mlp


class CNN1D(nn.Module):
    def __init__(self, params: dict, config: ConfigDict, algebra: bool = False) -> None:
        super().__init__()
        encoder, self.fold = params["encoder"], config.model.fold
        convolutions = (conv2d(**encoder[f"conv_{index}"], padding=1) for index in range(len(config.model.widths)))
        dense = (linear(**encoder[f"dense_{index}"]) for index in range(len(config.model.dense)))
        self.convolutions = nn.Sequential(
            *(part for layer in convolutions for part in (layer, nn.ReLU(inplace=True))), nn.AvgPool2d(2)
        )
        self.dense = nn.Sequential(
            *(part for layer in dense for part in (layer, nn.ReLU(inplace=True))), mlp(params["head"])
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        x = self.convolutions(x.view(len(x), -1, self.fold, x.shape[2]).permute(0, 3, 1, 2))
        return self.dense(x.permute(0, 2, 3, 1).flatten(1))
