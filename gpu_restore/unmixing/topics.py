"""Patterns as distributions over object types: latent Dirichlet allocation, and shares under it."""

import numpy as np
from scipy.special import digamma

_SHARE_PRIOR = 1.0  # every mixture is as likely as any other
_TYPE_PRIOR = 0.1
_PURER = 0.005  # a smaller difference in shares may be no more than unfinished steps
_FIT_STEPS, _SHARE_STEPS = 500, 200


def fit_topics(counts: np.ndarray, profiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Improve a first guess at the profiles by variational EM, all samples at once."""
    profiles = 0.95 * profiles + 0.05 / profiles.shape[1]  # a zero could never grow
    posterior = _SHARE_PRIOR + shares * counts.sum(axis=1, keepdims=True)
    for _ in range(_FIT_STEPS):
        weights = np.exp(digamma(posterior))
        ratio = counts / (weights @ profiles)
        posterior = _SHARE_PRIOR + weights * (ratio @ profiles.T)
        profiles = to_profiles(profiles * (weights.T @ ratio))
    return profiles


def anchor_topics(
    counts: np.ndarray, profiles: np.ndarray, bases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each topic's purest sample, and the topics moved in to meet those samples.

    The prior spreads shares evenly, so where many samples lie near one end it puts a topic beyond
    them all, and a pure sample would read as a mixture. The `bases` that the topics started from
    stay the purest unless another sample is purer, also after allowing for chance.
    """
    from scipy.optimize import linear_sum_assignment

    shares, sizes = likeliest_shares(counts, profiles), counts.sum(axis=1, keepdims=True)
    purity = (shares * sizes + _SHARE_PRIOR) / (sizes + _SHARE_PRIOR * len(profiles))
    topics = np.arange(len(profiles))
    eligible = shares > shares[bases, topics] + _PURER
    eligible[bases, topics] = True
    rows = linear_sum_assignment(np.where(eligible, -purity, np.inf).T)[1]
    return rows, shares[rows] @ profiles


def likeliest_profiles(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The patterns' type fractions, given the samples' shares."""
    profiles = to_profiles(shares.T @ counts)
    for _ in range(_SHARE_STEPS):
        profiles = to_profiles(profiles * (shares.T @ (counts / (shares @ profiles))))
    return profiles


def to_profiles(counts: np.ndarray) -> np.ndarray:
    """Type fractions from each pattern's counts, with no type quite impossible."""
    counts = counts + _TYPE_PRIOR
    return counts / counts.sum(axis=1, keepdims=True)


def likeliest_shares(counts: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """The multinomial maximum-likelihood shares, by EM."""
    fractions = counts / counts.sum(axis=1, keepdims=True)
    shares = np.full((len(counts), len(profiles)), 1 / len(profiles))
    for _ in range(_SHARE_STEPS):
        shares *= fractions / (shares @ profiles) @ profiles.T
        np.maximum(shares, 1e-30, out=shares)  # subnormal numbers are very slow
    return shares
