"""Patterns as distributions over object types: latent Dirichlet allocation, and shares under it."""

import numpy as np

_SHARE_PRIOR = 1.0  # every mixture is as likely as any other
_TYPE_PRIOR = 0.1
_FIT_STEPS, _SHARE_STEPS = 500, 200


def fit_topics(counts: np.ndarray, profiles: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Improve a first guess at the profiles by variational EM, all samples at once."""
    from scipy.special import digamma

    profiles = 0.95 * profiles + 0.05 / profiles.shape[1]  # a zero could never grow
    posterior = _SHARE_PRIOR + shares * counts.sum(axis=1, keepdims=True)
    for _ in range(_FIT_STEPS):
        weights = np.exp(digamma(posterior))
        ratio = counts / (weights @ profiles)
        posterior = _SHARE_PRIOR + weights * (ratio @ profiles.T)
        profiles = to_profiles(profiles * (weights.T @ ratio))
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
