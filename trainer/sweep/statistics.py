"""Sums up a few seeds' scores as Agarwal et al. advise (arXiv:2108.13264)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_RESAMPLES = 2000


def interquartile_mean(scores: Any) -> Any:
    """Returns the mean of the last axis without its lowest and highest quarter, rounded down."""
    ordered = np.sort(scores)
    quarter = ordered.shape[-1] // 4
    return ordered[..., quarter : ordered.shape[-1] - quarter].mean(-1)


def estimate(scores: Sequence[float]) -> dict[str, float | None]:
    """Returns the interquartile mean and its 95% percentile bootstrap interval, where defined."""
    low = high = None
    if len(scores) > 1:
        resamples = np.random.default_rng(0).choice(sorted(scores), (_RESAMPLES, len(scores)))
        low, high = np.percentile(interquartile_mean(resamples), [2.5, 97.5]).tolist()
    return {"iqm": float(interquartile_mean(scores)) if scores else None, "low": low, "high": high}
