"""An encoder: ResNet-12, which is four residual blocks of three convolutions each."""

import torch.nn.functional as F
from torch import nn


def convolution(channels, kernel):
    return [nn.LazyConv2d(channels, kernel, padding="same", bias=False), nn.BatchNorm2d(channels)]


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        first, second, third = (convolution(channels, 3) for _ in range(3))
        self.body = nn.Sequential(*first, nn.LeakyReLU(0.1), *second, nn.LeakyReLU(0.1), *third)
        self.shortcut = nn.Sequential(*convolution(channels, 1))

    def forward(self, images):
        return F.max_pool2d(F.leaky_relu(self.body(images) + self.shortcut(images), 0.1), 2)


def resnet12(widths: tuple[int, int, int, int] = (64, 160, 320, 640), dropout: float = 0.1):
    return nn.Sequential(*map(Block, widths), nn.AdaptiveAvgPool2d(1), nn.Dropout(dropout))
