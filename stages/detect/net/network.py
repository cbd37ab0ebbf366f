"""The network: a three-level U of plain 3×3 convolutions, which a CPU runs near its peak."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stripscan.stages.detect.net.inputs import CHANNELS

FINE, MIDDLE, COARSE = 24, 32, 48  # channels at strides 4, 8 and 16; multiples of the AVX2 width


def _unit(inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = (dilation * (size - 1) + 2 - stride) // 2
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(coarse: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(coarse, scale_factor=2.0)[:, :, : like.shape[2], : like.shape[3]]


class Network(nn.Module):
    """Maps (n, CHANNELS, rows, cols) to defect logits at half that size and class logits at an eighth."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = _unit(CHANNELS, FINE, size=6, stride=4)
        self.to_middle = _unit(FINE, MIDDLE, stride=2)
        self.middle = _unit(MIDDLE, MIDDLE)
        self.to_coarse = _unit(MIDDLE, COARSE, stride=2)
        self.coarse = nn.ModuleList(_unit(COARSE, COARSE, dilation=dilation) for dilation in (1, 2, 1))
        self.context = nn.Conv2d(2 * COARSE, COARSE, 1)
        self.from_coarse = nn.Conv2d(COARSE, MIDDLE, 1)
        self.middle_up = _unit(MIDDLE, MIDDLE)
        self.from_middle = nn.Conv2d(MIDDLE, FINE, 1)
        self.fine_up = _unit(FINE, FINE)
        self.defect_head = nn.Conv2d(FINE, 4, 1)
        self.class_head = nn.Conv2d(MIDDLE, classes, 1)
        nn.init.constant_(self.get_parameter("defect_head.bias"), -2.5)  # defects are rare

    def forward(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.stem(tiles)
        middle = self.to_middle(fine)
        middle = middle + self.middle(middle)
        coarse = self.to_coarse(middle)
        coarse = coarse + self.coarse[0](coarse)
        # Whether a mark counts depends on the whole tile: its texture, and the strongest mark in it.
        whole = torch.cat([coarse.mean((2, 3), keepdim=True), coarse.amax((2, 3), keepdim=True)], 1)
        coarse = coarse * (2 * torch.sigmoid(self.context(whole)))
        coarse = coarse + self.coarse[1](coarse)
        coarse = coarse + self.coarse[2](coarse)
        middle = self.middle_up(middle + _doubled(self.from_coarse(coarse), middle))
        fine = self.fine_up(fine + _doubled(self.from_middle(middle), fine))
        return functional.pixel_shuffle(self.defect_head(fine), 2), self.class_head(middle)
