"""The networks of `gpu_restore.restore.network` in PyTorch, and their training."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from gpu_restore.restore.evidence import CANDIDATES
from gpu_restore.restore.network import PERFECT, SHARPNESS, STRIDES, Scores
from training.fit import orthogonal

Weights = dict[str, torch.Tensor]
_BATCH, _RATE, _MOMENTUM, _DECAY = 96, 0.01, 0.92, 0.03
_MEMBERS = 5  # of the networks that weigh


def fit_scores(
    features: np.ndarray, scores: np.ndarray, width: int, steps: int, seed: int
) -> dict[str, np.ndarray]:
    _start(seed)
    layers, outputs = len(STRIDES), len(Scores._fields)
    w = {
        "first": _random(features.shape[-1], width),
        "place": torch.linspace(-1, 1, CANDIDATES)[:, None] * torch.randn(width) * 0.3,
        "near": _random(layers, 3, width, width) * 0.7,
        "overall": _random(layers, 2 * width, width) * 0.5,
        "bias": torch.zeros(layers, width),
        "back": _random(layers, width, width) * 0.4,
        "last": _random(width, outputs) * 0.2,
        "offset": torch.tensor([-1.0, -4, -4, -4]),
    }
    importance = torch.tensor([1.2, 1.5, 1, 1])

    def loss(rows: np.ndarray) -> torch.Tensor:
        found = _score(w, torch.from_numpy(features[rows]).float())
        wanted = torch.from_numpy(scores[rows]).float()
        errors = functional.binary_cross_entropy_with_logits(found, wanted, reduction="none")
        return errors.mean(dim=(0, 1)) @ importance + _regret(found[..., 0], wanted[..., 0])

    return _descend(w, ["near", "overall", "back"], loss, len(features), _BATCH, steps)


def fit_gains(
    features: np.ndarray, readings: np.ndarray, gains: np.ndarray, steps: int, seed: int
) -> dict[str, np.ndarray]:
    w = _weigher(features.shape[-1], torch.zeros(readings.shape[-1]), seed)

    def loss(rows: np.ndarray) -> torch.Tensor:
        x, signs, wanted = (torch.from_numpy(a[rows]).float() for a in (features, readings, gains))
        shares = torch.softmax(_weigh(w, x), dim=2)
        found = (shares * signs).sum(dim=2)
        of_mean = functional.smooth_l1_loss(found, wanted.expand_as(found), beta=0.05)
        # Each reading's own error counts too, or a little of a wrong one would bias every gain.
        of_each = (shares * (signs - wanted[:, None]).abs()).sum(dim=2).mean()
        return (of_mean + of_each) / 2

    return _descend(w, ["second"], loss, len(features), 512, steps)


def fit_cohort(
    opinions: np.ndarray, features: np.ndarray, of_best: np.ndarray, steps: int, seed: int
) -> dict[str, np.ndarray]:
    """It starts by trusting the first opinion, which is the sample's own."""
    w = _weigher(features.shape[-1], 3.5 * torch.eye(opinions.shape[-1])[0] - 3, seed)

    def loss(rows: np.ndarray) -> torch.Tensor:
        said, x, wanted = (torch.from_numpy(a[rows]).float() for a in (opinions, features, of_best))
        found = torch.einsum("rco,mro->mrc", said, functional.softplus(_weigh(w, x)))
        wanted = wanted.expand_as(found)
        return functional.binary_cross_entropy_with_logits(found, wanted) + _regret(found, wanted)

    return _descend(w, ["second"], loss, len(features), 192, steps)


def _regret(log_odds: torch.Tensor, of_best: torch.Tensor) -> torch.Tensor:
    """For the score that is lost by choosing as the product does."""
    chosen = torch.softmax(-SHARPNESS * torch.log(PERFECT - torch.sigmoid(log_odds)), dim=-1)
    return 0.3 * (1 - (chosen * of_best).sum(dim=-1).mean())


def _weigher(features: int, offset: torch.Tensor, seed: int, width: int = 48) -> Weights:
    _start(seed)
    return {
        "first": _random(_MEMBERS, features, width),
        "second": _random(_MEMBERS, width, width),
        "bias": torch.zeros(2, _MEMBERS, 1, width),
        "last": _random(_MEMBERS, width, len(offset)) * 0.2,
        "offset": offset,
    }


def _weigh(w: Weights, features: torch.Tensor) -> torch.Tensor:
    """By member, row and output. Each member has its own error."""
    hidden = torch.relu(features @ w["first"] + w["bias"][0])
    return torch.relu(hidden @ w["second"] + w["bias"][1]) @ w["last"] + w["offset"]


def _score(w: Weights, features: torch.Tensor) -> torch.Tensor:
    state = _convolve(features, w["first"][None]) + w["place"]
    for layer, stride in enumerate(STRIDES):
        active = torch.relu(state)
        most = functional.max_pool2d(active[:, None].permute(0, 3, 1, 2), (1, CANDIDATES))
        overall = torch.cat([active.mean(dim=1), most.flatten(1)], dim=1) @ w["overall"][layer]
        mixed = _convolve(active, w["near"][layer], stride) + (overall + w["bias"][layer])[:, None]
        state = state + _convolve(torch.relu(mixed), w["back"][layer][None])
    return _convolve(torch.relu(state), w["last"][None]) + w["offset"]


def _convolve(rows: torch.Tensor, taps: torch.Tensor, stride: int = 1) -> torch.Tensor:
    """Along the candidates. PyTorch is fastest on images with their channels last."""
    kernel = taps.permute(2, 1, 0)[:, :, None].contiguous(memory_format=torch.channels_last)
    image, padding = rows[:, None].permute(0, 3, 1, 2), (0, len(taps) // 2 * stride)
    found = functional.conv2d(image, kernel, padding=padding, dilation=(1, stride))
    return found.squeeze(2).transpose(1, 2)


def _start(seed: int) -> None:
    torch.set_num_threads(1)  # always, since the order of sums depends on it
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape) / shape[-2] ** 0.5


def _descend(
    w: Weights,
    inner: list[str],
    loss: Callable[[np.ndarray], torch.Tensor],
    rows: int,
    batch: int,
    steps: int,
) -> dict[str, np.ndarray]:
    """Muon for the `inner` matrices and Adam for the rest, as for the nuclei's networks."""
    for weights in w.values():
        weights.requires_grad_()
    adam = torch.optim.AdamW(
        [w[name] for name in w if name not in inner], betas=(0.9, 0.98), weight_decay=0.01
    )
    speeds = {name: torch.zeros_like(w[name]) for name in inner}
    start, recent = time.monotonic(), 0.0
    for step in range(1, steps + 1):
        pace = min(step / 60, 1, (steps + 1 - step) / (0.7 * steps))
        error = loss(torch.randint(rows, (batch,)).numpy())
        for weights in w.values():
            weights.grad = None
        error.backward()
        torch.nn.utils.clip_grad_norm_(w.values(), 1.0)
        adam.param_groups[0]["lr"] = 0.4 * _RATE * pace
        adam.step()
        with torch.no_grad():
            for name, speed in speeds.items():
                speed.lerp_(w[name].grad, 1 - _MOMENTUM)
                change = w[name].grad.lerp(speed, _MOMENTUM)
                by_layer = change.reshape(
                    len(change) if change.ndim > 2 else 1, -1, change.shape[-1]
                )
                change = torch.stack([orthogonal(matrix) for matrix in by_layer]).view(change.shape)
                w[name].mul_(1 - _RATE * pace * _DECAY).sub_(_RATE * pace * change)
        recent += (error.item() - recent) / min(step, 300)
        if step % 2000 == 0 or step == steps:
            print(
                f"{step} of {steps}: loss {recent:.4f}, {time.monotonic() - start:.0f} s",
                flush=True,
            )
    return {name: weights.detach().numpy().astype(np.float16) for name, weights in w.items()}
