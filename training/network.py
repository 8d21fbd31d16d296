"""Small convolutional networks, in floating point while they learn."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

MIDDLE, SWING = 100, 50  # about the mean and the deviation of the input bytes


class Layer(NamedTuple):
    channels: int
    kernel: int = 3
    stride: int = 1
    # If set: each pixel of the input is first spread over 2 x 2, and that layer's output appended.
    join: int = -1


class Network(nn.Module):
    """Squares of 2 x 2 pixels become four channels. All layers but the last end in a ReLU."""

    def __init__(self, layers: tuple[Layer, ...]) -> None:
        super().__init__()
        self.layers, self.convolutions = layers, nn.ModuleList()
        channels = 4
        for layer in layers:
            if layer.join >= 0:
                channels = channels // 4 + layers[layer.join].channels
            convolution = nn.Conv2d(channels, layer.channels, layer.kernel)
            if len(self.convolutions) < len(layers) - 1:
                nn.init.kaiming_normal_(convolution.weight)
                nn.init.zeros_(convolution.bias)
            self.convolutions.append(convolution)
            channels = layer.channels
        self.whitening = _whitening()
        self.to(memory_format=torch.channels_last)

    def weights(self, index: int) -> torch.Tensor:
        weights = self.convolutions[index].weight
        return weights if index else (weights.flatten(1) @ self.whitening).view(weights.shape)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image, outputs = (fold(pixels) - MIDDLE) / SWING, []
        for index, layer in enumerate(self.layers):
            if layer.join >= 0:
                image = join(image, outputs[layer.join])
            image = convolve(image, self.weights(index), self.convolutions[index].bias, layer)
            if index < len(self.layers) - 1:
                image = image.relu_()
            outputs.append(image)
        return image


def fold(pixels: torch.Tensor) -> torch.Tensor:
    folded = functional.pixel_unshuffle(pixels[:, None].float(), 2)
    return folded.contiguous(memory_format=torch.channels_last)


def join(coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
    """The four quarters of the coarse channels become four pixels, in reading order."""
    count, channels, height, width = coarse.shape
    squares = coarse.permute(0, 2, 3, 1).reshape(count, height, width, 2, 2, channels // 4)
    spread = squares.transpose(2, 3).reshape(count, 2 * height, 2 * width, channels // 4)
    return torch.cat([spread.permute(0, 3, 1, 2), fine], 1)


def convolve(
    image: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, layer: Layer
) -> torch.Tensor:
    return functional.conv2d(image, weights, bias, layer.stride, layer.kernel // 2)


def _whitening() -> torch.Tensor:
    """Neighbouring pixels are nearly equal, so faint seams between nuclei are slow to learn.

    The first layer's weights are multiplied by this matrix, which magnifies such differences.
    """
    places = torch.cartesian_prod(torch.arange(6.0), torch.arange(6.0))
    places = functional.pixel_unshuffle(places.T.reshape(2, 1, 6, 6), 2).flatten(1).T
    values, vectors = torch.linalg.eigh(2 * torch.exp(-torch.cdist(places, places) / 25))
    return vectors * values**-0.5 @ vectors.T
