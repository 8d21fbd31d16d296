"""The networks of `gpu_restore.restore.network` in PyTorch, and their training."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from gpu_restore.restore.evidence import CANDIDATES
from gpu_restore.restore.network import STRIDES, Scores
from training.fit import orthogonal

Weights = dict[str, torch.Tensor]
_BATCH, _RATE, _MOMENTUM, _DECAY = 96, 0.01, 0.92, 0.03


def fit_scores(
    features: np.ndarray, scores: np.ndarray, width: int, steps: int
) -> dict[str, np.ndarray]:
    layers, outputs = len(STRIDES), len(Scores._fields)
    w = {
        "first": _random(features.shape[-1], width),
        "place": torch.linspace(-1, 1, CANDIDATES)[:, None] * torch.randn(width) * 0.3,
        "near": _random(layers, 3, width, width) * 0.7,
        "overall": _random(layers, 2 * width, width) * 0.5,
        "bias": torch.zeros(layers, width),
        "back": _random(layers, width, width) * 0.4,
        "last": _random(width, outputs) * 0.2,
        "offset": torch.tensor([-1.0, -1, -4, -4, -4]),
    }
    importance = torch.tensor([1, 0.3, 1.5, 1, 1])

    def loss(rows: np.ndarray) -> torch.Tensor:
        found = _score(w, torch.from_numpy(features[rows]).float())
        wanted = torch.from_numpy(scores[rows]).float()
        errors = functional.binary_cross_entropy_with_logits(found, wanted, reduction="none")
        # Also the score that is lost by choosing as the product does.
        chosen = torch.softmax(-6 * torch.log(1.03 - torch.sigmoid(found[..., 0])), dim=1)
        return (errors.mean(dim=(0, 1)) @ importance) + 0.3 * (
            1 - (chosen * wanted[..., 0]).sum(1).mean()
        )

    return _descend(w, ["near", "overall", "back"], loss, len(features), _BATCH, steps)


def fit_gains(
    features: np.ndarray, readings: np.ndarray, gains: np.ndarray, steps: int
) -> dict[str, np.ndarray]:
    width = 48
    w = {
        "first": _random(features.shape[-1], width),
        "second": _random(width, width),
        "bias": torch.zeros(2, width),
        "last": _random(width, readings.shape[-1]) * 0.2,
    }

    def loss(rows: np.ndarray) -> torch.Tensor:
        x, signs, wanted = (torch.from_numpy(a[rows]).float() for a in (features, readings, gains))
        hidden = torch.relu(torch.relu(x @ w["first"] + w["bias"][0]) @ w["second"] + w["bias"][1])
        found = (torch.softmax(hidden @ w["last"], dim=1) * signs).sum(dim=1)
        return functional.smooth_l1_loss(found, wanted, beta=0.05)

    return _descend(w, ["second"], loss, len(features), 512, steps)


def _score(w: Weights, features: torch.Tensor) -> torch.Tensor:
    state = features @ w["first"] + w["place"]
    for layer, stride in enumerate(STRIDES):
        active = torch.relu(state)
        padded = functional.pad(active, (0, 0, stride, stride))
        near = torch.cat([padded[:, : -2 * stride], active, padded[:, 2 * stride :]], dim=2)
        overall = torch.cat([active.mean(dim=1), active.amax(dim=1)], dim=1) @ w["overall"][layer]
        mixed = near @ w["near"][layer].flatten(0, 1) + (overall + w["bias"][layer])[:, None]
        state = state + torch.relu(mixed) @ w["back"][layer]
    return torch.relu(state) @ w["last"] + w["offset"]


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
