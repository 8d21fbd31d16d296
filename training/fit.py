"""The optimiser's loop."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch

Batches = Iterator[tuple[np.ndarray, np.ndarray]]
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
RATE, DECAY, MOMENTUM = 0.012, 0.02, 0.92


def fit(network: torch.nn.Module, batches: Batches, loss: Loss, steps: int) -> Iterator[int]:
    """Train, and yield the number of each step when it is done.

    The inner layers follow Muon (Jordan et al. 2024), which needs far fewer steps than Adam.
    """
    inner = [weights for weights in network.parameters() if weights.ndim == 4][1:-1]
    others = [weights for weights in network.parameters() if all(weights is not w for w in inner)]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    speeds = [torch.zeros_like(weights) for weights in inner]
    start, recent = time.monotonic(), 0.0
    for step in range(1, steps + 1):
        pace = min(step / 60, 1, (steps + 1 - step) / (0.7 * steps))
        pixels, wanted = map(torch.from_numpy, next(batches))
        error = loss(network(pixels), wanted)
        network.zero_grad()
        error.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        adam.param_groups[0]["lr"] = 0.25 * RATE * pace
        adam.step()
        with torch.no_grad():
            for weights, speed in zip(inner, speeds, strict=True):
                speed.lerp_(weights.grad, 1 - MOMENTUM)
                change = orthogonal(weights.grad.lerp(speed, MOMENTUM).flatten(1))
                weights.mul_(1 - RATE * pace * DECAY).sub_(RATE * pace * change.view(weights.shape))
        recent += (error.item() - recent) / min(step, 200)
        if step % 1000 == 0 or step == steps:
            print(
                f"{step} of {steps}: loss {recent:.4f}, {time.monotonic() - start:.0f} s",
                flush=True,
            )
        yield step


def orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix with all its singular values near 1, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        square = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * square @ square - 4.775 * square) @ matrix
    return matrix
