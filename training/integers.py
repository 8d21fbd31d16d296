"""A trained network in whole numbers, which give the same bits on every machine.

A layer's bytes are `(sum of weights * input bytes + bias) / 2**shift`, rounded half to even and
cut to 0..255. That cut is also the ReLU.
"""

import numpy as np
import torch
from torch.nn import functional

from training.network import MIDDLE, SWING, Layer, Network, convolve, fold, join

HEAVIEST = 63  # so that two products never overflow the 16 bits in which AVX2 adds them
EXACT = 2**24  # float32 holds every whole number below this


@torch.no_grad()
def to_integers(network: Network, pixels: np.ndarray, gains: np.ndarray) -> dict[str, np.ndarray]:
    """The layers, fitted to example `pixels`. The last one gives 128 + `gains` * its outputs."""
    image, unit = fold(torch.from_numpy(pixels)), torch.full((4,), 1 / SWING)
    arrays, outputs = {}, []
    for index, layer in enumerate(network.layers):
        if layer.join >= 0:
            fine, fine_unit = outputs[layer.join]
            image, unit = join(image, fine), torch.cat([unit[: len(unit) // 4], fine_unit])
        weights = network.weights(index) * unit[:, None, None]
        bias = network.convolutions[index].bias - (index == 0) * MIDDLE * weights.sum((1, 2, 3))
        # The weights of an unused channel fade away, and its bias must still fit the sums.
        finest = torch.maximum(weights.abs().amax((1, 2, 3)) / HEAVIEST, 4 * bias.abs() / EXACT)
        if index == len(network.layers) - 1:
            unit = 1 / torch.from_numpy(gains).float()
            bias = bias + 128 * unit
        else:
            unit = _units(convolve(image, weights, bias, layer), finest)
            if network.layers[index + 1].join >= 0:  # four channels are about to become one
                unit = unit.view(4, -1).amax(0).repeat(4)
        shift = torch.log2(unit / finest).add(1e-4).floor().clamp(0, 14)
        step = unit / 2**shift
        weights, lost = _round(weights / step[:, None, None, None], image, layer)
        bias = (bias / step + lost).round()
        if (255 * weights.abs().sum((1, 2, 3)) + bias.abs()).max() >= EXACT:
            raise OverflowError(f"The sums of layer {index} would not be exact.")
        image = (convolve(image, weights, bias, layer) / 2 ** shift[:, None, None]).round()
        outputs.append((image.clamp_(0, 255), unit))
        arrays |= {
            f"{index}.weights": np.ascontiguousarray(weights.numpy(), np.int8),
            f"{index}.bias": bias.numpy().astype(np.int32),
            f"{index}.shift": shift.numpy().astype(np.uint8),
        }
    return arrays | {
        "strides": np.array([layer.stride for layer in network.layers], np.int8),
        "joins": np.array([layer.join for layer in network.layers], np.int8),
    }


def _units(values: torch.Tensor, finest: torch.Tensor) -> torch.Tensor:
    """What one level of each channel is worth: a power of two times the finest weight step."""
    values = values.transpose(0, 1).flatten(1)
    top = values.topk(values.shape[1] // 20_000 + 1).values[:, -1]
    return finest * 2 ** torch.log2(top.clamp(min=1e-6) / 255 / finest).ceil().clamp(min=0)


def _round(
    weights: torch.Tensor, image: torch.Tensor, layer: Layer
) -> tuple[torch.Tensor, torch.Tensor]:
    """Whole weights, and the mean of the sums that the rounding loses.

    They are rounded in turn, and those still to come make up for each error as far as their
    inputs are alike (Frantar et al. 2022).
    """
    patches = functional.unfold(image, layer.kernel, stride=1 + image.shape[-1] // 12)
    patches = patches.transpose(0, 1).flatten(1).double()
    covariance = patches.cov()
    covariance += (0.002 * covariance.diag().mean() + 1e-6) * torch.eye(len(covariance))
    spill = torch.linalg.cholesky(torch.linalg.inv(covariance), upper=True)
    exact = weights.flatten(1).double()
    whole = exact.clone()
    for i in range(len(spill)):
        rounded = whole[:, i].round().clamp(-HEAVIEST, HEAVIEST)
        whole[:, i:] -= torch.outer((whole[:, i] - rounded) / spill[i, i], spill[i, i:])
        whole[:, i] = rounded
    return whole.float().view(weights.shape), ((exact - whole) @ patches.mean(1)).float()
